//! One fault on the primary of a pair under load.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;

use super::pair::{Pair, System};
use super::pgbench::Load;
use super::writer::{Outage, Writer};
use crate::cluster::other;
use crate::faults::Fault;

/// How long a trial goes on after the first commit on the new primary, for a second gap to show.
const AFTERMATH: Duration = Duration::from_secs(2);
/// How long a failover is awaited, beyond Patroni's `ttl`.
const CAP: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub struct Outages {
    /// pgbench's rate just before the fault.
    pub load: f64,
    pub by_default: Outage,
    pub with_deadline: Outage,
}

pub struct Trials<'a> {
    pair: &'a Pair,
    primary: &'static str,
    load: Load,
    by_default: Writer,
    with_deadline: Writer,
}

impl<'a> Trials<'a> {
    pub fn begin(pair: &'a Pair) -> Result<Self> {
        Ok(Self {
            pair,
            primary: "a",
            load: Load::start(pair)?,
            by_default: Writer::start(pair, 0.0)?,
            with_deadline: Writer::start(pair, pair.cluster.timing.client_deadline)?,
        })
    }

    /// `delay` moves the fault within the period of the system's heartbeats.
    pub fn run(&mut self, fault: Fault, delay: Duration) -> Result<Outages> {
        let load = self.load.next_rate()?;
        sleep(delay);
        let before = (
            self.by_default.next_commit()?,
            self.with_deadline.next_commit()?,
        );
        self.inflict(fault)?;
        let ttl = match self.pair.system {
            System::Patroni(patroni) => Duration::from_secs(patroni.ttl.into()),
            _ => Duration::ZERO,
        };
        self.with_deadline.awaits_failover(before.1, ttl + CAP)?;
        sleep(AFTERMATH);
        let outages = Outages {
            load,
            by_default: self.by_default.outage_since(before.0),
            with_deadline: self.with_deadline.outage_since(before.1),
        };
        if outages.with_deadline.has_ended {
            self.primary = other(self.primary);
        }
        Ok(outages)
    }

    fn inflict(&self, fault: Fault) -> Result<()> {
        let cluster = &self.pair.cluster;
        match (fault, self.pair.system) {
            (Fault::Switchover, System::Patroni(it)) => it.switch_over(cluster, self.primary),
            (Fault::CrashedHost, _) => {
                // With no gate, the killed server's sockets would say goodbye to the clients.
                cluster.host(self.primary).isolate()?;
                cluster.inflict(fault, self.primary)
            }
            _ => cluster.inflict(fault, self.primary),
        }
    }

    /// Makes SafeTimer's last primary the standby.
    pub fn mend(&self, fault: Fault) -> Result<()> {
        let (cluster, failed) = (&self.pair.cluster, other(self.primary));
        if matches!(fault, Fault::CrashedHost) {
            cluster.host(failed).rejoin()?;
        }
        cluster.mend(fault, failed)?;
        cluster.protects(self.primary)
    }

    /// Fails if a commit was lost. Returns the number that were acknowledged.
    pub fn audit(&self) -> Result<usize> {
        let primary = self.pair.cluster.on(self.primary);
        Ok(self.by_default.audit(primary)? + self.with_deadline.audit(primary)?)
    }
}
