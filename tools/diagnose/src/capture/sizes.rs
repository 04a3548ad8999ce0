//! Which sizes of segment get through, from which an MTU black hole is told.

use super::Time;

/// Every IPv4 path carries a segment of this size.
pub const ALWAYS_FITS: u32 = 536;

/// A stall that ended when the sender cut a segment down.
#[derive(Clone, Copy)]
pub struct Fallback {
    pub since: Time,
    pub until: Time,
    pub lost: u32,
    pub fitted: u32,
}

#[derive(Default)]
pub struct Sizes {
    /// About the largest that was acknowledged.
    pub delivered: u32,
    /// The size of the latest timeout retransmission.
    resent: u32,
    /// The size at which the oldest byte was resent twice in a row, or zero.
    pub failing: u32,
    /// How often it has been resent smaller than that.
    smaller: u32,
    pub fallback: Option<Box<Fallback>>,
}

impl Sizes {
    pub fn resend(&mut self, len: u32) {
        if std::mem::replace(&mut self.resent, len) == len && len > ALWAYS_FITS {
            (self.failing, self.smaller) = (len, 0);
        } else if len < self.failing {
            self.smaller += 1;
        }
    }

    /// Whether only small segments are known to arrive. `sacked` is the longest run of bytes that
    /// arrived behind the failing one.
    pub fn passes_only_small(&self, sacked: u64) -> bool {
        match sacked {
            0 => self.delivered < self.failing,
            _ => sacked < self.failing.into(),
        }
    }

    /// The oldest byte was acknowledged, with `len` bytes in all. It had been waited for `since`
    /// one time, and was last resent at `until`.
    pub fn acknowledge(&mut self, len: u32, sacked: u64, (since, until): (Time, Time)) {
        // A sender that probes the MTU shrinks its segments in any outage, and then loses those too.
        if (1..=2).contains(&self.smaller) && self.passes_only_small(sacked) {
            let (lost, fitted) = (self.failing, self.resent);
            self.fallback.get_or_insert(Box::new(Fallback {
                since,
                until,
                lost,
                fitted,
            }));
        }
        self.delivered = self.delivered.max(len);
        (self.resent, self.failing, self.smaller) = (0, 0, 0);
    }
}
