//! One incarnation's lease. Only proof extends it. Under `sent` a lapse is final. Under `quorum` the
//! member is only muted, and [`Votes`](crate::quorum::Votes) decides what counts as proof then.

use std::time::Duration;

use crate::{Cause, Death, Incarnation, Instant, OwnClock, Rule, Timing};

/// Shows that no verdict has come, or can come within a lease's length of this time. It is made by
/// [`Votes`](crate::quorum::Votes), [`Departures`](crate::sent::Departures) or a
/// [`Receipt`](crate::sent::Receipt).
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
pub struct Deadline(Instant, OwnClock);

impl Deadline {
    pub fn instant(self) -> Instant {
        self.0
    }

    pub fn own_clock(self) -> OwnClock {
        self.1
    }
}

/// Which of a lease's ends came first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lapse {
    /// No proof came for the member, or for its claim.
    Unproven,
    /// It missed a deadline of its own.
    Own(Cause),
}

#[derive(Clone, Debug)]
pub struct Lease {
    born: Instant,
    length: Duration,
    /// How long it may be muted, and still resume.
    patience: Duration,
    /// While the gate has never opened, this is the deadline for the first proof.
    pub(crate) valid_until: Instant,
    /// The lease of the claim that the member has won, under `quorum`.
    claim_until: Instant,
    /// The member's own deadline on its own clock, and the cause to give if it passes.
    deadline: (Instant, Cause),
    /// The application's, likewise. It is kept apart, so that neither can loosen the other.
    limit: Instant,
    /// How long it had been muted in all when it last resumed, and when that was.
    muted: Duration,
    resumed: Instant,
    pub(crate) open: bool,
    ended: bool,
}

impl Lease {
    /// `born` is read before anyone could know the id. A watcher may count the id's silence from the
    /// moment that it is asked about it, so the first deadline cannot start later.
    pub fn new(timing: &Timing, born: Instant, patience: Duration) -> Self {
        let may_resume = timing.rule == Rule::Quorum;
        Self {
            patience: if may_resume { patience } else { Duration::ZERO },
            ..Self::closed(timing.lease(), born)
        }
    }

    pub(crate) fn closed(length: Duration, born: Instant) -> Self {
        Self {
            born,
            length,
            patience: Duration::ZERO,
            valid_until: born + length,
            claim_until: Instant::NEVER,
            deadline: (Instant::NEVER, Cause::Watchdog),
            limit: Instant::NEVER,
            muted: Duration::ZERO,
            resumed: Instant::ZERO,
            open: false,
            ended: false,
        }
    }

    /// After an upgrade. `valid_until` is read from the gate once the earlier agent has stopped
    /// extending it, and is zero if it is shut. The gate obeyed every lease and deadline, so none
    /// ends earlier than that.
    pub fn restore(
        &mut self,
        (valid_until, clock): (Instant, OwnClock),
        has_claim: bool,
        own: ((Instant, Cause), Instant),
    ) {
        (self.valid_until, self.open) = (valid_until, valid_until != Instant::ZERO);
        if has_claim {
            self.claim_until = valid_until;
        }
        (self.muted, self.resumed) = (clock.muted, clock.resumed);
        (self.deadline, self.limit) = own;
    }

    /// Later proofs are under this timing. A verdict under it may not wait out a longer first deadline.
    pub fn retime(&mut self, timing: &Timing) {
        self.length = timing.lease();
        if !self.open {
            self.valid_until = self.valid_until.min(self.born + self.length);
        }
    }

    /// Later proofs need no majority of the old watchers, whose seals may be all that keeps a muted
    /// member dead. So only a lease that runs goes on.
    pub fn leave_old_watchers(&mut self, now: Instant) {
        if now > self.proven_until() {
            self.patience = Duration::ZERO;
        }
    }

    /// What to write to the gate. `None` before the first proof, and after [`end`](Self::end).
    pub fn deadline(&self) -> Option<Deadline> {
        let clock = OwnClock {
            muted: self.muted,
            resumed: self.resumed,
            stops_at: self.proven_until().earlier_by(self.muted),
        };
        (self.open && !self.ended).then_some(Deadline(self.expiry(), clock))
    }

    /// The earliest of its ends.
    pub fn expiry(&self) -> Instant {
        self.proven_until().min(self.own_end())
    }

    /// The member is muted from then on, until it resumes.
    pub fn proven_until(&self) -> Instant {
        self.valid_until.min(self.claim_until)
    }

    fn own_end(&self) -> Instant {
        self.deadline.0.min(self.limit) + self.muted
    }

    /// Whether it is over for good. Every change checks this first.
    pub fn lapse(&self, now: Instant) -> Option<Lapse> {
        if now <= self.expiry() {
            None
        } else if self.own_end() <= self.proven_until() {
            let by_limit = self.limit < self.deadline.0;
            Some(Lapse::Own(match by_limit {
                true => Cause::Deadline,
                false => self.deadline.1,
            }))
        } else {
            let may_resume = self.open && now <= self.proven_until() + self.patience;
            (!may_resume).then_some(Lapse::Unproven)
        }
    }

    /// `now` is read after the proof is in hand. Returns the time that was left.
    pub fn extend(&mut self, now: Instant, proof: Proof) -> Option<Duration> {
        let left = self.valid_until.since(now);
        let extended = self.change(now, |it| {
            it.valid_until = it.valid_until.max(proof.0 + it.length);
            it.open = true;
        });
        extended.then_some(left)
    }

    /// From the first call on, the gate obeys the claim's lease too.
    pub fn extend_claim(&mut self, now: Instant, proof: Proof) {
        // A shorter timeout takes back nothing that was proven under the longer.
        let proven = Some(self.claim_until).filter(|it| *it != Instant::NEVER);
        let until = proven.unwrap_or(Instant::ZERO).max(proof.0 + self.length);
        self.change(now, |it| it.claim_until = until);
    }

    /// Only for a claim whose role was never granted, and which has therefore used nothing.
    pub fn drop_claim(&mut self, now: Instant) {
        self.change(now, |it| it.claim_until = Instant::NEVER);
    }

    pub fn set_deadline(&mut self, now: Instant, until: Instant, cause: Cause) {
        self.change(now, |it| it.deadline = (until, cause));
    }

    pub fn set_limit(&mut self, now: Instant, until: Instant) {
        self.change(now, |it| it.limit = until);
    }

    /// Returns whether it was made. The member's own clock skips the time for which it was muted.
    fn change(&mut self, now: Instant, change: impl FnOnce(&mut Self)) -> bool {
        if self.lapse(now).is_some() {
            return false;
        }
        let muted_from = self.proven_until();
        change(self);
        let muted_to = self.proven_until().min(now);
        if muted_to > muted_from {
            (self.muted, self.resumed) = (self.muted + muted_to.since(muted_from), muted_to);
        }
        true
    }

    /// The caller shuts the gate before it shows the death to anyone.
    pub fn end(&mut self, id: Incarnation, cause: Cause) -> Death {
        self.ended = true;
        Death::new(id, cause)
    }
}
