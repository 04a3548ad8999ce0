//! Database hosts `a` and `b`, and the witness `w`, set up as docs/guide/postgres.md says.

use std::cell::RefCell;
use std::fs;
use std::ops::Deref;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use safetimer_lab::cluster::await_heartbeats;
use safetimer_lab::{Deployment, Lab, Process, Signal, now};
use serde_json::Value;

use crate::client::Client;
use crate::host::{Database, Layout, recipe};
use crate::{PATIENCE, eventually};

pub const SERVICE: &str = "198.51.100.100";

#[derive(Clone, Copy)]
pub struct Timing {
    pub timeout: Duration,
    pub stall_ms: u32,
    pub client_deadline: f64,
}

/// So that a busy machine fences nobody needlessly.
pub const RELAXED: Timing = Timing {
    timeout: Duration::from_secs(1),
    stall_ms: 2500,
    client_deadline: 1.0,
};

pub struct Cluster {
    layout: Layout,
    pub timing: Timing,
    pub crashed: RefCell<Vec<String>>,
    /// Each `safetimer-postgres run` that was started, with its host. The last is the present one.
    services: RefCell<Vec<(String, Process)>>,
    hosts: Deployment,
}

pub fn other(name: &str) -> &'static str {
    if name == "a" { "b" } else { "a" }
}

impl Deref for Cluster {
    type Target = Deployment;

    fn deref(&self) -> &Deployment {
        &self.hosts
    }
}

impl Cluster {
    /// Hosts with PostgreSQL as its package leaves it, but stopped.
    pub fn installed(layout: Layout, timing: Timing) -> Result<Self> {
        let lab = Lab::builder().hosts(["a", "b", "w"]).queues(1).build()?;
        let binary = crate::binary();
        let hosts = Deployment::new(lab, &binary);
        hosts.init("quorum", timing.timeout)?;
        let cluster = Self {
            hosts,
            layout,
            timing,
            crashed: RefCell::default(),
            services: RefCell::default(),
        };
        for name in ["a", "b", "w"] {
            cluster.on(name).prepare(&binary)?;
        }
        cluster.on("a").create()?;
        if layout == Layout::Debian {
            cluster.on("b").create()?;
        }
        Ok(cluster)
    }

    pub fn init_arguments(&self) -> String {
        let [a, b] = ["a", "b"].map(|name| self.lab.host(name).address());
        let config = self.on("a").config_dir();
        format!("init /mnt/{config} --hosts {a} {b} --address {SERVICE}/24 --state-dir /mnt/state")
    }

    /// Leaves `a` as the primary, and `b` with its settings but no part.
    pub fn start_first_host(&self, flags: &str) -> Result<()> {
        self.start_agents_on(&self.names())?;
        let (a, b) = (self.on("a"), self.on("b"));
        let advice = a.order(&format!("{} {flags}", self.init_arguments()))?;
        let rules = advice.split_once('\n').context("no rules")?.1.to_owned() + "\n";
        a.append("pg_hba.conf", &rules)?;
        if self.layout == Layout::Debian {
            b.append("pg_hba.conf", &rules)?;
        }
        let stall = format!("stall_ms = {}", self.timing.stall_ms);
        let settings = fs::read_to_string(a.path("postgres.toml"))?;
        for host in [a, b] {
            let path = host.path("postgres.toml");
            fs::write(path, settings.replace("stall_ms = 500", &stall))?;
        }
        self.start("a")?;
        self.reaches("a", "primary-alone")?;
        a.sql("create table numbers (n bigint primary key)")?;
        Ok(())
    }

    /// Runs `story` on a cluster in which `a` is primary and `b` in sync, and then audits it.
    pub fn play(
        layout: Layout,
        timing: Timing,
        story: impl FnOnce(&Self, &Client) -> Result<()>,
    ) -> Result<()> {
        let cluster = Self::installed(layout, timing)?;
        cluster.explain(|| {
            cluster.start_first_host("")?;
            cluster.clone_onto("b")?;
            cluster.protects("a")?;
            let client = Client::start(&cluster.lab, timing.client_deadline)?;
            story(&cluster, &client)?;
            client.finds_nothing_wrong().map(drop)
        })
    }

