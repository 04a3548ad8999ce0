//! A service on host `a`, and a detector that watches it from the other hosts.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::ffi::OsString;
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use safetimer_lab::cluster::{Cluster, PORT, says, smallest_lab, time_of};
use safetimer_lab::witness::Sink;
use safetimer_lab::{Host, Process, Stream, now};
use safetimer_protocol::Rule;
use serde_json::Value;

use super::disk::Disk;
use super::tap::Tap;
use super::tools::{prints, until};
use super::{FAULT, TIMEOUT, detour, java};
use crate::BINARY;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detector {
    Plain,
    Ours(Rule),
}

impl fmt::Display for Detector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain => f.write_str("plain"),
            Self::Ours(rule) => rule.fmt(f),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Setup {
    Usual,
    /// The sender's NIC is a [`Tap`], except under `sent`, which refuses one.
    Tap,
    /// The receivers have [room for a queue](detour::make_room) ahead of the voter.
    Stacked,
    /// The service is a Java program that beats for itself.
    Java,
    /// That program, with so many live objects that a collection outlasts the fault.
    FullHeap,
    /// That program, logging each beat to a [`Disk`].
    Logging,
}

pub struct Scene {
    pub detector: Detector,
    setup: Setup,
    // Dropped before the processes, one of which may be blocked on it.
    pub disk: Option<Disk>,
    pub tap: Option<Tap>,
    /// Each host's agent, or its plain daemon.
    daemons: RefCell<HashMap<String, Arc<Process>>>,
    /// Processes that print verdicts.
    reporters: RefCell<Vec<Arc<Process>>>,
    supervisor: OnceCell<Arc<Process>>,
    began: OnceCell<Duration>,
    sink: Sink,
    pub cluster: Cluster,
}

impl Scene {
    pub fn build(detector: Detector, setup: Setup) -> Result<Self> {
        let quorum = detector == Detector::Ours(Rule::Quorum);
        let rule = if quorum { "quorum" } else { "sent" };
        let cluster = Cluster::configure_with(smallest_lab(rule), rule, TIMEOUT)?;
        if quorum && setup == Setup::Stacked {
            (cluster.lab.hosts()[1..].iter()).try_for_each(detour::make_room)?;
        }
        let a = cluster.host("a");
        let tapped = setup == Setup::Tap && detector != Detector::Ours(Rule::Sent);
        Ok(Self {
            detector,
            setup,
            disk: ((setup == Setup::Logging).then(|| Disk::mount(a))).transpose()?,
            tap: tapped.then(|| Tap::install(a)).transpose()?,
            daemons: RefCell::default(),
            reporters: RefCell::default(),
            supervisor: OnceCell::new(),
            began: OnceCell::new(),
            sink: Sink::open(cluster.lab.switch())?,
            cluster,
        })
    }

