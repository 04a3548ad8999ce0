//! The capabilities in the agent's systemd unit are enough, and none is spare.

use anyhow::{Result, ensure};
use safetimer_lab::{Lab, Signal};

use crate::harness::*;
use crate::service::stops::SAVER;

const UNIT: &str = include_str!("../../../packaging/systemd/safetimer.service");

/// As `setpriv` names them.
fn granted() -> Vec<String> {
    let set = UNIT
        .lines()
        .find_map(|it| it.strip_prefix("CapabilityBoundingSet="));
    let names = set.unwrap().split(' ');
    names
        .map(|it| it.replace("CAP_", "+").to_lowercase())
        .collect()
}

/// Uses a low port, a cgroup that belongs to a user, an address and host scope, resets an escapee's
/// connection, and stops another user's service for a frozen `run`.
fn serves_with(capabilities: &[String], rule: &str) -> Result<()> {
    let hosts = ["a", "b", "c"];
    let cluster = Cluster::configure_with(Lab::builder().hosts(hosts), rule, TIMEOUT)?;
    for host in hosts {
        cluster.edit_config(host, "port = 7468", "port = 746")?;
    }
    let set = capabilities.join(",");
    let launch = format!("ulimit -l 64; exec setpriv --bounding-set -all,{set} \"$0\" agent");
    let others = [cluster.spawn_agent("b")?, cluster.spawn_agent("c")?];
    let agent = cluster.shell("a", &launch)?;
    let settled = |text: &str| text.ends_with(" ready") || text.starts_with("safetimer: ");
    let line = agent.wait_for_line(|line| settled(&line.text), PATIENCE)?;
    ensure!(line.text.ends_with(" ready"), line.text);
    others
        .iter()
        .try_for_each(|it| says(it, "ready").map(drop))?;
    ensure!(cluster.status("a")?["realtime"] == true, "not real-time");

    let cgroup = cluster.host("a").cgroup().join("user");
    let script = format!(
        r#"set -e; mkdir {0}; chown {NOBODY} {0}; echo $$ >{0}/cgroup.procs
           "$0" run --user {NOBODY} true
           "$0" run --scope host true
           "$0" unfence
           exec "$0" run --role web --address 198.51.100.100/24 echo served"#,
        cgroup.display()
    );
    let user = cluster.shell("a", &script)?;
    let served = || user.lines().iter().any(|line| line.text == "served");
    eventually("it ends", || Ok(served() || user.status()?.is_some()))?;
    ensure!(served(), "{:?}", user.lines());
    says(&agent, "removed the address")?;

    crate::service::escapes::resets_what_an_escapee_has_queued(&cluster, &agent)?;

    let saver = [
        "run", "--name", "saver", "--user", NOBODY, "sh", "-c", SAVER,
    ];
    let run = cluster.spawn("a", &saver)?;
    says(&run, "serving")?;
    run.freeze()?;
    agent.signal(Signal::SIGTERM)?;
    exit_code(&agent)?;
    says(&run, "saved").map(drop)
}

#[test]
fn they_are_enough() -> Result<()> {
    ["sent", "quorum"]
        .into_iter()
        .try_for_each(|rule| serves_with(&granted(), rule))
}

#[test]
#[ignore = "`make test-package` runs it"]
fn none_is_spare() {
    for dropped in granted() {
        let mut rest = granted();
        rest.retain(|it| *it != dropped);
        let error = serves_with(&rest, "quorum").expect_err(&dropped);
        eprintln!("without {dropped}: {error:#}");
    }
}
