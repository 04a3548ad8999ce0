//! How often to send. A lease survives a stall of its own length less the interval, so a host that
//! has begun to stall buys slack with more heartbeats, and a calm one keeps its CPU.

use std::time::Duration;

use crate::{Cluster, Instant};

/// How long one late heartbeat keeps the pace up.
const HURRY: Duration = Duration::from_secs(60);
const BEATS_PER_LEASE: u32 = 16;
/// About five times what a heartbeat costs a watcher, and what each member in it adds.
const PER_HOST: Duration = Duration::from_micros(100);
const PER_MEMBER: Duration = Duration::from_micros(10);

#[derive(Clone, Debug, Default)]
pub(super) struct Pace {
    hurry_until: Instant,
    /// The intervals that precede and follow the latest heartbeat.
    intervals: [Duration; 2],
}

impl Pace {
    /// A heartbeat begins, so long after it was due. Returns when the next is due.
    pub fn beat(
        &mut self,
        cluster: &Cluster,
        now: Instant,
        late: Duration,
        members: usize,
    ) -> Instant {
        let timing = &cluster.timing;
        // No pace would have bridged a stall that is longer than the lease.
        if (timing.slack() / 4..timing.lease()).contains(&late) {
            self.hurry_until = now + HURRY;
        }
        let mut interval = timing.interval();
        // Under `sent`, `max_lost` heartbeats would cover a shorter burst of loss.
        if cluster.is_quorum() && members > 0 && now < self.hurry_until {
            // One cause can stall every host, and they must not swamp the watchers together.
            let share = (PER_HOST + PER_MEMBER * members as u32) * cluster.hosts.len() as u32;
            interval = interval.min(share.max(timing.lease() / BEATS_PER_LEASE));
        }
        self.intervals = [self.intervals[1], interval];
        now + interval
    }

    /// How late the latest heartbeat could have been.
    pub fn slack(&self, cluster: &Cluster) -> Duration {
        let timing = &cluster.timing;
        match self.intervals[0] {
            Duration::ZERO => timing.slack(),
            interval => timing.slack() + timing.interval() - interval,
        }
    }
}