    /// Adds the hosts' logs to a failure.
    pub fn explain(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        work().inspect_err(|_| {
            let mut lines = Vec::new();
            for (host, service) in self.services.borrow().iter() {
                let all = service.lines().into_iter();
                let telling = all.filter(|it| {
                    !it.text.contains("not accepting connections") && !it.text.contains("Hot st")
                });
                lines.extend(telling.map(|it| (it.time, host.clone(), it.text)));
            }
            lines.sort();
            for (time, host, text) in &lines[lines.len().saturating_sub(70)..] {
                eprintln!("{:.3} {host} | {text}", time.as_secs_f64());
            }
        })
    }

    pub fn on(&self, name: &str) -> Database<'_> {
        Database {
            host: self.lab.host(name),
            layout: self.layout,
        }
    }

    pub fn start(&self, name: &str) -> Result<()> {
        let on = self.on(name);
        let service = on.host.spawn(&on.command(&recipe("run")))?;
        self.services.borrow_mut().push((name.into(), service));
        Ok(())
    }

    pub fn stop(&self, name: &str) -> Result<()> {
        self.with_service(name, |service| {
            service.signal(Signal::SIGTERM)?;
            service.wait(PATIENCE).map(drop)
        })
    }

    pub fn with_service<T>(
        &self,
        name: &str,
        work: impl FnOnce(&Process) -> Result<T>,
    ) -> Result<T> {
        let services = self.services.borrow();
        let last = services.iter().rfind(|(host, _)| host == name);
        work(&last.context("it was never started")?.1)
    }

    pub fn clone_onto(&self, name: &str) -> Result<()> {
        self.reaches(other(name), "primary-alone")?;
        self.on(name).order("clone")?;
        self.start(name)
    }

    /// Waits for the host to log this, after `since`.
    pub fn says(&self, name: &str, since: Duration, text: &str) -> Result<()> {
        self.with_service(name, |service| {
            let wanted = |line: &safetimer_lab::Line| line.time > since && line.text.contains(text);
            let line = service.wait_for_line(wanted, PATIENCE);
            line.map(drop)
                .with_context(|| format!("{name} does not say {text:?}"))
        })
    }

    pub fn has_said(&self, name: &str, since: Duration, text: &str) -> Result<bool> {
        let lines = self.with_service(name, |service| Ok(service.lines()))?;
        Ok((lines.iter()).any(|line| line.time > since && line.text.contains(text)))
    }

    /// The state that the host last logged, which is cheaper to poll than `status`.
    fn last_words(&self, name: &str) -> Result<String> {
        let lines = self.with_service(name, |service| Ok(service.lines()))?;
        let own = lines
            .iter()
            .rev()
            .filter_map(|it| it.text.strip_prefix("safetimer-postgres: "));
        let mut states = own.filter(|it| it.split(' ').next().is_some_and(|it| it.ends_with(':')));
        Ok(states.next().unwrap_or_default().into())
    }

    pub fn reaches(&self, name: &str, state: &str) -> Result<()> {
        eventually(&format!("{name} is {state}"), || {
            if !self.last_words(name)?.starts_with(&format!("{state}:")) {
                return Ok(false);
            }
            Ok(self.state(name)? == state)
        })
    }

    fn state(&self, name: &str) -> Result<Value> {
        let output = self.on(name).attempt(&recipe("status --json"))?;
        let mut status: Value = serde_json::from_slice(&output.stdout)?;
        Ok(status["hosts"][usize::from(name == "b")]["state"].take())
    }

    /// Waits until `primary` is that, with a standby that can succeed it.
    pub fn protects(&self, primary: &str) -> Result<()> {
        self.reaches(other(primary), "standby")?;
        self.reaches(primary, "primary")?;
        self.on(primary).order("status").map(drop)
    }

    /// Waits while the host's agent runs for three timeouts, which is time enough to take a role,
    /// and then until the recipe answers, which shows that it has been running too.
    pub fn has_its_chance(&self, name: &str) -> Result<()> {
        await_heartbeats(&self.lab.wire()?, name, now(), self.timing.timeout, 3)?;
        eventually(&format!("{name} answers"), || {
            Ok(self.state(name)? != "silent")
        })
    }

    /// The host gives this reason, is not promoted, and nobody commits.
    pub fn stays_down(&self, name: &str, client: &Client, reason: &str) -> Result<()> {
        eventually(&format!("{name} says {reason:?}"), || {
            Ok(self.last_words(name)?.contains(reason))
        })?;
        let since = now();
        self.has_its_chance(name)?;
        client.fails()?;
        ensure!(!self.has_said(name, since, "holds the role")?);
        ensure!(!client.has_committed_since(since), "somebody commits");
        Ok(())
    }
}
