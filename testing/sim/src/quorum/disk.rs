//! A watcher's ledger: the thread that writes it, the page cache, and what a crash leaves.

use safetimer_weakened::Ledger;

use crate::agent::Input;
use crate::time::Nanos;
use crate::world::{Happening, Part, World};

#[derive(Default)]
pub struct Disk {
    durable: Ledger,
    /// Written but not synced. It outlives an agent, and may outlive a crash.
    cached: Option<Ledger>,
    /// Until then every sync fails, and what it was to save may be dropped.
    pub failing_until: Nanos,
}

impl Disk {
    /// A starting agent syncs before it reads.
    pub fn open(&mut self) -> Ledger {
        self.power_off(true);
        self.durable.clone()
    }

    pub fn stored(&self) -> &Ledger {
        &self.durable
    }

    pub fn power_off(&mut self, flushed: bool) {
        if let Some(ledger) = self.cached.take().filter(|_| flushed) {
            self.durable = ledger;
        }
    }
}

/// What the ledger's thread does next.
pub enum Write {
    Begin(Ledger),
    /// The sync returns at this time.
    Sync(Ledger, Nanos),
    Report,
}

impl World {
    pub fn step_ledger_thread(&mut self, host: usize) -> bool {
        let machine = &mut self.hosts[host];
        let (Some(agent), disk) = (&mut machine.agent, &mut machine.disk) else {
            return false;
        };
        let mut resume = self.now;
        agent.write = match agent.write.take() {
            None => return false,
            Some(Write::Begin(ledger)) => {
                disk.cached = Some(ledger.clone());
                Some(Write::Sync(ledger, self.now + self.profile.sync_time))
            }
            Some(Write::Sync(ledger, done)) if self.now < done => {
                resume = done;
                Some(Write::Sync(ledger, done))
            }
            Some(Write::Sync(ledger, _)) if self.now < disk.failing_until => {
                disk.power_off(self.rng.bool());
                resume = disk.failing_until;
                Some(Write::Sync(ledger, resume))
            }
            Some(Write::Sync(ledger, _)) => {
                trace!(self, host, "its disk has {ledger:?}");
                let [old, new] = [&disk.durable, &ledger].map(|it| it.position.base);
                self.truth.tally.changes += u64::from(old.is_some() && old != new);
                (disk.durable, disk.cached) = (ledger, None);
                Some(Write::Report)
            }
            Some(Write::Report) => {
                self.request(host, Input::Stored);
                return true;
            }
        };
        if resume > self.now {
            self.wake_at(host, Part::LedgerThread, resume);
        }
        resume == self.now
    }

    /// The host comes back without its ledger, unless that would leave a majority without one.
    pub fn lose_ledger(&mut self, host: usize, back_at: Nanos) {
        let watchers = self.profile.watchers;
        let whole = |other: &usize| *other != host && self.hosts[*other].disk.durable.whole;
        let may_lose = match self.profile.changes {
            // Which hosts are a majority changes, so the run loses only one, and not while it is founded.
            true => {
                let founded = self
                    .hosts
                    .iter()
                    .all(|it| it.disk.durable.position.base.is_some());
                founded && !std::mem::replace(&mut self.files.has_lost_ledger, true)
            }
            false => host < watchers && (0..watchers).filter(whole).count() > watchers / 2,
        };
        if may_lose {
            self.kill_agent(host);
            self.hosts[host].disk = Disk::default();
            self.plan(back_at, Happening::StartAgent(host));
        }
    }
}
