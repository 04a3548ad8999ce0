//! A lease that etcd or Kubernetes keeps. The coordinator's answer is all the proof there is.

use std::time::Duration;

use crate::{Cause, Deadline, Instant, Lapse};

/// How long a renewal opens the gate for. The missing fifth of the term allows for a successor's
/// clock that runs faster than this one.
pub fn validity(term: Duration) -> Duration {
    term * 4 / 5
}

/// No watcher judges this member, so it may wait for its first renewal for any time.
pub struct Lease(crate::Lease);

impl Default for Lease {
    fn default() -> Self {
        Self(crate::Lease::closed(Duration::ZERO, Instant::NEVER))
    }
}

impl Lease {
    /// `before` is read before the request that the coordinator has granted for `term`. A standby
    /// that acts as no holder may give the present time, and the first true renewal replaces that.
    pub fn renew(&mut self, now: Instant, before: Instant, term: Duration) {
        if self.0.lapse(now).is_none() {
            (self.0.valid_until, self.0.open) = (before + validity(term), true);
        }
    }

    pub fn set_deadline(&mut self, now: Instant, until: Instant, cause: Cause) {
        self.0.set_deadline(now, until, cause);
    }

    pub fn deadline(&self) -> Option<Deadline> {
        self.0.deadline()
    }

    pub fn expiry(&self) -> Instant {
        self.0.expiry()
    }

    pub fn lapse(&self, now: Instant) -> Option<Lapse> {
        self.0.lapse(now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AT: fn(u64) -> Instant = Instant::from_nanos;
    const TERM: Duration = Duration::from_nanos(100);

    #[test]
    fn a_deadline_does_not_open_the_gate_but_bounds_it() {
        let mut lease = Lease::default();
        lease.set_deadline(AT(1), AT(50), Cause::Watchdog);
        assert_eq!(lease.deadline(), None);
        lease.renew(AT(2), AT(1), TERM);
        assert_eq!(lease.deadline().map(Deadline::instant), Some(AT(50)));
        assert_eq!(lease.lapse(AT(95)), Some(Lapse::Own(Cause::Watchdog)));
    }

    #[test]
    fn nothing_is_extended_after_a_lapse() {
        let mut lease = Lease::default();
        lease.renew(AT(1), AT(0), TERM);
        lease.renew(AT(80), AT(20), TERM);
        lease.renew(AT(101), AT(90), TERM);
        assert_eq!(lease.deadline().map(Deadline::instant), Some(AT(100)));
        assert_eq!(lease.lapse(AT(101)), Some(Lapse::Unproven));
    }
}
