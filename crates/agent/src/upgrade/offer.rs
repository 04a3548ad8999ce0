//! What the running agent says of itself, and which differences from it are safe.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use safetimer_kernel::voter;
use safetimer_protocol::{Generation, HostIndex, Millis, Rule};
use serde::{Deserialize, Serialize};

use crate::hosts::Remembered;
use crate::setup::Setup;

const STOP_THE_CLUSTER: &str = "stop the agent on every host, give each the new file with a higher \
    `generation`, and start them again";
const RESTART: &str = "run `safetimer maintenance on`, stop the agent, and start it again";
const ROTATE: &str = "the key cannot change in one step. Reload every host with the new key as \
    `second_key_file`, then every host with the two keys swapped, then every host without the old one";

#[derive(Serialize, Deserialize)]
pub struct Offer {
    file: Generation,
    pub remembered: Remembered,
    /// Whether it has no true majority.
    pub stranded: bool,
    /// The hosts that have a live member.
    #[serde(default)]
    pub busy: BTreeSet<String>,
    /// Those in its file.
    #[serde(skip)]
    listed: BTreeSet<String>,
    port: u16,
    /// The address by which its gates know it.
    pub home: IpAddr,
    /// Those of the sockets that come with the offer.
    pub addresses: Vec<IpAddr>,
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
        let (cluster, state_dir) = (&setup.cluster, &setup.state_dir);
        let namespace = |kind: &str| {
            Some((
                kind.into(),
                std::fs::read_link(format!("/proc/self/ns/{kind}")).ok()?,
            ))
        };
        Self {
            file: cluster.file().clone(),
            remembered: setup.remembered(),
            stranded: false,
            busy: BTreeSet::new(),
            listed: ((0..cluster.hosts.len()).map(HostIndex))
                .filter(|it| cluster.is_listed(*it))
                .map(|it| cluster.name(it).to_string())
                .collect(),
            port: setup.port,
            home: setup.own_address(),
            addresses: setup.own_addresses().into(),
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
        let (ours, theirs) = (&self.file, &new.file);
        let is_sent = ours.timing.rule == Rule::Sent;
        let differences = [
            (ours.timing.rule != theirs.timing.rule, "`rule`"),
            (self.port != new.port, "`port`"),
            (
                is_sent && ours.watchers != theirs.watchers,
                "under `sent`, `watchers` or a watcher's address",
            ),
            (
                is_sent && ours.timing != theirs.timing,
                "under `sent`, `timeout`, `drift`, `network_delay` or `max_lost`",
            ),
            (
                is_sent && ours.number != theirs.number,
                "under `sent`, `generation`",
            ),
        ];
        if let Some((_, what)) = differences.iter().find(|(differs, _)| *differs) {
            bail!("{what} cannot change in a running cluster: {STOP_THE_CLUSTER}");
        }
        if !is_sent && ours.id() != theirs.id() {
            self.can_change_to(theirs)?;
        }
        let seals_for =
            |from: &Self, to: &Self| from.keys.first().is_some_and(|it| to.keys.contains(it));
        ensure!(seals_for(self, new) && seals_for(new, self), ROTATE);
        let differences = [
            (
                self.remembered.host != new.remembered.host,
                "this host's name",
            ),
            (is_sent && self.home != new.home, "this host's address"),
            (
                self.home.is_ipv4() != new.home.is_ipv4(),
                "the version of IP",
            ),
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
        if let Some(host) = self.busy.difference(&new.listed).next() {
            bail!(
                "the file's [hosts] lacks {host}, whose members still run and would be muted. Run \
                 `safetimer maintenance on` there, stop its members, and reload again"
            );
        }
        Ok(())
    }

    /// A file that fails this could do no harm, but would not have the effect that was meant.
    fn can_change_to(&self, file: &Generation) -> Result<()> {
        let Remembered {
            position,
            generations,
            ..
        } = &self.remembered;
        let id = position.next.filter(|_| position.closed).or(position.base);
        let Some(base) = generations.iter().find(|it| Some(it.id()) == id) else {
            return Ok(());
        };
        let number = base.number;
        let state = match position.closed {
            true => "is taking effect, and cannot be called off",
            false => "is in force",
        };
        ensure!(
            file.number > number || file.id() == base.id(),
            "generation {number} {state}, and the file has other settings or watchers under \
             `generation = {}`; raise that above {number}",
            file.number
        );
        let (old, new) = (base.timing, file.timing);
        ensure!(
            new.timeout >= old.timeout || new.drift != old.drift || new.drift <= new.timeout / 2,
            "`timeout` is shorter, but `drift` is still {}, which leaves heartbeats almost no time; \
             make it a fifth of the timeout, {}",
            Millis(new.drift),
            Millis(new.timeout / 5)
        );
        ensure!(
            base.can_change_live(file) || self.stranded,
            "only {} of the file's {} watchers are watchers now, at an address that it gives them. \
             Members would be muted unless that is a majority, so change fewer in each generation",
            base.kept_in(file).count(),
            file.watchers.len()
        );
        Ok(())
    }
}
