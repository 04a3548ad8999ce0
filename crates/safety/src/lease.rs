//! One incarnation's lease: extended only by proof, and never after it has lapsed.

use std::time::Duration;

use crate::{Cause, Death, Incarnation, Instant, Timing};

/// Shows that no verdict can come within a lease's length of this time. It is made by
/// [`Votes`](crate::quorum::Votes) or by [`Departures`](crate::sent::Departures).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Proof(pub(crate) Instant);

impl Proof {
    /// The clock's reading just before the heartbeat that it rests on was built.
    pub fn before(self) -> Instant {
        self.0
    }
}

/// A time until which a gate may pass packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadline(Instant);

impl Deadline {
    pub fn instant(self) -> Instant {
        self.0
    }
}

/// Which of a lease's ends came first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lapse {
    /// No proof came for the member.
    Member,
    /// No proof came for its claim.
    Claim,
    /// It missed a deadline of its own.
    Own(Cause),
}

#[derive(Clone, Debug)]
pub struct Lease {
    length: Duration,
    /// While the gate has never opened, this is the deadline for the first proof.
    pub(crate) valid_until: Instant,
    /// The lease of the claim that the member has won, under `quorum`.
    claim_until: Instant,
    /// The member's own deadline, and the cause to give if it passes.
    deadline: (Instant, Cause),
    /// The application's deadline. It is kept apart, so that neither can loosen the other.
    limit: Instant,
    pub(crate) open: bool,
    ended: bool,
}

impl Lease {
    /// `born` is read before anyone could know the id. A watcher may count the id's silence from the
    /// moment that it is asked about it, so the first deadline cannot start later.
    pub fn new(timing: &Timing, born: Instant) -> Self {
        Self::closed(timing.lease(), born)
    }

    pub(crate) fn closed(length: Duration, born: Instant) -> Self {
        Self {
            length,
            valid_until: born + length,
            claim_until: Instant::NEVER,
            deadline: (Instant::NEVER, Cause::Watchdog),
            limit: Instant::NEVER,
            open: false,
            ended: false,
        }
    }

    /// After an upgrade. `valid_until` is read from the gate once the earlier agent has stopped
    /// extending it. The gate obeyed every lease and deadline, so none ends earlier than that.
    pub fn restore(
        timing: &Timing,
        valid_until: Instant,
        has_claim: bool,
        (deadline, limit): ((Instant, Cause), Instant),
    ) -> Self {
        Self {
            valid_until,
            claim_until: if has_claim {
                valid_until
            } else {
                Instant::NEVER
            },
            deadline,
            limit,
            open: true,
            ..Self::new(timing, Instant::ZERO)
        }
    }

    /// What to write to the gate. `None` before the first proof, and after [`end`](Self::end).
    pub fn deadline(&self) -> Option<Deadline> {
        (self.open && !self.ended).then_some(Deadline(self.expiry()))
    }

    /// The earliest of its ends.
    pub fn expiry(&self) -> Instant {
        self.proven_until().min(self.deadline.0).min(self.limit)
    }

    fn proven_until(&self) -> Instant {
        self.valid_until.min(self.claim_until)
    }

    /// Every change checks this first, so a lapse is final.
    pub fn lapse(&self, now: Instant) -> Option<Lapse> {
        if now <= self.expiry() {
            None
        } else if self.limit < self.proven_until().min(self.deadline.0) {
            Some(Lapse::Own(Cause::Deadline))
        } else if self.deadline.0 < self.proven_until() {
            Some(Lapse::Own(self.deadline.1))
        } else if self.claim_until < self.valid_until {
            Some(Lapse::Claim)
        } else {
            Some(Lapse::Member)
        }
    }

    /// `now` is read after the proof is in hand. Returns the time that was left.
    pub fn extend(&mut self, now: Instant, proof: Proof) -> Option<Duration> {
        let left = self.valid_until.since(now);
        self.lapse(now).is_none().then(|| {
            self.valid_until = self.valid_until.max(proof.0 + self.length);
            self.open = true;
            left
        })
    }

    /// From the first call on, the gate obeys the claim's lease too.
    pub fn extend_claim(&mut self, now: Instant, proof: Proof) {
        if self.lapse(now).is_none() {
            self.claim_until = proof.0 + self.length;
        }
    }

    /// Only for a claim whose role was never granted, and which has therefore used nothing.
    pub fn drop_claim(&mut self, now: Instant) {
        if self.lapse(now).is_none() {
            self.claim_until = Instant::NEVER;
        }
    }

    pub fn set_deadline(&mut self, now: Instant, until: Instant, cause: Cause) {
        if self.lapse(now).is_none() {
            self.deadline = (until, cause);
        }
    }

    pub fn set_limit(&mut self, now: Instant, until: Instant) {
        if self.lapse(now).is_none() {
            self.limit = until;
        }
    }

    /// The caller shuts the gate before it shows the death to anyone.
    pub fn end(&mut self, id: Incarnation, cause: Cause) -> Death {
        self.ended = true;
        Death::new(id, cause)
    }
}
