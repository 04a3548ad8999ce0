//! The ICMP errors that one side's packets drew.

use super::Time;
use super::segment::Notice;
use super::stream::SHORTEST_TIMEOUT;

/// The latest run of errors that say the same.
pub struct Notices {
    pub latest: Notice,
    pub first: Time,
    /// A burst of packets draws a burst of errors, which counts once.
    pub rounds: u64,
}

impl Notices {
    pub fn new(notice: &Notice) -> Self {
        Self {
            latest: *notice,
            first: notice.time,
            rounds: 1,
        }
    }

    pub fn add(&mut self, notice: &Notice) {
        if notice.problem != self.latest.problem {
            *self = Self::new(notice);
        } else if notice.time - self.latest.time >= SHORTEST_TIMEOUT {
            (self.latest, self.rounds) = (*notice, self.rounds + 1);
        }
    }
}
