//! Proof for a lease: heartbeats that have left the NIC one after another, for every listener.

use crate::heartbeats::{Heartbeat, Heartbeats};
use crate::timing::MAX_LOST;
use crate::{HostIndex, Instant, MAX_WATCHERS, Proof, Timing};

/// A heartbeat that has left for every listener, after all that were counted before it.
#[derive(Clone, Copy, Debug)]
pub struct Departure(Heartbeat);

impl Departure {
    /// Heartbeats before `first_sequence` listed an earlier member in this place.
    pub fn lists(&self, place: usize, first_sequence: u64) -> bool {
        self.0.listed.has(place) && self.0.sequence >= first_sequence
    }

    pub fn before(&self) -> Instant {
        self.0.before
    }
}

pub enum Progress {
    Waiting,
    /// An older heartbeat left after a newer one, so each member's count starts again.
    OutOfOrder,
    Left(Departure),
}

/// The order in which a host's heartbeats leave.
#[derive(Clone, Debug, Default)]
pub struct Order {
    newest_left: [u64; MAX_WATCHERS],
    /// Heartbeats before this one no longer count.
    floor: u64,
}

impl Order {
    /// The heartbeat has left the NIC for one of so many `listeners`.
    pub fn confirm(
        &mut self,
        heartbeats: &mut Heartbeats,
        sequence: u64,
        (listener, listeners): (HostIndex, usize),
    ) -> Progress {
        let newest = &mut self.newest_left[listener.0];
        if sequence < *newest {
            // What left ahead of it may still be waiting for another listener's proof, and must not
            // start the new count.
            self.floor = self.floor.max(*newest + 1);
            return Progress::OutOfOrder;
        }
        *newest = sequence;
        let Some(heartbeat) = heartbeats.find(sequence) else {
            return Progress::Waiting;
        };
        heartbeat.left_for |= 1 << listener.0;
        let left_for_all = heartbeat.left_for.count_ones() as usize >= listeners;
        if heartbeat.counted || sequence < self.floor || !left_for_all {
            return Progress::Waiting;
        }
        (heartbeat.counted, self.floor) = (true, sequence);
        Progress::Left(Departure(*heartbeat))
    }
}

/// The latest departures that list one member.
#[derive(Clone, Debug, Default)]
pub struct Departures {
    /// Newest first.
    before: [Instant; MAX_LOST as usize + 1],
    count: usize,
}

impl Departures {
    /// The network may lose the newest `max_lost`, so the lease counts from the one before those.
    pub fn add(&mut self, timing: &Timing, departure: &Departure) -> Option<Proof> {
        self.before.rotate_right(1);
        self.before[0] = departure.before();
        self.count = (self.count + 1).min(self.before.len());
        let oldest = self.before[..self.count].get(usize::from(timing.lag()));
        oldest.copied().map(Proof)
    }
}
