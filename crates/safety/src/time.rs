//! Points in time, as the kernel's gate reads them.

use std::fmt;
use std::ops::Add;
use std::time::Duration;

/// A reading of this host's `CLOCK_BOOTTIME`. Readings of different hosts are never compared.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    serde::Serialize,
    serde::Deserialize,
)]
pub struct Instant(u64);

impl Instant {
    /// Before every reading.
    pub const ZERO: Self = Self(0);
    /// After every reading.
    pub const NEVER: Self = Self(u64::MAX);

    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    pub const fn as_nanos(self) -> u64 {
        self.0
    }

    /// Zero when `earlier` is later: the kernel's fast clock can step back slightly.
    pub const fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }

    pub fn earlier_by(self, span: Duration) -> Self {
        Self(self.0.saturating_sub((Self::ZERO + span).0))
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        let nanos = u64::try_from(span.as_nanos()).unwrap_or(u64::MAX);
        Self(self.0.saturating_add(nanos))
    }
}

/// Shows a span in milliseconds, with a decimal where it is short.
pub struct Millis(pub Duration);

impl fmt::Display for Millis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let millis = self.0.as_secs_f64() * 1e3;
        let decimals = usize::from(millis < 10.0);
        write!(f, "{millis:.decimals$} ms")
    }
}

/// A member's own clock, which stands still while the member is muted. Its checks, its watchdog and
/// its application's deadlines count on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OwnClock {
    /// How far it is behind the host's.
    pub muted: Duration,
    /// When it last began to run again, on the host's clock.
    pub resumed: Instant,
    /// It stops at this reading unless the lease is extended. Zero before the gate has opened.
    pub stops_at: Instant,
}

impl OwnClock {
    /// Its reading at this time of the host's, or when it last resumed, if that was later.
    pub fn at(self, time: Instant) -> Instant {
        match self.stops_at {
            Instant::ZERO => time,
            stop => stop.min(time.max(self.resumed).earlier_by(self.muted)),
        }
    }
}
