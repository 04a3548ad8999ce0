//! Keeps a host counted as cut off until its link has been sound for a while. On one that loses many
//! packets, a member would otherwise preempt and give way by turns.

use std::time::Duration;

use safetimer_protocol::Instant;

const FIRST: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_secs(60);
/// After so long without a relapse, the count starts afresh.
const FORGIVEN: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Default)]
pub struct Probation {
    length: Duration,
    troubled: Instant,
    /// Since when it has fared better than the holder.
    ahead_since: Option<Instant>,
    pub is_cut_off: bool,
}

impl Probation {
    /// A holder that is worse off must have somebody to give way to.
    pub fn compare_with_holder(&mut self, now: Instant, is_ahead: bool) {
        self.ahead_since = is_ahead.then(|| self.ahead_since.unwrap_or(now));
    }

    /// Returns whether that changes [`is_cut_off`](Self::is_cut_off).
    pub fn note(&mut self, now: Instant, is_beaten: bool, is_troubled: bool) -> bool {
        let was_cut_off = self.is_cut_off;
        if is_beaten && !was_cut_off {
            let is_relapse = now < self.troubled + FORGIVEN;
            self.length = (self.length * 2 * u32::from(is_relapse)).clamp(FIRST, LONGEST);
        }
        if is_beaten || (was_cut_off && is_troubled) {
            self.troubled = now;
        }
        let is_needed = self.ahead_since.is_some_and(|it| now >= it + FIRST);
        self.is_cut_off =
            is_beaten || (was_cut_off && !is_needed && now < self.troubled + self.length);
        self.is_cut_off != was_cut_off
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_ends_early_for_a_host_that_stays_ahead_of_the_holder() {
        let mut probation = Probation::default();
        probation.note(Instant::ZERO, true, true);
        let changes = [true, false, true, true]
            .into_iter()
            .zip(1..)
            .map(|(is_ahead, second)| {
                probation.compare_with_holder(Instant::ZERO + FIRST * second, is_ahead);
                probation.note(Instant::ZERO + FIRST * second, false, true)
            });
        assert!(changes.eq([false, false, false, true]));
    }

    #[test]
    fn trouble_prolongs_it_and_each_relapse_doubles_it() {
        let (mut probation, mut now) = (Probation::default(), Instant::ZERO);
        let mut seconds_after = |pause, troubled| {
            now = now + FIRST * pause;
            assert!(!probation.note(now, false, true) && probation.note(now, true, true));
            (1..).find(|second| {
                now = now + FIRST;
                probation.note(now, false, *second <= troubled)
            })
        };
        let lengths = [(0, 0), (5, 0), (5, 10), (700, 0)]
            .map(|(pause, troubled)| seconds_after(pause, troubled));
        assert_eq!(lengths, [1, 2, 14, 1].map(Some));
    }
}
