//! What a standby concludes from its readings: whether it may take the lease, and when every
//! earlier holder's gate is closed for certain. It reads no clock and sends nothing.

use std::time::Duration;

use safetimer_protocol::Instant;

/// A linearizable reading of the lease.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reading {
    pub state: State,
    /// Differs after any write.
    pub version: String,
    /// Zero if it is not recorded.
    pub term: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    /// Held until the coordinator removes it. Renewals do not show.
    Kept { by: String },
    /// Held until it has been unchanged for a term. Every renewal is a write.
    Renewed { by: String },
    /// Its holder shut its gate, and then said so.
    Released { by: String },
    /// Expired, revoked, emptied or deleted, so a holder's gate may still be open.
    Vacant,
}

pub struct Vigil {
    own_term: Duration,
    latest: Option<Reading>,
    last_holder: Option<String>,
    /// The longest term of the latest reading, the one before it, and this member.
    wait: Duration,
    /// When every gate is closed whose lease was renewed before the latest change.
    horizon: Instant,
    released: bool,
}

impl Vigil {
    pub fn new(own_term: Duration) -> Self {
        Self {
            own_term,
            latest: None,
            last_holder: None,
            wait: own_term,
            horizon: Instant::ZERO,
            released: false,
        }
    }

    /// `now` is read after the answer came.
    pub fn observe(&mut self, reading: &Reading, now: Instant) {
        if self.latest.as_ref() == Some(reading) {
            return;
        }
        let earlier = self.latest.replace(reading.clone());
        let earlier_term = earlier.map_or(Duration::ZERO, |it| it.term);
        self.wait = self.own_term.max(earlier_term).max(reading.term);
        // Somebody else's release may be an old copy that was written over a live holder's record.
        self.released = matches!(&reading.state, State::Released { by }
            if self.last_holder.as_ref().is_none_or(|last| last == by));
        self.horizon = match self.released {
            true => Instant::ZERO,
            false => self.horizon.max(now + self.wait),
        };
        if let State::Kept { by } | State::Renewed { by } = &reading.state {
            self.last_holder = Some(by.clone());
        }
    }

    /// From when the lease may be taken, on condition that it is still as it was last read.
    pub fn free_from(&self) -> Instant {
        match self.latest.as_ref().map(|it| &it.state) {
            None | Some(State::Kept { .. }) => Instant::NEVER,
            Some(State::Renewed { .. }) => self.horizon,
            Some(State::Released { .. } | State::Vacant) => Instant::ZERO,
        }
    }

    /// How long to keep the gate closed after taking it. The wait comes after the taking, because
    /// an object that is absent twice may have been made, held and deleted in between.
    pub fn debt(&self, now: Instant) -> Duration {
        let renewed = matches!(&self.latest, Some(it) if matches!(it.state, State::Renewed { .. }));
        let rest = self.horizon.since(now);
        if self.released || renewed {
            rest
        } else {
            rest.max(self.wait)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    fn at(second: u64) -> Instant {
        Instant::ZERO + seconds(second)
    }

    /// A member with a term of 2 s, after readings of (second, state, version, term).
    fn after(readings: &[(u64, State, u8, u64)]) -> Vigil {
        let mut vigil = Vigil::new(seconds(2));
        for (second, state, version, term) in readings {
            let reading = Reading {
                state: state.clone(),
                version: version.to_string(),
                term: seconds(*term),
            };
            vigil.observe(&reading, at(*second));
        }
        vigil
    }

    fn renewed(by: &str) -> State {
        State::Renewed { by: by.into() }
    }

    fn released(by: &str) -> State {
        State::Released { by: by.into() }
    }

    #[test]
    fn a_lease_expires_a_term_of_its_holder_after_its_last_change() {
        let a = || renewed("a");
        let vigil = after(&[(1, a(), 1, 9), (5, a(), 2, 9), (13, a(), 2, 9)]);
        assert_eq!(vigil.free_from(), at(14));
        assert_eq!(vigil.debt(at(14)), Duration::ZERO);
    }

    #[test]
    fn a_kept_lease_is_never_free_and_its_end_costs_a_whole_term() {
        let kept = (1, State::Kept { by: "a".into() }, 1, 9);
        let vigil = after(std::slice::from_ref(&kept));
        assert_eq!(vigil.free_from(), Instant::NEVER);
        let vigil = after(&[kept, (100, State::Vacant, 0, 0)]);
        assert_eq!(vigil.free_from(), Instant::ZERO);
        assert_eq!(vigil.debt(at(100)), seconds(9));
    }

    #[test]
    fn a_long_absence_proves_nothing() {
        let vigil = after(&[(1, State::Vacant, 0, 0), (100, State::Vacant, 0, 0)]);
        assert_eq!(vigil.debt(at(100)), seconds(2));
    }

    #[test]
    fn overwriting_a_long_term_with_short_ones_does_not_shorten_it() {
        let x = || renewed("x");
        let vigil = after(&[(1, renewed("a"), 1, 60), (2, x(), 2, 1), (3, x(), 3, 1)]);
        assert_eq!(vigil.free_from(), at(62));
    }

    #[test]
    fn only_the_last_holder_can_release() {
        let debt = |by| after(&[(1, renewed("a"), 1, 9), (2, released(by), 2, 9)]).debt(at(2));
        assert_eq!([debt("a"), debt("earlier")], [Duration::ZERO, seconds(9)]);
    }
}
