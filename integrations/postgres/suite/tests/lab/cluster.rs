//! Database hosts, with the witness `w` if their number is even, set up as docs/guide/postgres.md
//! says.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs;
use std::ops::Deref;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use safetimer_lab::cluster::await_heartbeats;
use safetimer_lab::{Deployment, Lab, Line, Process, Signal, now};
use serde_json::Value;

use crate::client::Client;
use crate::host::{Database, Layout, recipe};
use crate::{PATIENCE, eventually};

pub const SERVICE: &str = "198.51.100.100";
pub const WITNESS: &str = "w";
const PAIR: [&str; 2] = ["a", "b"];

#[derive(Clone, Copy)]
pub struct Timing {
    pub timeout: Duration,
    pub stall_ms: u32,
    pub client_deadline: f64,
}

/// What docs/guide/postgres.md recommends.
pub const DEFAULTS: Timing = Timing {
    timeout: Duration::from_millis(200),
    stall_ms: 500,
    client_deadline: 0.25,
};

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
    /// Pairs of a sender and a receiver that stay cut while hosts crash and boot.
    pub cuts: RefCell<Vec<(String, String)>>,
    /// Each `safetimer-postgres run` that was started, with its host. The last is the present one.
    services: RefCell<Vec<(String, Process)>>,
    hosts: Deployment,
}

/// The database hosts, in the order in which `init` was given them.
pub fn databases(lab: &Lab) -> Vec<&str> {
    let names = lab.hosts().iter().map(|host| host.name());
    names.filter(|name| *name != WITNESS).collect()
}

/// The other database host of a pair.
pub fn other(name: &str) -> &'static str {
    if name == "a" { "b" } else { "a" }
}

/// The state and its detail, if the line reports one.
fn state_in(line: &Line) -> Option<&str> {
    let own = line.text.strip_prefix("safetimer-postgres: ")?;
    own.split(' ').next()?.ends_with(':').then_some(own)
}

impl Deref for Cluster {
    type Target = Deployment;

    fn deref(&self) -> &Deployment {
        &self.hosts
    }
}

impl Cluster {
    pub fn installed(layout: Layout, timing: Timing) -> Result<Self> {
        Self::installed_on(&PAIR, layout, timing)
    }

    /// Hosts with PostgreSQL as its package leaves it, but stopped.
    pub fn installed_on(databases: &[&str], layout: Layout, timing: Timing) -> Result<Self> {
        let witness = databases.len().is_multiple_of(2).then_some(WITNESS);
        let names = databases.iter().copied().chain(witness);
        let lab = Lab::builder().hosts(names).queues(1).build()?;
        let binary = crate::binary();
        let hosts = Deployment::new(lab, &binary);
        hosts.init("quorum", timing.timeout)?;
        let cluster = Self {
            hosts,
            layout,
            timing,
            crashed: RefCell::default(),
            cuts: RefCell::default(),
            services: RefCell::default(),
        };
        for name in cluster.names() {
            cluster.on(name).prepare(&binary)?;
        }
        for name in cluster.installations() {
            cluster.on(name).create()?;
        }
        Ok(cluster)
    }

    pub fn databases(&self) -> Vec<&str> {
        databases(&self.lab)
    }

    /// Every database host but this one.
    pub fn others(&self, name: &str) -> Vec<&str> {
        let all = self.databases().into_iter();
        all.filter(|it| *it != name).collect()
    }

    /// The hosts that have a cluster before any is cloned.
    fn installations(&self) -> Vec<&str> {
        match self.layout {
            Layout::Debian => self.databases(),
            Layout::Plain => vec![self.databases()[0]],
        }
    }

    pub fn init_arguments(&self) -> String {
        let address = |name| self.lab.host(name).address().to_string();
        let hosts = Vec::from_iter(self.databases().into_iter().map(address)).join(" ");
        let config = self.on(self.databases()[0]).config_dir();
        format!("init /mnt/{config} --hosts {hosts} --address {SERVICE}/24 --state-dir /mnt/state")
    }

    /// Leaves the first host as the primary, and the others with their settings but no part.
    pub fn start_first_host(&self, flags: &str) -> Result<()> {
        self.start_agents_on(&self.names())?;
        let name = self.databases()[0];
        let first = self.on(name);
        let advice = first.order(&format!("{} {flags}", self.init_arguments()))?;
        let rules = advice.split_once('\n').context("no rules")?.1.to_owned() + "\n";
        for host in self.installations() {
            self.on(host).append("pg_hba.conf", &rules)?;
        }
        let stall = format!("stall_ms = {}", self.timing.stall_ms);
        let settings = fs::read_to_string(first.path("postgres.toml"))?;
        for host in self.databases() {
            let path = self.on(host).path("postgres.toml");
            fs::write(path, settings.replace("stall_ms = 500", &stall))?;
        }
        self.start(name)?;
        self.reaches(name, "primary-alone")?;
        first.sql("create table numbers (n bigint primary key)")?;
        Ok(())
    }

