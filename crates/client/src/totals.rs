//! What an agent has counted since it started.

use serde::{Deserialize, Serialize};

use crate::events::Verdict;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    /// Dropped by the gates of this host's members, including those that have ended.
    pub muted_packets: u64,
    pub verdicts: Vec<VerdictCount>,
    /// The commands of this host's members that ended by a signal or with a code other than 0, unasked.
    pub crashes: u64,
    /// How late the heartbeat thread woke, for each of its timers.
    pub waking_s: Histogram,
    /// The time inside the kernel's network stack, for each heartbeat.
    pub sending_s: Histogram,
    /// The rest of the delay, for each extension of a lease.
    pub proving_s: Histogram,
    /// The share of the slack that the whole delay took, for each extension of a lease.
    pub slack_used: Histogram,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VerdictCount {
    pub verdict: Verdict,
    pub cause: String,
    pub count: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Histogram {
    /// Each bound, rising, and how many values were no greater.
    pub buckets: Vec<(f64, u64)>,
    pub count: u64,
    pub sum: f64,
}
