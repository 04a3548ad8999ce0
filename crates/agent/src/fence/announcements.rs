//! When to announce each address. Switches limit ARP, so only the first announcement is unpaced.

use std::cmp::Reverse;
use std::time::Duration;

use safetimer_protocol::Instant;

/// The pauses between one address's announcements, in milliseconds. The last repeats.
const PAUSES: [u64; 5] = [20, 80, 400, 500, 2000];
/// A link's repeats are this far apart, after a burst. The usual limits are 15 a second or more.
const GAP: Duration = Duration::from_millis(100);
const BURST: u32 = 8;

/// That of one address.
#[derive(Clone, Copy, Default)]
pub struct Schedule {
    due: Instant,
    sent: usize,
}

impl Schedule {
    pub fn is_first(&self) -> bool {
        self.sent == 0
    }

    /// The least goes first. A switch drops the end of a burst, so the first repeats begin there.
    pub fn rank(&self) -> impl Ord + use<> {
        (
            self.sent,
            (self.sent == 1).then_some(Reverse(self.due)),
            self.due,
        )
    }

    pub fn due(&self, budget: Budget) -> Instant {
        match self.is_first() {
            true => self.due,
            false => self.due.max(budget.spent_until.earlier_by(GAP * BURST)),
        }
    }

    pub fn note_sent(&mut self, now: Instant, budget: &mut Budget) {
        self.due = now + Duration::from_millis(PAUSES[self.sent.min(PAUSES.len() - 1)]);
        self.sent = (self.sent + 1).min(PAUSES.len());
        budget.spent_until = (budget.spent_until.max(now) + GAP).min(now + GAP * (BURST + 1));
    }
}

/// That of one link.
#[derive(Clone, Copy, Default)]
pub struct Budget {
    spent_until: Instant,
}
