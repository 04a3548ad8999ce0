//! A detector and its service, running on the hosts of a lab.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use nix::unistd::Pid;
use safetimer_client::{self as client, Change, Event, Status};
use safetimer_lab::{Deployment, Host, Process, Wire, now};

use crate::report::{Detector, Verdict, offset};
use crate::{Demo, PATIENCE, PRIMARY, STANDBY, judge, plain};

const ROLE: &str = "db";
const PLAIN_PORT: u16 = 7000;
const QUOTED_LINES: usize = 8;

pub struct Cluster<'a> {
    demo: &'a Demo,
    hosts: &'a Deployment,
    processes: Vec<Running>,
}

struct Running {
    host: String,
    what: &'static str,
    process: Arc<Process>,
}

impl<'a> Cluster<'a> {
    /// Returns once the primary has acknowledged a write, and the standby is ready to take over.
    pub fn start(
        demo: &'a Demo,
        hosts: &'a Deployment,
        wire: &Wire,
        detector: Detector,
    ) -> Result<Self> {
        let processes = Vec::new();
        let mut cluster = Self {
            demo,
            hosts,
            processes,
        };
        match detector {
            Detector::Plain => cluster.start_plain(wire)?,
            Detector::SafeTimer => cluster.start_safetimer(wire)?,
        }
        cluster.wait_until("the standby to hear the primary", || {
            Ok(!cluster.verdicts(Duration::ZERO, Duration::ZERO).is_empty())
        })?;
        Ok(cluster)
    }

    fn start_plain(&mut self, wire: &Wire) -> Result<()> {
        for (name, peer) in [(PRIMARY, STANDBY), (STANDBY, PRIMARY)] {
            let host = self.hosts.host(name);
            let address = |name| SocketAddr::new(self.hosts.host(name).address(), PLAIN_PORT);
            let mut daemon = command(host, &self.demo.tools, &[plain::COMMAND]);
            daemon
                .args([address(name), address(peer)].map(|it| it.to_string()))
                .args([peer, &self.timeout()])
                .args((name == PRIMARY).then_some("--first"));
            self.supervise(host, "the plain daemon", daemon, wire)?;
        }
        Ok(())
    }

    fn start_safetimer(&mut self, wire: &Wire) -> Result<()> {
        let hosts = [PRIMARY, STANDBY].map(|name| self.hosts.host(name));
        let timing = &self.demo.timing;
        self.hosts.init(timing.rule, timing.timeout)?;
        for host in self.hosts.names() {
            self.processes.push(Running {
                host: host.into(),
                what: "the agent",
                process: self.hosts.spawn_agent(host)?,
            });
        }
        for host in self.hosts.lab.hosts() {
            self.wait_for_status(host, "the agents to hear each other", |status| {
                status.hosts.iter().all(|it| it.answers != Some(false))
            })?;
        }
        for host in hosts {
            let run = self.command(host, &["run", "--role", ROLE]);
            self.supervise(host, "`safetimer run`", run, wire)?;
        }
        let [_, standby] = hosts;
        self.wait_for_status(standby, "the standby to join", |status| {
            status.members.iter().any(|member| member.lease.is_some())
        })?;
        let watch = self.command(standby, &["watch", "--json"]);
        self.spawn(standby, "`safetimer watch`", &watch)
    }

    fn timeout(&self) -> String {
        format!("{}us", self.demo.timing.timeout.as_micros())
    }

    fn command(&self, host: &Host, arguments: &[&str]) -> Command {
        command(host, &self.demo.safetimer, arguments)
    }

    /// Starts a daemon that is to run the service. The primary's gets a head start, to win the role.
    fn supervise(
        &mut self,
        host: &Host,
        what: &'static str,
        mut daemon: Command,
        wire: &Wire,
    ) -> Result<()> {
        let service = (self.demo.service).command_line(&self.demo.tools, host.address());
        self.spawn(host, what, daemon.arg("--").args(service))?;
        self.wait_until("the service to acknowledge a write", || {
            Ok(!judge::history(&wire.frames()?).writes().is_empty())
        })
    }

    fn spawn(&mut self, host: &Host, what: &'static str, command: &Command) -> Result<()> {
        self.processes.push(Running {
            host: host.name().into(),
            what,
            process: host.spawn(command)?.into(),
        });
        Ok(())
    }

