//! Keeps the voter on whichever link has this host's address. The slots belong to no link, so a gap
//! here is only packet loss.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use safetimer_kernel::changes::Changes;
use safetimer_kernel::fence::addresses;
use safetimer_kernel::voter::{Attached, Voter};
use safetimer_kernel::{clock, routing};
use safetimer_protocol::wire::{Builder, Entry, Header, Kind, Op};
use safetimer_protocol::{HostIndex, Instant};

use crate::inbox::Inbox;
use crate::network::Network;
use crate::quiesce::Activity;

/// Some changes, such as a switch port that starts to forward, are never announced.
const REFRESH: Duration = Duration::from_secs(1);
/// Lets a burst of changes, as when containers start, cost one look.
const SETTLE: Duration = Duration::from_millis(10);

/// Keeps a large cluster whose watchers are down from flooding its network with broadcasts.
const PER_HOST: Duration = Duration::from_millis(1);

const RETIRED_PER_PACKET: usize = 24;

pub struct Link {
    network: Arc<Network>,
    engine: Inbox,
    voter: Arc<Voter>,
    changes: Changes,
    link: Option<routing::Link>,
    attached: Option<Attached>,
}

impl Link {
    pub fn new(network: Arc<Network>, voter: Arc<Voter>, engine: Inbox) -> Result<Self> {
        let changes = Changes::subscribe().context("cannot follow this host's interfaces")?;
        Ok(Self {
            network,
            engine,
            voter,
            changes,
            link: None,
            attached: None,
        })
    }

    /// Puts a dormant voter ahead of the running agent's, where the kernel allows two.
    pub fn attach_beside(&mut self) {
        let link = self.find().filter(|link| link.mac.is_some());
        self.attached = link
            .as_ref()
            .and_then(|link| self.voter.attach_beside(link.index));
        self.link = link.filter(|_| self.attached.is_some());
    }

    /// Returns whether it was attached beside another agent's voter.
    pub fn attach(&mut self) -> bool {
        let beside = self.attached.is_some();
        if !beside {
            self.refresh();
        }
        beside
    }

    fn find(&self) -> Option<routing::Link> {
        let address = self.network.setup.own_address();
        let found = safetimer_kernel::topology::device_of(address).ok()?;
        Some(routing::Link {
            dropped: 0,
            ..found
        })
    }

    pub fn run(mut self, activity: &Arc<Activity>) {
        let life = Voter::slot_life(self.network.setup.cluster.timing.timeout);
        let mut swept = clock::now();
        loop {
            self.wait(clock::now() + REFRESH);
            let busy = activity.begin();
            self.changes.acknowledge();
            if self.refresh() {
                self.greet();
            }
            if clock::now() >= swept + life {
                swept = clock::now();
                self.sweep();
            }
            drop(busy);
            std::thread::sleep(SETTLE);
        }
    }

    /// Ends early if an interface changes. While no majority answers, it keeps ARP and neighbour
    /// discovery asking, or members would stay muted for up to a second after the network heals.
    fn wait(&self, until: Instant) {
        let setup = &self.network.setup;
        let (cluster, mut next_hops) = (&setup.cluster, None);
        let gap = (cluster.timing.interval() / 2).max(PER_HOST * cluster.hosts.len() as u32);
        while self.network.contact().until < clock::now() && clock::now() < until {
            let next_hops: &Vec<_> = next_hops.get_or_insert_with(|| {
                let watchers = cluster.other_watchers().map(|it| setup.addresses[it.0]);
                let gateway = |to| routing::route(to, 0)?.gateway;
                watchers.map(|it| gateway(it).unwrap_or(it)).collect()
            });
            let _asked_again_soon = addresses::forget_unresolved(|it| next_hops.contains(&it));
            if clock::wait([self.changes.as_fd()], clock::now() + gap.max(SETTLE))[0] {
                return;
            }
        }
        clock::wait([self.changes.as_fd()], until);
    }

    /// Returns whether the link has changed.
    fn refresh(&mut self) -> bool {
        let address = self.network.setup.own_address();
        let found = self.find();
        let failed = self.attached.is_none() && found.as_ref().is_some_and(|it| it.mac.is_some());
        let changed = found != self.link;
        if !changed && !failed {
            return false;
        }
        let moved =
            |link: &routing::Link| (self.link.as_ref()).is_none_or(|old| old.name != link.name);
        // A link that was re-created may have its old index, so any change attaches afresh.
        self.attached = None;
        match &found {
            None => log::warn!("no interface has {address}; this host's members will be muted"),
            Some(link) => {
                if moved(link) {
                    log::info!("listening on {}", link.name);
                }
                let attached = link.mac.context("it is not Ethernet");
                match attached.and_then(|_| self.voter.attach(link.index)) {
                    Ok(attached) => self.attached = Some(attached),
                    Err(error) => self.engine.warn(format!(
                        "the kernel cannot answer on {} ({error:#}), so this host votes only \
                         while its agent runs",
                        link.name
                    )),
                }
            }
        }
        self.link = found;
        changed
    }

    /// The kernel has forgotten its neighbours, so each packet starts ARP or neighbour discovery,
    /// from which the other host learns our MAC address.
    fn greet(&self) {
        let cluster = &self.network.setup.cluster;
        let (header, mut builder) = (
            Header::template(cluster, self.network.setup.session),
            Builder::default(),
        );
        let empty = builder.finish(&header, &cluster.key);
        if cluster.is_watcher(cluster.me) {
            let hosts = (0..cluster.hosts.len()).map(HostIndex);
            hosts.for_each(|host| self.network.send(host, empty));
        }
    }

    /// Frees the slots of names that nobody uses any more. The kernel decides which those are.
    fn sweep(&self) {
        let cluster = &self.network.setup.cluster;
        // With another session than this agent's, the answers go to nobody.
        let mut header = Header::template(cluster, !self.network.setup.session);
        header.kind = Kind::Question;
        let mut builder = Builder::default();
        for keys in self.voter.slot_keys().chunks(RETIRED_PER_PACKET) {
            let entries = Vec::from_iter(keys.iter().map(|key| Entry::ask(Op::Retire, *key, 0)));
            assert!(builder.push_entries(&entries, &[]));
            self.network
                .send(cluster.me, builder.finish(&header, &cluster.key));
        }
    }
}
