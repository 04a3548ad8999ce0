//! Which of each host's addresses this one hears from.

use std::collections::BTreeSet;

use safetimer_client as client;
use safetimer_kernel::clock;
use safetimer_protocol::{Cluster, HostIndex, Instant};

use crate::network::Network;

/// The agent has counted since it `started`.
pub fn describe(
    network: &Network,
    cluster: &Cluster,
    started: Instant,
    host: HostIndex,
) -> Vec<client::HostPath> {
    let since = clock::now().earlier_by(cluster.timing.timeout);
    // Heartbeats and their answers pass only between a watcher and another host.
    let talks = host != cluster.me && (cluster.is_watcher(host) || cluster.is_watcher(cluster.me));
    let voter = network.programs.voter().filter(|_| talks);
    let path = |address: &std::net::IpAddr| client::HostPath {
        address: address.to_string(),
        up: voter.and_then(|voter| {
            let is_heard = voter.heard_from(*address).is_some_and(|at| at >= since);
            (is_heard || started < since).then_some(is_heard)
        }),
    };
    network.setup.listed[host.0].iter().map(path).collect()
}

/// Of the hosts that are heard on another path. One that is silent on all shows as such.
pub fn warnings(hosts: &[client::Host]) -> Vec<String> {
    let has = |host: &&client::Host, up| host.paths.iter().any(|it| it.up == Some(up));
    let halved = Vec::from_iter(hosts.iter().filter(|it| has(it, true) && has(it, false)));
    let down = halved.iter().take(8).flat_map(|host| {
        let paths = host.paths.iter().filter(|it| it.up == Some(false));
        paths.map(|it| format!("{} at {}", host.host, it.address))
    });
    let down = Vec::from_iter(BTreeSet::from_iter(down)).join(", ");
    let more = if halved.len() > 8 { " and others" } else { "" };
    let message = format!(
        "a path is down: nothing comes from {down}{more}. Another path still works, so repair this \
         one before that fails too"
    );
    Vec::from_iter((!halved.is_empty()).then_some(message))
}
