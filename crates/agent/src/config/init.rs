//! Writes a new cluster's configuration and key.

use std::fmt::Write as _;
use std::fs::{self, OpenOptions};
use std::io::Write as _;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use safetimer_protocol::{MAX_WATCHERS, Rule, Timing};

use super::file::{Config, DEFAULT_PORT, FORMAT, Host, check_hosts};

pub struct Plan {
    pub hosts: Vec<Host>,
    pub rule: Option<Rule>,
    pub timeout: Duration,
}

/// Returns the configuration's path and what it says. Nothing is overwritten.
pub fn init(plan: &Plan, dir: &Path) -> Result<(PathBuf, Config)> {
    let text = render(plan)?;
    Config::parse(&text)?;
    let (path, key_path) = (dir.join("safetimer.toml"), dir.join("key"));
    for path in [&path, &key_path] {
        ensure!(
            path.symlink_metadata().is_err(),
            "{} already exists, and init overwrites nothing; remove it, or choose another --dir",
            path.display()
        );
    }
    fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
    let mut key = [0; 16];
    getrandom::fill(&mut key)?;
    let key = format!("{:032x}\n", u128::from_be_bytes(key));
    create(&key_path, 0o600, &key)?;
    create(&path, 0o644, &text).inspect_err(|_| drop(fs::remove_file(&key_path)))?;
    let config = Config::load(&path)?;
    Ok((path, config))
}

fn create(path: &Path, mode: u32, text: &str) -> Result<()> {
    let mut options = OpenOptions::new();
    let opened = options.write(true).create_new(true).mode(mode).open(path);
    let written = opened.and_then(|mut file| {
        let written = file
            .write_all(text.as_bytes())
            .and_then(|()| file.sync_all());
        written.inspect_err(|_| drop(fs::remove_file(path)))
    });
    written.with_context(|| format!("cannot write {}", path.display()))
}

fn render(plan: &Plan) -> Result<String> {
    let rule = plan.rule.unwrap_or(Rule::Quorum);
    check_hosts(&plan.hosts, rule)?;
    let watchers = match (rule, plan.hosts.len()) {
        (Rule::Quorum, 2) => bail!(
            "two hosts cannot form a majority, so there is a choice to make:\n\
             - add a third host, which need only run the agent. The `quorum` rule is then safe \
             under any partition.\n\
             - or pass `--rule sent`. It is safe under any delay inside a host, but trusts the \
             network: a partition between the two can give a role two holders."
        ),
        (Rule::Quorum, 3 | 4) => 3,
        (Rule::Quorum, _) => 5,
        (Rule::Sent, hosts) => hosts.min(MAX_WATCHERS),
    };
    let timing = Timing::with_defaults(rule, plan.timeout);
    timing.validate()?;
    let [timeout, drift, network_delay] = [timing.timeout, timing.drift, timing.network_delay]
        .map(|span| humantime::format_duration(span).to_string());
    let max_lost = timing.max_lost;
    let quoted = plan.hosts.iter().map(|(name, _)| format!("\"{name}\""));
    let watchers = quoted.take(watchers).collect::<Vec<_>>().join(", ");
    let mut text = format!(
        r#"# SafeTimer. Every host gets this same file, and the same key.
version = {FORMAT}

# "quorum" needs three or five watchers, and is safe under any partition.
# "sent" needs only two hosts, but trusts the network between their NICs.
rule = "{rule}"

# A member that is silent for this long is reported dead. Too short a timeout
# causes needless failovers, never a wrong verdict.
timeout = "{timeout}"

# The promise rests on the next three. How far two hosts' clocks can drift
# apart during one timeout; keep it at a fifth of the timeout.
drift = "{drift}"
# For "sent": the longest time that a heartbeat takes from NIC to NIC,
network_delay = "{network_delay}"
# and the most heartbeats that the network loses in a row.
max_lost = {max_lost}

# The UDP port of every agent.
port = {DEFAULT_PORT}

# Raise it when you change a setting above, the watchers or their addresses.
# Under "quorum", `safetimer reload` on each host then applies all but a new
# rule or port, with no failover.
generation = 1

# Relative to this file. Keep it secret.
key_file = "key"

# Besides root, who may run members, and so take any role or name: users, or
# groups with an @.
#allow = ["hdfs", "@ops"]

# The hosts that judge silence. Among equal standbys, the earlier takes a role.
watchers = [{watchers}]

# An agent finds its own name here, by its address.
[hosts]
"#
    );
    for (name, addresses) in &plan.hosts {
        let bare = !name.as_str().contains(['.', '@', ':']);
        let quote = if bare { "" } else { "\"" };
        let list = Vec::from_iter(addresses.iter().map(|it| format!("\"{it}\""))).join(", ");
        match addresses.len() {
            1 => writeln!(text, "{quote}{name}{quote} = {list}")?,
            _ => writeln!(text, "{quote}{name}{quote} = [{list}]")?,
        }
    }
    Ok(text)
}
