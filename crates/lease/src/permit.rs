//! Until when a member may speak: the earlier of its lease and its own deadline. Once either has
//! passed, nothing extends it.

use safetimer_protocol::{Cause, Instant};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lapse {
    Lease,
    Deadline(Cause),
}

pub struct Permit {
    /// `None` while the gate has never opened.
    lease: Option<Instant>,
    deadline: (Instant, Cause),
}

impl Permit {
    pub fn closed() -> Self {
        Self {
            lease: None,
            deadline: (Instant::NEVER, Cause::Left),
        }
    }

    pub fn set_lease(&mut self, until: Instant, now: Instant) {
        if self.lapse(now).is_none() {
            self.lease = Some(until);
        }
    }

    pub fn set_deadline(&mut self, until: Instant, cause: Cause, now: Instant) {
        if self.lapse(now).is_none() {
            self.deadline = (until, cause);
        }
    }

    pub fn end(&self) -> Instant {
        self.lease.unwrap_or(Instant::NEVER).min(self.deadline.0)
    }

    /// What the gate's record should say.
    pub fn valid_until(&self) -> Instant {
        self.lease.map_or(Instant::ZERO, |_| self.end())
    }

    pub fn lapse(&self, now: Instant) -> Option<Lapse> {
        (now > self.end()).then_some(match self.deadline {
            (at, cause) if at == self.end() => Lapse::Deadline(cause),
            _ => Lapse::Lease,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AT: fn(u64) -> Instant = Instant::from_nanos;

    #[test]
    fn a_deadline_does_not_open_the_gate_but_bounds_it() {
        let mut permit = Permit::closed();
        permit.set_deadline(AT(50), Cause::Watchdog, AT(1));
        assert_eq!(permit.valid_until(), Instant::ZERO);
        permit.set_lease(AT(90), AT(2));
        assert_eq!(permit.valid_until(), AT(50));
        assert_eq!(permit.lapse(AT(95)), Some(Lapse::Deadline(Cause::Watchdog)));
    }

    #[test]
    fn nothing_is_extended_after_a_lapse() {
        let mut permit = Permit::closed();
        permit.set_lease(AT(10), AT(1));
        permit.set_lease(AT(20), AT(10));
        permit.set_lease(AT(90), AT(21));
        assert_eq!(permit.valid_until(), AT(20));
        assert_eq!(permit.lapse(AT(21)), Some(Lapse::Lease));
    }
}
