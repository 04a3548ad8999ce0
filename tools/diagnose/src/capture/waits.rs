//! The ways in which a stream waits.

use super::Time;

const MAX_EPISODES: usize = 32;

/// Stretches of time without progress.
#[derive(Default)]
pub struct Episodes {
    /// The first of those that are long enough to be stalls.
    pub stalls: Vec<(Time, Time)>,
    pub count: u64,
    pub total: Time,
    pub shortest: Time,
    pub longest: Time,
    /// Of all, however short.
    pub waits: u64,
    pub waited: Time,
}

impl Episodes {
    pub fn add(&mut self, from: Time, to: Time, is_stall: bool) {
        let length = to - from;
        self.waits += 1;
        self.waited = self.waited.saturating_add(length);
        if is_stall {
            self.shortest = if self.count == 0 {
                length
            } else {
                self.shortest.min(length)
            };
            self.longest = self.longest.max(length);
            self.total = self.total.saturating_add(length);
            self.count += 1;
            if self.stalls.len() < MAX_EPISODES {
                self.stalls.push((from, to));
            }
        }
    }
}

/// The present wait for the oldest byte that is not acknowledged.
#[derive(Clone, Copy, Default)]
pub struct Wait {
    pub since: Time,
    pub byte: i64,
    pub resends: u64,
    pub first_resend: Time,
    pub last_resend: Time,
    pub resent_len: u32,
    /// The resends are of data that the capture shows to have been acknowledged.
    pub needless: bool,
}

/// A run of keep-alives or window probes, which look the same.
#[derive(Clone, Copy, Default)]
pub struct Probes {
    pub count: u64,
    pub unanswered: u64,
    pub first: Time,
    pub last: Time,
    pub gap: Time,
    /// How many gaps in a row were about twice the one before, as only a window probe's are.
    pub doublings: u64,
}
