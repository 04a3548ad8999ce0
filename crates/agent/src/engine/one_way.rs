//! Under `sent`, a heartbeat that leaves keeps its lease whether or not it arrives. So only the lack
//! of acknowledgements tells a host that its packets are lost.

use std::collections::BTreeMap;

use safetimer_kernel::clock;
use safetimer_protocol::{HostIndex, Instant, Kernel};

use super::views::View;
use crate::network::Network;

/// Since when each watcher has been heard without acknowledging anything.
#[derive(Default)]
pub struct OneWay(BTreeMap<HostIndex, Instant>);

impl OneWay {
    /// It takes two looks, since a watcher that comes back is heard before it has acknowledged.
    pub fn look(&mut self, view: &View<'_>, network: &Network) -> Option<String> {
        let (now, cluster) = (clock::now(), view.node.cluster());
        let lately = now.earlier_by(cluster.timing.timeout);
        // A heartbeat with no members gets no acknowledgement.
        let is_due = !cluster.is_quorum() && !view.locals.all().is_empty();
        let is_deaf = |it: &HostIndex| {
            is_due
                && view.locals.host_last_seen(*it) > lately
                && network.last_acknowledged(*it) < lately
        };
        let deaf = cluster.other_watchers().filter(is_deaf);
        self.0 = (deaf.map(|it| (it, self.0.get(&it).copied().unwrap_or(now)))).collect();
        let (host, _) = self.0.iter().find(|(_, since)| **since < lately)?;
        let (ours, theirs) = (view.host_name(cluster.me), view.host_name(*host));
        Some(format!(
            "{ours} hears {theirs}, but its own packets do not arrive there; check the firewalls and the network"
        ))
    }
}
