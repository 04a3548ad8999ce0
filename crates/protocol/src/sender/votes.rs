//! Proof under the `quorum` rule: what each watcher has granted.

use crate::{Cluster, HostIndex, Instant, MAX_WATCHERS, Safeguard};

/// For each watcher, `before` of the newest renewal for which it granted one slot to one id.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Votes {
    each: [Option<Instant>; MAX_WATCHERS],
    since: Option<Instant>,
}

impl Votes {
    /// Returns the new [`since`](Self::since), if this vote has moved it.
    pub fn add(
        &mut self,
        cluster: &Cluster,
        watcher: HostIndex,
        before: Instant,
    ) -> Option<Instant> {
        self.each[watcher.0] = self.each[watcher.0].max(Some(before));
        let mut sorted = self.each;
        sorted.sort_unstable();
        let needed = if cluster.keeps(Safeguard::MajorityAcknowledges) {
            cluster.majority()
        } else {
            1
        };
        let old = std::mem::replace(&mut self.since, sorted[MAX_WATCHERS - needed]);
        self.since.filter(|new| Some(*new) > old)
    }

    /// A majority has stamped the slot at this time or later, though maybe for different renewals.
    pub fn since(&self) -> Option<Instant> {
        self.since
    }
}
