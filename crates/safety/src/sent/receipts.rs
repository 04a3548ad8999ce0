//! The other proof for a lease: a heartbeat that every listener has stamped. The network has not
//! lost it, so the lease counts from that very one.

use crate::heartbeats::{Heartbeat, Heartbeats};
use crate::{Authentic, HostIndex, Proof};

/// A heartbeat that every listener has acknowledged.
#[derive(Clone, Copy, Debug)]
pub struct Receipt(Heartbeat);

impl Receipt {
    /// Counts the acknowledgement of one of so many `listeners`, which sends it only after the stamp.
    pub fn collect(
        heartbeats: &mut Heartbeats,
        (_, sequence): (Authentic, u64),
        (listener, listeners): (HostIndex, usize),
    ) -> Option<Self> {
        let heartbeat = heartbeats.find(sequence)?;
        heartbeat.stamped_by |= 1 << listener.0;
        let by_all = heartbeat.stamped_by.count_ones() as usize >= listeners;
        by_all.then_some(Self(*heartbeat))
    }

    /// Heartbeats before `first_sequence` listed an earlier member in this place.
    pub fn proof_for(&self, place: usize, first_sequence: u64) -> Option<Proof> {
        let lists = self.0.listed.has(place) && self.0.sequence >= first_sequence;
        lists.then_some(Proof(self.0.before))
    }
}
