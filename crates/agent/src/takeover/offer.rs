//! What the running agent says of itself, and which differences from it are safe.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use safetimer_kernel::voter;
use safetimer_protocol::{Cluster, Key};
use serde::{Deserialize, Serialize};

const STOP_THE_CLUSTER: &str = "stop the agent on every host, give each the new file with a higher \
    `generation`, and start them again";
const ROTATE: &str = "the key cannot change in one step. Reload every host with the new key as \
    `second_key_file`, then every host with the two keys swapped, then every host without the old one";

#[derive(Serialize, Deserialize)]
pub struct Offer {
    digest: u64,
    generation: u32,
    port: u16,
    host: (String, IpAddr),
    watchers: Vec<(String, IpAddr)>,
    /// A tag under each accepted key, which does not give the key away. The first key seals.
    keys: Vec<u64>,
    state_dir: PathBuf,
    namespaces: Vec<Option<PathBuf>>,
    /// Of the voter's maps.
    layout: u32,
}

impl Offer {
    pub fn new(cluster: &Cluster, addresses: &[IpAddr], port: u16, state_dir: &Path) -> Self {
        let host = |index: usize| (cluster.hosts[index].to_string(), addresses[index]);
        let namespace = |kind| std::fs::read_link(format!("/proc/self/ns/{kind}")).ok();
        Self {
            digest: cluster.digest(),
            generation: cluster.generation,
            port,
            host: host(cluster.me.0),
            watchers: (0..cluster.watchers).map(host).collect(),
            keys: cluster
                .keys()
                .map(|key: &Key| key.tag(b"takeover"))
                .collect(),
            state_dir: std::path::absolute(state_dir).unwrap_or_default(),
            namespaces: ["net", "pid", "cgroup"].map(namespace).into(),
            layout: voter::LAYOUT,
        }
    }

    /// Whether an agent that is like `new` may take over from this one.
    pub fn admits(&self, new: &Self) -> Result<()> {
        let differences = [
            (
                self.watchers != new.watchers,
                "`watchers`, or a watcher's address,",
            ),
            (
                self.digest != new.digest,
                "`rule`, `timeout`, `drift`, `network_delay` or `max_lost`",
            ),
            (self.generation != new.generation, "`generation`"),
            (self.port != new.port, "`port`"),
        ];
        if let Some((_, what)) = differences.iter().find(|(differs, _)| *differs) {
            bail!("{what} cannot change in a running cluster: {STOP_THE_CLUSTER}");
        }
        let seals_for =
            |from: &Self, to: &Self| from.keys.first().is_some_and(|it| to.keys.contains(it));
        ensure!(seals_for(self, new) && seals_for(new, self), ROTATE);
        let differences = [
            (self.host != new.host, "this host's name or address"),
            (self.state_dir != new.state_dir, "the state directory"),
            (
                self.namespaces != new.namespaces,
                "the agent's network, PID or cgroup namespace",
            ),
            (
                self.layout != new.layout,
                "the layout of the watcher's slots",
            ),
        ];
        if let Some((_, what)) = differences.iter().find(|(differs, _)| *differs) {
            bail!(
                "{what} cannot change under running members: run `safetimer maintenance on`, stop the agent, and start it again"
            );
        }
        Ok(())
    }
}