    /// Returns once the service is on the wire, and has been watched for a while.
    pub fn start(&self) -> Result<()> {
        if self.detector == Detector::Plain {
            self.start_service()?;
            self.start_daemons(self.receivers())?;
        } else {
            self.start_daemons(self.cluster.lab.hosts())?;
            self.start_service()?;
        }
        for reporter in self.reporters.borrow().iter() {
            prints(reporter, r#""member":"a""#)?;
        }
        // Trials begin at different points between two heartbeats.
        sleep(TIMEOUT + TIMEOUT.mul_f64(fastrand::f64() / 2.0));
        ensure!(self.reported_dead().is_none(), "it was reported needlessly");
        Ok(())
    }

    pub fn start_daemons(&self, hosts: &[Host]) -> Result<()> {
        for host in hosts {
            let daemon = match self.detector {
                // Its failover is announced to nobody: the rival is a detector and nothing more.
                Detector::Plain => {
                    let idle = ["--", "sleep", "120"].map(OsString::from);
                    self.plain(host, self.sink.address(), &idle)?
                }
                Detector::Ours(_) => self.cluster.spawn(host.name(), &["agent"])?,
            };
            (self.daemons.borrow_mut()).insert(host.name().into(), daemon.into());
        }
        for host in hosts {
            let mut reporter = self.daemon(host);
            if self.detector != Detector::Plain {
                says(&reporter, "ready")?;
                reporter = self.cluster.watch(host.name())?.0.into();
            }
            self.reporters.borrow_mut().push(reporter);
        }
        Ok(())
    }

    fn plain(&self, host: &Host, peer: SocketAddr, rest: &[OsString]) -> Result<Process> {
        let mut command = host.safetimer(env!("CARGO_BIN_EXE_safetimer-tools"));
        command.arg(safetimer_demo::plain::COMMAND);
        command.args([(host.address(), PORT).into(), peer].map(|it| it.to_string()));
        host.spawn(command.args(["a", &timeout()]).args(rest))
    }

    fn start_service(&self) -> Result<()> {
        let (a, sink) = (self.sender(), self.sink.address());
        let watcher = SocketAddr::from((self.receivers()[0].address(), PORT));
        let is_java = matches!(self.setup, Setup::Java | Setup::FullHeap | Setup::Logging);
        let service = if is_java {
            java::command(sink, self.setup == Setup::FullHeap, self.disk.as_ref())?
        } else {
            Vec::from([BINARY, "witness", &sink.to_string(), "2min"].map(OsString::from))
        };
        let supervisor = Arc::new(match self.detector {
            Detector::Plain if is_java => a.spawn(a.safetimer(&service[0]).args(&service[1..]))?,
            Detector::Plain => {
                let rest = [vec!["--first".into(), "--".into()], service].concat();
                self.plain(a, watcher, &rest)?
            }
            Detector::Ours(_) => {
                let mut run = self.cluster.command("a", &["run"]);
                if is_java {
                    run.args(["--watchdog", &timeout(), "--grace", "1min"]);
                }
                // A `run` that is killed leaves its watchdog's directory behind.
                a.spawn(run.env("TMPDIR", a.dir()).arg("--").args(service))?
            }
        });
        if self.detector == Detector::Plain {
            (self.daemons.borrow_mut()).insert("a".into(), Arc::clone(&supervisor));
        }
        let supervisor = self.supervisor.get_or_init(|| supervisor);
        if is_java {
            java::relay_beats(supervisor, a, watcher)?;
        }
        until("the service has sent a packet", || {
            ensure!(supervisor.status()?.is_none(), "it was fenced at birth");
            Ok(!self.cluster.history()?.writes().is_empty())
        })
    }

    pub fn sender(&self) -> &Host {
        self.cluster.host("a")
    }

    /// Under `quorum` both others, because a fault on a minority would test nothing.
    pub fn receivers(&self) -> &[Host] {
        &self.cluster.lab.hosts()[1..]
    }

    pub fn daemon(&self, host: &Host) -> Arc<Process> {
        Arc::clone(&self.daemons.borrow()[host.name()])
    }

    /// The process that has the service's standard streams.
    pub fn supervisor(&self) -> &Process {
        self.supervisor.get().expect("the scene has started")
    }

    /// Notes that the fault is in force, and lets it last.
    pub fn hold(&self) {
        self.began.get_or_init(now);
        sleep(FAULT);
    }

    pub fn began(&self) -> Option<Duration> {
        self.began.get().copied()
    }

    /// The earliest `dead` on any host, the sender's own included.
    pub fn reported_dead(&self) -> Option<Duration> {
        let reporters = self.reporters.borrow();
        (reporters.iter().flat_map(|it| it.lines()))
            .filter(|line| line.stream == Stream::Stdout)
            .filter_map(|line| serde_json::from_str::<Value>(&line.text).ok())
            .filter(|event| event["event"] == "dead" && event["member"] == "a")
            // A preemption inside `time_of` dates the event early, which would invent a violation.
            .filter_map(|event| (0..5).map(|_| time_of(&event)).max())
            .min()
    }

    pub fn print_logs(&self) {
        for (host, daemon) in self.daemons.borrow().iter() {
            for line in daemon.lines() {
                eprintln!("[{host}] {:?} {}", line.time, line.text);
            }
        }
    }
}

fn timeout() -> String {
    format!("{}ms", TIMEOUT.as_millis())
}
