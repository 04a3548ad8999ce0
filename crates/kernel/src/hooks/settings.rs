//! What the programs of either rule are told of the cluster when they are loaded.

use std::net::IpAddr;

use anyhow::Result;
use libbpf_rs::MapCore;
use safetimer_protocol::{Cluster, MAX_WATCHERS};

use crate::address::{octets, to_kernel};
use crate::bpf;
use crate::routing::namespace_cookie;
use crate::skeleton::hooks::types;

pub struct Settings<'a> {
    pub cluster: &'a Cluster,
    /// In the order of the cluster's hosts, and all of one family. Under `sent` each has one.
    pub addresses: &'a [Vec<IpAddr>],
    pub port: u16,
    pub session: u64,
}

impl Settings<'_> {
    pub(crate) fn for_kernel(&self, veth: bool) -> Result<types::settings> {
        let cluster = self.cluster;
        let address = self.addresses[cluster.me.0][0];
        let second_key = cluster.second_key.as_ref();
        let mut watchers = [0; MAX_WATCHERS];
        for watcher in cluster.all_watchers() {
            watchers[watcher.0] = cluster.name(watcher).fingerprint();
        }
        Ok(types::settings {
            watchers,
            timeout: cluster.timing.timeout.as_nanos() as u64,
            netns: namespace_cookie()?,
            keys: [&cluster.key, second_key.unwrap_or(&cluster.key)]
                .map(|key| zerocopy::transmute!(key.0)),
            second_key: second_key.is_some().into(),
            digest: cluster.digest(),
            session: self.session,
            half_interval: cluster.timing.interval().as_nanos() as u64 / 2,
            address: to_kernel(address),
            generation: cluster.generation,
            port: self.port,
            ipv6: address.is_ipv6().into(),
            veth: veth.into(),
            ..Default::default()
        })
    }

    pub(crate) fn fill_peers(&self, peers: &impl MapCore) -> Result<()> {
        for (index, (name, addresses)) in self.cluster.hosts.iter().zip(self.addresses).enumerate()
        {
            for address in addresses {
                bpf::write(
                    peers,
                    octets(*address),
                    [name.fingerprint(), index as u64, 0],
                )?;
            }
        }
        Ok(())
    }
}
