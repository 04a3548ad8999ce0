//! Where a lease's slack goes. The heartbeat thread writes these, and `status` reads them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use safetimer_client::Histogram;

/// How late one heartbeat's proof was, by layer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Delay {
    /// The thread woke late.
    pub waking: Duration,
    /// It was inside the kernel's network stack.
    pub sending: Duration,
    /// The rest: queues and the NIC, and under `quorum` the network and the watchers.
    pub proving: Duration,
}

impl Delay {
    pub fn total(self) -> Duration {
        self.waking + self.sending + self.proving
    }

    /// Puts down to the proof what the thread's own delays leave of `total` unexplained.
    pub fn explaining(self, total: Duration) -> Self {
        let waking = self.waking.min(total);
        let sending = self.sending.min(total - waking);
        Self {
            waking,
            sending,
            proving: total - waking - sending,
        }
    }
}

impl From<Delay> for safetimer_client::Delay {
    fn from(delay: Delay) -> Self {
        Self {
            waking_ms: millis(delay.waking),
            sending_ms: millis(delay.sending),
            proving_ms: millis(delay.proving),
        }
    }
}

pub fn millis(span: Duration) -> f64 {
    span.as_micros() as f64 / 1e3
}

/// The worst delay so far. A reader may see parts of two, which is close enough for advice.
pub struct Delays([AtomicU64; 3]);

impl Delays {
    pub const fn new() -> Self {
        Self([const { AtomicU64::new(0) }; 3])
    }

    pub fn note(&self, delay: Delay) {
        if delay.total() > self.worst().total() {
            self.set(delay);
        }
    }

    pub fn set(&self, delay: Delay) {
        let parts = [delay.waking, delay.sending, delay.proving];
        for (cell, part) in self.0.iter().zip(parts) {
            cell.store(part.as_nanos() as u64, Relaxed);
        }
    }

    pub fn worst(&self) -> Delay {
        let [waking, sending, proving] =
            (self.0.each_ref()).map(|cell| Duration::from_nanos(cell.load(Relaxed)));
        Delay {
            waking,
            sending,
            proving,
        }
    }
}

/// Every delay since the agent started.
pub static SPREADS: Spreads = Spreads {
    worst: Delays::new(),
    waking: Spread::new(MICROS),
    sending: Spread::new(MICROS),
    proving: Spread::new(MICROS),
    slack_used: Spread::new([50_000, 100_000, 250_000, 500_000, 750_000, 900_000]),
};

const MICROS: [u64; 13] = [
    100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000,
];
const MILLION: f64 = 1e6;

pub struct Spreads {
    pub worst: Delays,
    pub waking: Spread<13>,
    pub sending: Spread<13>,
    pub proving: Spread<13>,
    pub slack_used: Spread<6>,
}

impl Spreads {
    pub fn note_proof(&self, delay: Delay, slack: Duration) {
        self.worst.note(delay);
        self.proving.note(delay.proving);
        let share = delay.total().div_duration_f64(slack);
        self.slack_used.add((share * MILLION) as u64);
    }
}

/// A histogram of millionths, which is written without a lock or an allocation.
pub struct Spread<const N: usize> {
    bounds: [u64; N],
    within: [AtomicU64; N],
    beyond: AtomicU64,
    sum: AtomicU64,
}

impl<const N: usize> Spread<N> {
    const fn new(bounds: [u64; N]) -> Self {
        Self {
            bounds,
            within: [const { AtomicU64::new(0) }; N],
            beyond: AtomicU64::new(0),
            sum: AtomicU64::new(0),
        }
    }

    pub fn note(&self, span: Duration) {
        self.add(span.as_micros() as u64);
    }

    fn add(&self, value: u64) {
        let place = self.bounds.partition_point(|bound| *bound < value);
        (self.within.get(place).unwrap_or(&self.beyond)).fetch_add(1, Relaxed);
        self.sum.fetch_add(value, Relaxed);
    }

    pub fn read(&self) -> Histogram {
        let (mut buckets, mut count) = (Vec::new(), 0);
        for (bound, within) in self.bounds.iter().zip(&self.within) {
            count += within.load(Relaxed);
            buckets.push((*bound as f64 / MILLION, count));
        }
        Histogram {
            buckets,
            count: count + self.beyond.load(Relaxed),
            sum: self.sum.load(Relaxed) as f64 / MILLION,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_holds_its_bound_and_all_below() {
        let spread = Spread::new([1_000, 2_000]);
        for millis in [0, 1, 2, 3] {
            spread.note(Duration::from_millis(millis));
        }
        let expected = Histogram {
            buckets: vec![(0.001, 2), (0.002, 3)],
            count: 4,
            sum: 0.006,
        };
        assert_eq!(spread.read(), expected);
    }
}
