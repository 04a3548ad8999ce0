//! When to compare the lists with the kernel's own, which takes time that grows with them.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use safetimer_kernel::{clock, connections};
use safetimer_protocol::Instant;

use super::handle::{Order, Resets};
use crate::threads::spawn;

/// The least pause between two, and the least as a multiple of the last one's cost.
const USUAL: (Duration, u32) = (Duration::from_secs(10), 1000);
/// The same when the lists are in doubt.
const HURRIED: (Duration, u32) = (Duration::from_millis(250), 50);
/// Lists that have doubled and grown by this much may be full of a SYN flood.
const GROWTH: usize = 50_000;

#[derive(Default)]
pub struct Census {
    running: bool,
    in_doubt: bool,
    ended: Instant,
    cost: Duration,
    found: usize,
}

impl Census {
    /// Something has opened or closed unseen.
    pub fn doubt(&mut self) {
        self.in_doubt = true;
    }

    /// `listed` is the length of all the lists.
    pub fn due(&self, listed: usize) -> Instant {
        let in_doubt = self.in_doubt || listed > 2 * self.found + GROWTH;
        let (pause, factor) = if in_doubt { HURRIED } else { USUAL };
        match self.running {
            true => Instant::NEVER,
            false => self.ended + pause.max(self.cost * factor).min(USUAL.0 * 30),
        }
    }

    /// The outcome comes as an [`Order::Census`].
    pub fn begin(&mut self, resets: &Arc<Resets>, addresses: BTreeSet<IpAddr>) {
        let resets = Arc::clone(resets);
        let count = move || {
            let found = connections::census(|it| addresses.contains(&it));
            resets.order(Order::Census(found.ok(), clock::thread_time()));
        };
        (self.in_doubt, self.ended) = (false, clock::now());
        self.running = spawn("census", count).is_ok();
    }

    pub fn end(&mut self, found: usize, cost: Duration) {
        (self.running, self.ended, self.found, self.cost) = (false, clock::now(), found, cost);
    }
}
