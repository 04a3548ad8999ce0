//! A claim wins when every rival host has yielded to it, or has been silent for a proven timeout
//! since it was made.

use std::time::Duration;

use super::barriers::Drained;
use crate::{ClaimId, Grant, HostIndex, Instant, Timing};

/// An earlier agent's gate may be open for a timeout after this one starts, even if the record of it
/// was deleted. Until then this one neither takes nor yields a role.
#[derive(Clone, Copy, Debug)]
pub struct QuietStart(Instant);

impl QuietStart {
    pub fn new(timing: &Timing, started: Instant) -> Self {
        Self(started + timing.timeout)
    }

    pub fn ends(self) -> Instant {
        self.0
    }

    /// `ours` are this host's claims that share a role or an address with the rival's. The caller
    /// withdraws them all before it yields.
    pub fn may_yield<'a>(self, now: Instant, mut ours: impl Iterator<Item = &'a Claim>) -> bool {
        now >= self.0 && !ours.any(Claim::is_holding)
    }
}

/// A claim of this host's. Evidence gathered for one never serves another.
#[derive(Clone, Debug)]
pub struct Claim {
    id: ClaimId,
    since: Instant,
    /// One bit for each rival that has yielded or been proven silent.
    cleared: u32,
    by_silence: bool,
    holding: bool,
}

impl Claim {
    /// `id` is new.
    pub fn new(id: ClaimId, now: Instant) -> Self {
        Self {
            id,
            since: now,
            cleared: 0,
            by_silence: false,
            holding: false,
        }
    }

    /// That of a holder, after an upgrade.
    pub fn restore(id: ClaimId, now: Instant) -> Self {
        let holding = true;
        Self {
            holding,
            ..Self::new(id, now)
        }
    }

    pub fn id(&self) -> ClaimId {
        self.id
    }

    pub fn is_holding(&self) -> bool {
        self.holding
    }

    /// Whether it rests on some rival's silence, and not on its word.
    pub fn rests_on_silence(&self) -> bool {
        self.by_silence
    }

    pub fn awaits(&self, rival: HostIndex) -> bool {
        !self.holding && self.cleared & (1 << rival.0) == 0
    }

    pub fn add_yield(&mut self, rival: HostIndex, to: ClaimId) {
        if to == self.id {
            self.cleared |= 1 << rival.0;
        }
    }

    /// A rival's member may have been born at any time before the claim.
    pub fn counts_from(&self, silent_from: Instant) -> Instant {
        silent_from.max(self.since)
    }

    /// `silent_from` is the later of the rival's stamp and the last possible loss.
    pub fn add_silence(
        &mut self,
        (rival, silent_from): (HostIndex, Instant),
        drained: Drained,
        timeout: Duration,
    ) {
        if drained.reaches(self.counts_from(silent_from) + timeout) {
            self.by_silence |= self.awaits(rival);
            self.cleared |= 1 << rival.0;
        }
    }

    /// `valid_until` is read from the member's gate.
    pub fn take(
        &mut self,
        mut rivals: impl Iterator<Item = HostIndex>,
        start: QuietStart,
        (now, valid_until): (Instant, Instant),
    ) -> Option<Grant> {
        let won = now >= start.0 && !rivals.any(|rival| self.awaits(rival));
        let grant = Grant::under_lease(now, valid_until, None).filter(|_| won);
        self.holding |= grant.is_some();
        grant
    }
}
