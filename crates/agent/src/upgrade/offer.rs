//! What the running agent says of itself, and which differences from it are safe.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use safetimer_kernel::voter;
use safetimer_protocol::Name;
use serde::{Deserialize, Serialize};

use crate::setup::Setup;

const STOP_THE_CLUSTER: &str = "stop the agent on every host, give each the new file with a higher \
    `generation`, and start them again";
const RESTART: &str = "run `safetimer maintenance on`, stop the agent, and start it again";
const ROTATE: &str = "the key cannot change in one step. Reload every host with the new key as \
    `second_key_file`, then every host with the two keys swapped, then every host without the old one";

#[derive(Serialize, Deserialize)]
pub struct Offer {
    digest: u64,
    generation: u32,
    port: u16,
    host: (Name, IpAddr),
    watchers: Vec<(Name, IpAddr)>,
    /// A tag under each accepted key, which does not give the key away. The first key seals.
    keys: Vec<u64>,
    state_dir: PathBuf,
    /// Its device and inode, since a path may mean another directory to the new agent.
    state_id: Option<(u64, u64)>,
    namespaces: BTreeMap<String, PathBuf>,
    /// Of the voter's maps.
    layout: u32,
    /// Under `sent`: what the agent remembers of the way to each watcher, which ARP may no longer say.
    pub next_hops: Vec<(bool, Option<[u8; 6]>)>,
}

impl Offer {
    pub fn new(setup: &Setup) -> Self {
        let (cluster, hosts, state_dir) = (&setup.cluster, setup.hosts(), &setup.state_dir);
        let namespace = |kind: &str| {
            Some((
                kind.into(),
                std::fs::read_link(format!("/proc/self/ns/{kind}")).ok()?,
            ))
        };
        Self {
            digest: cluster.digest(),
            generation: cluster.generation,
            port: setup.port,
            host: hosts[cluster.me.0],
            watchers: hosts[..cluster.watchers].into(),
            keys: cluster.keys().map(|key| key.tag(b"takeover")).collect(),
            state_dir: std::path::absolute(state_dir).unwrap_or_default(),
            namespaces: ["net", "pid", "cgroup"]
                .into_iter()
                .filter_map(namespace)
                .collect(),
            state_id: state_dir.metadata().ok().map(|it| (it.dev(), it.ino())),
            next_hops: Vec::new(),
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
            (
                (&self.state_dir, self.state_id) != (&new.state_dir, new.state_id),
                "the state directory",
            ),
            (
                (self.namespaces.iter())
                    .any(|(kind, ours)| new.namespaces.get(kind).is_some_and(|it| it != ours)),
                "the agent's network, PID or cgroup namespace",
            ),
            (
                self.layout != new.layout,
                "the layout of the watcher's slots",
            ),
        ];
        if let Some((_, what)) = differences.iter().find(|(differs, _)| *differs) {
            bail!("{what} cannot change under running members: {RESTART}");
        }
        Ok(())
    }
}
