//! Proof for a lease: what each watcher has granted.

use super::majority::Quorum;
use super::slot::Reading;
use crate::heartbeats::Heartbeat;
use crate::{HostIndex, Instant, Lease, MAX_WATCHERS, Proof};

/// For each watcher, the token that a slot had while the lease ran. Zero is none.
pub type Tokens = [u64; MAX_WATCHERS];

/// For each watcher, `before` of the newest heartbeat for which it granted one slot to one id.
#[derive(Clone, Copy, Debug)]
pub struct Votes {
    id: u64,
    each: [Option<Instant>; MAX_WATCHERS],
    tokens: Tokens,
    /// The watchers whose slots have changed since then.
    changed: [bool; MAX_WATCHERS],
    proof: Option<Proof>,
}

impl Votes {
    pub fn new(id: u64) -> Self {
        Self {
            id,
            each: [None; MAX_WATCHERS],
            tokens: [0; MAX_WATCHERS],
            changed: [false; MAX_WATCHERS],
            proof: None,
        }
    }

    /// Counts a watcher's answer to a heartbeat. Returns the proof, if that has improved it.
    ///
    /// A verdict or a successor changes a majority's tokens at a time when the lease does not run.
    /// So a member that is muted counts only grants whose tokens it knew before.
    pub fn add(
        &mut self,
        quorum: &Quorum,
        (HostIndex(watcher), heartbeat): (HostIndex, &Heartbeat),
        answer: &Reading,
        (lease, now): (&Lease, Instant),
    ) -> Option<Proof> {
        if Some(heartbeat.before) < self.each[watcher] {
            return None;
        }
        let ours = answer.occupant == self.id;
        let Some(token) = answer.granted.filter(|_| ours) else {
            self.changed[watcher] |= !ours || answer.sealed;
            return None;
        };
        if now <= lease.proven_until() {
            self.tokens[watcher] = token;
        }
        self.changed[watcher] = token == 0 || token != self.tokens[watcher];
        if self.changed[watcher] {
            return None;
        }
        self.each[watcher] = Some(heartbeat.before);
        let proof = quorum.greatest(|it| self.each[it.0]).map(Proof);
        let old = std::mem::replace(&mut self.proof, proof);
        proof.filter(|new| Some(*new) > old)
    }

    /// The quorum has changed. A grant under the old one was for the old timeout.
    pub fn begin_again(&mut self) {
        (self.each, self.proof) = Default::default();
    }

    /// A majority has stamped the slot since then, though maybe for different heartbeats.
    pub fn proof(&self) -> Option<Proof> {
        self.proof
    }

    /// A claim needs the slot of its role, and that of each of its addresses.
    pub fn proof_of_all<'a>(slots: impl Iterator<Item = &'a Self>) -> Option<Proof> {
        slots.map(Self::proof).min()?
    }

    /// Whether enough watchers may still have the tokens that a muted member needs. One whose last
    /// grant is older than `since` does not count.
    pub fn may_resume(&self, quorum: &Quorum, since: Instant) -> bool {
        let is_intact = |HostIndex(it)| {
            self.tokens[it] != 0 && !self.changed[it] && self.each[it].is_none_or(|at| at >= since)
        };
        quorum.is_met(quorum.watchers().those(is_intact))
    }

    pub fn has_changed(&self) -> bool {
        self.changed.contains(&true)
    }

    pub fn tokens(&self) -> Tokens {
        self.tokens
    }

    /// After an upgrade. They are what [`tokens`](Self::tokens) gave the earlier agent, at any time.
    pub fn recall(&mut self, tokens: Tokens) {
        self.tokens = tokens;
    }
}