    pub fn start_every_host(&self, flags: &str) -> Result<()> {
        self.start_first_host(flags)?;
        let first = self.databases()[0];
        for name in self.others(first) {
            self.clone_onto(name)?;
        }
        self.protects(first)
    }

    pub fn play(
        layout: Layout,
        timing: Timing,
        story: impl FnOnce(&Self, &Client) -> Result<()>,
    ) -> Result<()> {
        Self::play_on(&PAIR, layout, timing, story)
    }

    /// Runs `story` with the first host as primary and the others in sync, and then audits it.
    pub fn play_on(
        databases: &[&str],
        layout: Layout,
        timing: Timing,
        story: impl FnOnce(&Self, &Client) -> Result<()>,
    ) -> Result<()> {
        let cluster = Self::installed_on(databases, layout, timing)?;
        cluster.explain(|| {
            cluster.start_every_host("")?;
            let client = Client::start(&cluster.lab, timing.client_deadline)?;
            story(&cluster, &client)?;
            client.finds_nothing_wrong().map(drop)
        })
    }

    /// Adds the hosts' logs to a failure.
    pub fn explain(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        work().inspect_err(|_| {
            let lines = self.log();
            for (time, host, text) in &lines[lines.len().saturating_sub(70)..] {
                eprintln!("{:.3} {host} | {text}", time.as_secs_f64());
            }
        })
    }

    /// What the hosts' services have logged, in order, as a time, a host and a text.
    pub fn log(&self) -> Vec<(Duration, String, String)> {
        let mut lines = Vec::new();
        for (host, service) in self.services.borrow().iter() {
            let all = service.lines().into_iter();
            let telling = all.filter(|it| {
                !it.text.contains("not accepting connections") && !it.text.contains("Hot st")
            });
            lines.extend(telling.map(|it| (it.time, host.clone(), it.text)));
        }
        lines.sort();
        lines
    }

    /// Drops each host's earlier services, and what its present one logged before its last state.
    pub fn forget_log(&self) {
        let mut services = self.services.borrow_mut();
        let present = BTreeMap::from_iter(services.drain(..));
        for service in present.values() {
            if let Some(line) = service.lines().iter().rfind(|it| state_in(it).is_some()) {
                service.forget_before(line.time);
            }
        }
        services.extend(present);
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
        match self.others(name)[..] {
            [only] => self.reaches(only, "primary-alone")?,
            _ => drop(self.primary()?),
        }
        self.on(name).order("clone")?;
        self.start(name)
    }

    /// Waits for the host to log this, after `since`.
    pub fn says(&self, name: &str, since: Duration, text: &str) -> Result<()> {
        self.with_service(name, |service| {
            let wanted = |line: &Line| line.time > since && line.text.contains(text);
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
    pub fn last_words(&self, name: &str) -> Result<String> {
        let lines = self.with_service(name, |service| Ok(service.lines()))?;
        let last = lines.iter().rev().find_map(state_in);
        Ok(last.unwrap_or_default().into())
    }

    pub fn reaches(&self, name: &str, state: &str) -> Result<()> {
        eventually(&format!("{name} is {state}"), || {
            if !self.last_words(name)?.starts_with(&format!("{state}:")) {
                return Ok(false);
            }
            Ok(self.state(name)? == state)
        })
    }

    /// What `status --json` prints on that host.
    pub fn status(&self, name: &str) -> Result<Value> {
        let output = self.on(name).attempt(&recipe("status --json"))?;
        Ok(serde_json::from_slice(&output.stdout)?)
    }

    /// The host's state, by its own `status`.
    pub fn state(&self, name: &str) -> Result<String> {
        let index = self.databases().iter().position(|it| *it == name);
        let row = &self.status(name)?["hosts"][index.context("not a database host")?];
        Ok(row["state"].as_str().context("no state")?.into())
    }

    /// Waits until a host is primary, with or without a standby. Hosts that are down are not asked.
    pub fn primary(&self) -> Result<&str> {
        let mut found = None;
        eventually("a host is primary", || {
            for name in self.databases() {
                let claims = (self.last_words(name)).is_ok_and(|it| it.starts_with("primary"));
                if claims && self.is_up(name)? && self.state(name)?.starts_with("primary") {
                    found = Some(name);
                }
            }
            Ok(found.is_some())
        })?;
        found.context("no primary")
    }

    /// Waits until `primary` is that, and every other database host can succeed it.
    pub fn protects(&self, primary: &str) -> Result<()> {
        for name in self.others(primary) {
            self.reaches(name, "standby")?;
        }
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
