//! True time, which only the simulator can read, and each host's own clock.

use std::time::Duration;

use safetimer_weakened::Instant;

/// Nanoseconds of true time: since the start of the run, or as a span.
pub type Nanos = u64;

pub const MICROSECOND: Nanos = 1_000;
pub const MILLISECOND: Nanos = 1_000_000;
/// The rate of a perfect clock.
pub const TRUE_RATE: u64 = 1_000_000;

pub fn nanos(span: Duration) -> Nanos {
    span.as_nanos() as Nanos
}

/// Reads one at `boot`, so that zero stays before every reading.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pub boot: Nanos,
    pub rate: u64,
}

impl Clock {
    pub fn read(self, now: Nanos) -> Instant {
        Instant::from_nanos(1 + (now - self.boot) * self.rate / TRUE_RATE)
    }

    /// The first true time at which the clock reads `time` or more.
    pub fn reaches(self, time: Instant) -> Nanos {
        let ticks = time.as_nanos().saturating_sub(1).checked_mul(TRUE_RATE);
        ticks.map_or(Nanos::MAX, |ticks| self.boot + ticks.div_ceil(self.rate))
    }
}