    fn wait_for_status(&self, host: &Host, what: &str, done: fn(&Status) -> bool) -> Result<()> {
        let run_dir = self.hosts.run_dir(host.name());
        self.wait_until(what, || {
            Ok(client::status(&run_dir).is_ok_and(|status| done(&status)))
        })
    }

    fn wait_until(&self, what: &str, mut done: impl FnMut() -> Result<bool>) -> Result<()> {
        let deadline = now() + PATIENCE;
        while !done()? {
            self.check_running(|_| true)?;
            if now() > deadline {
                let said = String::from_iter(self.processes.iter().map(Running::quote));
                bail!("waited {PATIENCE:?} for {what}{said}");
            }
            sleep(Duration::from_millis(10));
        }
        Ok(())
    }

    /// Fails, in the process's own words, if one has exited on a host for which `matters` is true.
    pub fn check_running(&self, matters: impl Fn(&str) -> bool) -> Result<()> {
        for running in self.processes.iter().filter(|it| matters(&it.host)) {
            if let Some(status) = running.process.status()? {
                // Its last words may still be in the pipe.
                let _until_the_end = (running.process).wait_for_line(|_| false, PATIENCE / 10);
                bail!("the demo cannot go on ({status}){}", running.quote());
            }
        }
        Ok(())
    }

    /// All that the detector runs on the primary.
    pub fn primary_daemons(&self) -> impl Iterator<Item = &Process> + Clone {
        let on_primary = self.processes.iter().filter(|it| it.host == PRIMARY);
        on_primary.map(|it| &*it.process)
    }

    /// The rest of the primary's processes.
    pub fn primary_service(&self) -> Vec<Pid> {
        let pids = pids_below(self.hosts.host(PRIMARY).cgroup()).into_iter();
        pids.filter(|&pid| self.primary_daemons().all(|it| it.pid() != pid))
            .map(|pid| Pid::from_raw(pid.cast_signed()))
            .collect()
    }

    /// What the standby has said of the primary from `start` on, until it first said `dead`.
    pub fn verdicts(&self, start: Duration, origin: Duration) -> Vec<Verdict> {
        let lines = (self.processes.iter())
            .filter(|it| it.host == STANDBY)
            .flat_map(|it| it.process.lines());
        let mut verdicts = Vec::new();
        for event in lines.filter_map(|line| serde_json::from_str::<Event>(&line.text).ok()) {
            let (verdict, subject) = match event.change {
                Change::Alive(subject) => (client::Verdict::Alive, subject),
                Change::Suspect(subject) => (client::Verdict::Suspect, subject),
                Change::Dead(subject) => (client::Verdict::Dead, subject),
                Change::Role(_) | Change::Other => continue,
            };
            let time = lab_time(&event.time).filter(|time| *time >= start);
            if let Some(time) = time.filter(|_| subject.member == PRIMARY) {
                verdicts.push(Verdict {
                    at_ms: offset(origin, time),
                    verdict,
                    cause: subject.cause,
                    reason: subject.reason,
                });
                if verdict == client::Verdict::Dead {
                    break;
                }
            }
        }
        verdicts
    }
}

impl Running {
    fn quote(&self) -> String {
        let lines = self.process.lines();
        let last = lines[lines.len().saturating_sub(QUOTED_LINES)..].iter();
        let text = String::from_iter(last.map(|line| format!("\n  | {}", line.text)));
        format!("\n{} on the {} said:{text}", self.what, self.host)
    }
}

/// An event's own stamp dates it better than the moment at which its line was read.
fn lab_time(rfc3339: &str) -> Option<Duration> {
    let stamp = humantime::parse_rfc3339(rfc3339).ok()?;
    let age = SystemTime::now().duration_since(stamp).unwrap_or_default();
    Some(now().saturating_sub(age))
}

/// The agent may remove a member's cgroup at any moment, so one that cannot be read is empty.
fn pids_below(cgroup: &Path) -> Vec<u32> {
    let listed = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
    let entries = fs::read_dir(cgroup).into_iter().flatten().flatten();
    let children = entries.map(|it| it.path()).filter(|path| path.is_dir());
    (listed.lines().filter_map(|pid| pid.parse().ok()))
        .chain(children.flat_map(|child| pids_below(&child)))
        .collect()
}

fn command(host: &Host, program: &Path, arguments: &[&str]) -> Command {
    let mut command = host.safetimer(program);
    // Redis refuses to start under a locale that is not installed.
    command.env("LC_ALL", "C");
    command.args(arguments).current_dir(host.dir());
    command
}
