//! SafeTimer on a lab's hosts: its configuration, its agents and its commands.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::{Host, Lab, Process, Signal};

const CONFIG: &str = "safetimer.toml";
/// An agent that cannot start says so by exiting, so only one that hangs uses this up.
const PATIENCE: Duration = Duration::from_secs(90);
const CALMING: Duration = Duration::from_secs(40);

/// A lab, and the `safetimer` that runs on it. Hosts are given by name.
///
/// It captures nothing, so it suits long runs and measurements. Tests that judge from the wire use
/// a [`Cluster`](crate::cluster::Cluster).
#[derive(Debug)]
pub struct Deployment {
    agents: Mutex<BTreeMap<String, Arc<Process>>>,
    binary: PathBuf,
    pub lab: Lab,
}

impl Deployment {
    /// Configures nothing, and starts nothing.
    pub fn new(lab: Lab, binary: impl Into<PathBuf>) -> Self {
        Self {
            agents: Mutex::default(),
            binary: binary.into(),
            lab,
        }
    }

    pub fn host(&self, name: &str) -> &Host {
        self.lab.host(name)
    }

    /// The names of all hosts.
    pub fn names(&self) -> Vec<&str> {
        self.lab.hosts().iter().map(|host| host.name()).collect()
    }

    /// Makes one cluster of all the hosts.
    pub fn init(&self, rule: impl Display, timeout: Duration) -> Result<()> {
        self.init_for(&self.names(), rule, timeout)
    }

    /// Runs `safetimer init` for these hosts, and gives each its copy of what that writes. The
    /// originals stay in the switch's directory.
    pub fn init_for(&self, hosts: &[&str], rule: impl Display, timeout: Duration) -> Result<()> {
        let (rule, timeout) = (rule.to_string(), format!("{}us", timeout.as_micros()));
        let output = Command::new(&self.binary)
            .args(["init", "--rule", &rule, "--timeout", &timeout, "--dir"])
            .arg(self.lab.switch().dir())
            .args((hosts.iter()).map(|it| format!("{it}={}", self.host(it).address())))
            .output()
            .with_context(|| format!("cannot run {}", self.binary.display()))?;
        let (code, text) = outcome(output);
        ensure!(code == 0, "{}", text.trim());
        self.distribute(hosts)
    }

    /// Adds hosts that are not watchers, and need not exist. Every host of the lab gets the result.
    pub fn add_hosts(&self, hosts: impl IntoIterator<Item = (impl Display, IpAddr)>) -> Result<()> {
        let path = self.lab.switch().dir().join(CONFIG);
        let mut text = fs::read_to_string(&path)?;
        text.extend((hosts.into_iter()).map(|(name, at)| format!("{name} = \"{at}\"\n")));
        fs::write(path, text)?;
        self.distribute(&self.names())
    }

    fn distribute(&self, hosts: &[&str]) -> Result<()> {
        for host in hosts {
            for file in [CONFIG, "key"] {
                let original = self.lab.switch().dir().join(file);
                fs::copy(original, self.host(host).dir().join(file))?;
            }
        }
        Ok(())
    }

    /// Replaces some text in one host's copy of the configuration.
    pub fn edit_config(&self, host: &str, from: &str, to: &str) -> Result<()> {
        let path = self.host(host).config_path();
        let text = fs::read_to_string(&path)?;
        ensure!(text.contains(from), "no {from:?} in the configuration");
        Ok(fs::write(path, text.replace(from, to))?)
    }

    pub fn run_dir(&self, host: &str) -> PathBuf {
        self.host(host).dir().join("run")
    }

    pub fn state_dir(&self, host: &str) -> PathBuf {
        self.host(host).dir().join("state")
    }

    pub fn binary(&self) -> &Path {
        &self.binary
    }

    /// `safetimer` with these arguments, for that host.
    pub fn command(&self, host: &str, arguments: &[&str]) -> Command {
        let mut command = self.host(host).safetimer(&self.binary);
        command.args(arguments);
        command
    }

    pub fn spawn(&self, host: &str, arguments: &[&str]) -> Result<Process> {
        self.host(host).spawn(&self.command(host, arguments))
    }

    /// Waits for the command, and returns its [`outcome`].
    pub fn output(&self, host: &str, arguments: &[&str]) -> Result<(i32, String)> {
        let command = self.command(host, arguments);
        self.host(host).output(&command).map(outcome)
    }

    /// `safetimer` is `$0` in the script.
    pub fn shell(&self, host: &str, script: &str) -> Result<Process> {
        let mut command = self.host(host).safetimer("bash");
        command.args(["-c", script]).arg(&self.binary);
        self.host(host).spawn(&command)
    }

    /// Kills the host's agent unless the caller holds on to it, and starts another without waiting for it.
    pub fn spawn_agent(&self, host: &str) -> Result<Arc<Process>> {
        self.running().remove(host);
        let agent = Arc::new(self.spawn(host, &["agent"])?);
        self.running().insert(host.into(), Arc::clone(&agent));
        Ok(agent)
    }

    /// Like [`spawn_agent`](Self::spawn_agent), but waits until it is ready.
    pub fn start_agent(&self, host: &str) -> Result<()> {
        self.start_agents_on(&[host])
    }

    /// Starts them side by side, and waits until all are ready.
    pub fn start_agents_on(&self, hosts: &[&str]) -> Result<()> {
        let agents = hosts.iter().map(|host| self.spawn_agent(host));
        for agent in agents.collect::<Result<Vec<_>>>()? {
            agent.wait_for_text("ready", PATIENCE)?;
        }
        Ok(())
    }

    /// Asks the host's agent to stop, and waits until it has.
    pub fn stop_agent(&self, host: &str) -> Result<()> {
        let agent = self.agent(host);
        agent.signal(Signal::SIGTERM)?;
        agent.wait(PATIENCE).map(drop)
    }

    /// The agent that was last started on the host.
    ///
    /// # Panics
    /// If none was.
    pub fn agent(&self, host: &str) -> Arc<Process> {
        Arc::clone(&self.running()[host])
    }

    /// How many tracepoints of the network stack the host's agent has attached.
    pub fn tracepoints(&self, host: &str) -> Result<usize> {
        let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", self.agent(host).pid()))?;
        let texts = descriptors.filter_map(|it| fs::read_to_string(it.ok()?.path()).ok());
        let is_for_packets = |it: &String| it.contains("tp_name:\tn");
        Ok(texts.filter(is_for_packets).count())
    }

    /// Waits until no agent has any.
    pub fn calms_down(&self) -> Result<()> {
        crate::poll("the tracepoints are detached", CALMING, || {
            let counts = self.agents().into_keys().map(|it| self.tracepoints(&it));
            Ok(counts.sum::<Result<usize>>()? == 0)
        })
    }

    /// Each host that has been given an agent, with the last one.
    pub fn agents(&self) -> BTreeMap<String, Arc<Process>> {
        self.running().clone()
    }

    fn running(&self) -> MutexGuard<'_, BTreeMap<String, Arc<Process>>> {
        // A test that has panicked still prints its agents' logs.
        (self.agents.lock()).unwrap_or_else(|poisoned| poisoned.into_inner())
    }
}

/// The exit code, and both streams as text.
pub fn outcome(output: Output) -> (i32, String) {
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    (output.status.code().unwrap_or(-1), text)
}
