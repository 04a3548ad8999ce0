//! Heartbeats that have been built, and which watchers each is proven for.

use super::MAX_MEMBERS;
use crate::{Cluster, HostIndex, Instant, MAX_WATCHERS, Safeguard};

/// A proof that is this many packets late comes long after the lease has lapsed.
const REMEMBERED: usize = 512;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Flight {
    pub sequence: u64,
    pub before: Instant,
    /// The slots of the members that the packet lists.
    slots: [u64; MAX_MEMBERS / 64],
    watchers: u32,
    counted: bool,
}

impl Flight {
    pub fn new(sequence: u64, before: Instant) -> Self {
        Self {
            sequence,
            before,
            ..Self::default()
        }
    }

    pub fn list(&mut self, slot: usize) {
        self.slots[slot / 64] |= 1 << (slot % 64);
    }

    pub fn lists(&self, slot: usize) -> bool {
        self.slots[slot / 64] & (1 << (slot % 64)) != 0
    }
}

pub(super) enum Progress {
    Waiting,
    /// An older heartbeat left after a newer one.
    OutOfOrder,
    Proven(Flight),
}

#[derive(Clone)]
pub(super) struct Flights {
    recent: Box<[Flight]>,
    newest_left: [u64; MAX_WATCHERS],
    /// Under `sent`, heartbeats before this one no longer count.
    floor: u64,
}

impl Flights {
    pub fn new() -> Self {
        Self {
            recent: vec![Flight::default(); REMEMBERED].into(),
            newest_left: [0; MAX_WATCHERS],
            floor: 0,
        }
    }

    pub fn launch(&mut self, flight: Flight) {
        self.recent[place(flight.sequence)] = flight;
    }

    pub fn before(&self, sequence: u64) -> Option<Instant> {
        let flight = &self.recent[place(sequence)];
        (flight.sequence == sequence && sequence != 0).then_some(flight.before)
    }

    /// Under `sent`: the heartbeat has left the NIC for this watcher.
    pub fn confirm(&mut self, cluster: &Cluster, sequence: u64, watcher: HostIndex) -> Progress {
        if cluster.is_quorum() || cluster.listeners().all(|it| it != watcher) {
            return Progress::Waiting;
        }
        let newest = &mut self.newest_left[watcher.0];
        if sequence < *newest {
            // What left ahead of it may still be waiting for another watcher's proof, and must not
            // start the new count.
            self.floor = self.floor.max(*newest + 1);
            return Progress::OutOfOrder;
        }
        *newest = sequence;
        let flight = &mut self.recent[place(sequence)];
        if flight.sequence != sequence {
            return Progress::Waiting;
        }
        flight.watchers |= 1 << watcher.0;
        self.count(cluster, sequence)
    }

    fn count(&mut self, cluster: &Cluster, sequence: u64) -> Progress {
        let needed = if cluster.keeps(Safeguard::EveryWatcher) {
            cluster.listeners().count()
        } else {
            1
        };
        let flight = &mut self.recent[place(sequence)];
        let stale = sequence < self.floor;
        if flight.counted || stale || (flight.watchers.count_ones() as usize) < needed {
            return Progress::Waiting;
        }
        flight.counted = true;
        self.floor = sequence;
        Progress::Proven(*flight)
    }
}

fn place(sequence: u64) -> usize {
    (sequence % REMEMBERED as u64) as usize
}
