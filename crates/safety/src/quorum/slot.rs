//! One slot of one watcher. The product keeps its slots in the kernel, in `bpf/quorum/slots.h`, and
//! a test holds that code to this.

use std::time::Duration;

use crate::{Cause, Instant, Timing};

#[derive(Clone, Copy, Debug)]
pub struct Slot {
    /// Zero is nobody.
    occupant: u64,
    last_seen: Instant,
    /// No other id that may still have a lease has been granted the slot since.
    prior: Instant,
    released: Option<Cause>,
    /// It never repeats, and changes with the occupant and at a seal.
    token: u64,
    /// No grant has carried the present token.
    sealed: bool,
}

/// What a watcher answers about a slot.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub occupant: u64,
    /// The time since the occupant was last granted the slot.
    pub silence: Duration,
    /// The time since any other id that has not been released may have been.
    pub others: Duration,
    /// With the slot's token.
    pub granted: Option<u64>,
    pub sealed: bool,
    pub released: Option<Cause>,
}

impl Slot {
    /// Until the watcher `started`, an earlier agent of its host may have granted it to any id.
    /// The slot has never had this token, or one just above it.
    pub fn unknown(started: Instant, token: u64) -> Self {
        Self {
            occupant: 0,
            last_seen: started,
            prior: started,
            released: None,
            token,
            sealed: false,
        }
    }

    /// Only for a heartbeat that has not been seen before. Returns whether it is granted.
    pub fn take(&mut self, timing: &Timing, now: Instant, id: u64) -> bool {
        let free = self.released.is_some() || now.since(self.last_seen) >= timing.hold();
        if self.occupant != id && free {
            if self.released.take().is_none() {
                self.prior = self.last_seen;
            }
            (self.occupant, self.token) = (id, self.token.wrapping_add(1));
        }
        self.sealed &= self.occupant != id;
        self.keep(now, id)
    }

    /// The same for a member that is muted. It may be dead, so it displaces nobody and breaks no seal.
    pub fn keep(&mut self, now: Instant, id: u64) -> bool {
        let granted = self.occupant == id && self.released.is_none() && !self.sealed;
        if granted {
            self.last_seen = self.last_seen.max(now);
        }
        granted
    }

    /// Keeps an occupant that has fallen silent from resuming through this watcher.
    pub fn seal(&mut self, timing: &Timing, now: Instant) {
        if self.occupant != 0 && now.since(self.last_seen) >= timing.hold() {
            (self.token, self.sealed) = (self.token.wrapping_add(1), true);
        }
    }

    /// The id will never be used again. If it has a gate, that is shut.
    pub fn release(&mut self, id: u64, cause: Cause) {
        if self.occupant == id {
            self.released.get_or_insert(cause);
        }
    }

    pub fn read(&self, now: Instant, granted: bool) -> Reading {
        Reading {
            occupant: self.occupant,
            silence: now.since(self.last_seen),
            others: now.since(self.prior),
            granted: granted.then_some(self.token),
            sealed: self.sealed,
            released: self.released,
        }
    }
}
