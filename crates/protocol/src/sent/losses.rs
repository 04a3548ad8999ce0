//! The ways in which a heartbeat may have gone unstamped. Each counts as a heartbeat.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{Cluster, HostIndex, Instant, Kernel, Loss, LossCause, Rejection};

#[derive(Clone, Debug)]
pub(super) struct Losses {
    /// The last that the agent, rather than the kernel, noticed.
    noticed: Loss,
    /// Hosts that run with a longer timeout, and when their silence starts to mean something.
    mismatched: BTreeMap<HostIndex, Instant>,
    /// The longer timeouts of those that have not been heard with ours since.
    longer_timeouts: BTreeMap<HostIndex, Duration>,
}

impl Losses {
    pub fn new(now: Instant) -> Self {
        Self {
            noticed: Loss {
                at: now,
                cause: LossCause::Start,
            },
            mismatched: BTreeMap::new(),
            longer_timeouts: BTreeMap::new(),
        }
    }

    pub fn note(&mut self, at: Instant, cause: Option<LossCause>) {
        self.noticed = self.noticed.later(cause.map(|cause| Loss { at, cause }));
    }

    /// Such a host sends rarely, and its gates stay open across the gaps.
    pub fn note_longer_timeout(&mut self, now: Instant, host: HostIndex, timeout: Duration) {
        let until = self.mismatched.entry(host).or_default();
        *until = (now + timeout).max(*until);
        let longest = self.longer_timeouts.entry(host).or_default();
        *longest = timeout.max(*longest);
    }

    pub fn note_same_timeout(&mut self, host: HostIndex) {
        self.longer_timeouts.remove(&host);
    }

    /// The last possible loss of a heartbeat from `host`, or from any host.
    pub fn last(&self, kernel: &impl Kernel, host: Option<HostIndex>) -> Loss {
        let cause = LossCause::Rejected(Rejection::Mismatch);
        let mismatched = greatest(&self.mismatched, host).map(|at| Loss { at, cause });
        let loss = self.noticed.later(kernel.last_loss());
        loss.later(kernel.last_rejected(host)).later(mismatched)
    }

    /// The silence that outlasts a lease of `host`, or of any host. A longer timeout has to count
    /// after every loss, since the loss may have hidden the packets that would have shown it.
    pub fn timeout_of(&self, cluster: &Cluster, host: Option<HostIndex>) -> Duration {
        let longest = greatest(&self.longer_timeouts, host).unwrap_or_default();
        longest.max(cluster.timing.timeout)
    }

    pub fn host_silent_from(&self, kernel: &impl Kernel, host: HostIndex) -> Instant {
        (kernel.host_last_seen(host)).max(self.last(kernel, Some(host)).at)
    }

    /// From then on, no incarnation can be running whose every heartbeat was lost here.
    pub fn clean_from(&self, cluster: &Cluster, kernel: &impl Kernel) -> Instant {
        self.last(kernel, None).at + self.timeout_of(cluster, None)
    }

    /// When a round has to start to prove that no stray is left. Who sent the packets that were
    /// rejected meanwhile does not matter, since a stray's would have moved `until`.
    pub fn strays_due(&self, cluster: &Cluster, kernel: &impl Kernel, until: Instant) -> Instant {
        until.max(self.last(kernel, Some(cluster.me)).at + self.timeout_of(cluster, None))
    }
}

/// The value of `host`, or the greatest of any host.
fn greatest<T: Ord + Copy>(values: &BTreeMap<HostIndex, T>, host: Option<HostIndex>) -> Option<T> {
    (host.map_or_else(|| values.values().max(), |host| values.get(&host))).copied()
}
