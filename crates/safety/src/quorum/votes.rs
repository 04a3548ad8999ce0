//! Proof for a lease: what each watcher has granted.

use super::majority::Quorum;
use super::slot::Reading;
use crate::heartbeats::Heartbeat;
use crate::{HostIndex, Instant, MAX_WATCHERS, Proof};

/// For each watcher, `before` of the newest heartbeat for which it granted one slot to one id.
#[derive(Clone, Copy, Debug)]
pub struct Votes {
    id: u64,
    each: [Option<Instant>; MAX_WATCHERS],
    proof: Option<Proof>,
}

impl Votes {
    pub fn new(id: u64) -> Self {
        let (each, proof) = ([None; MAX_WATCHERS], None);
        Self { id, each, proof }
    }

    /// Counts a watcher's answer to a heartbeat. Returns the proof, if that has improved it.
    pub fn add(
        &mut self,
        quorum: &Quorum,
        (watcher, heartbeat): (HostIndex, &Heartbeat),
        answer: &Reading,
    ) -> Option<Proof> {
        if answer.occupant != self.id || !answer.granted {
            return None;
        }
        self.each[watcher.0] = self.each[watcher.0].max(Some(heartbeat.before));
        let mut sorted = self.each;
        sorted.sort_unstable();
        let proof = sorted[MAX_WATCHERS - quorum.majority()].map(Proof);
        let old = std::mem::replace(&mut self.proof, proof);
        proof.filter(|new| Some(*new) > old)
    }

    /// A majority has stamped the slot since then, though maybe for different heartbeats.
    pub fn proof(&self) -> Option<Proof> {
        self.proof
    }

    /// A claim needs the slot of its role, and that of each of its addresses.
    pub fn proof_of_all<'a>(slots: impl Iterator<Item = &'a Self>) -> Option<Proof> {
        slots.map(Self::proof).min()?
    }
}
