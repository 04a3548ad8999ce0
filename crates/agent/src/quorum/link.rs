//! Keeps the voter on whichever links have this host's addresses. The slots belong to no link, so a
//! gap here is only packet loss.

use std::net::IpAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use safetimer_kernel::changes::Changes;
use safetimer_kernel::fence::addresses;
use safetimer_kernel::tc::Attached;
use safetimer_kernel::voter::Voter;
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
    /// Each link that has one of the addresses, and the voter on it.
    links: Vec<(routing::Link, Option<Attached>)>,
    /// The addresses that no link had at the last look.
    missing: Vec<IpAddr>,
}

impl Link {
    pub fn new(network: Arc<Network>, voter: Arc<Voter>, engine: Inbox) -> Result<Self> {
        let changes = Changes::subscribe().context("cannot follow this host's interfaces")?;
        Ok(Self {
            network,
            engine,
            voter,
            changes,
            links: Vec::new(),
            missing: Vec::new(),
        })
    }

    /// Puts a dormant voter ahead of the running agent's, where the kernel allows two.
    pub fn attach_beside(&mut self) {
        for link in self.find().0.into_iter().filter(|link| link.mac.is_some()) {
            let attached = self.voter.attach_beside(link.index);
            self.links.extend(attached.map(|it| (link, Some(it))));
        }
    }

    /// Returns whether it was attached beside another agent's voter, on every link.
    pub fn attach(&mut self) -> bool {
        let beside = self.links.len();
        if beside < self.network.setup.own_addresses().len() {
            self.refresh();
        }
        beside > 0 && beside >= self.links.len()
    }

    /// The links, and the addresses that none has.
    fn find(&self) -> (Vec<routing::Link>, Vec<IpAddr>) {
        let (mut links, mut missing) = (Vec::<routing::Link>::new(), Vec::new());
        for address in self.network.setup.own_addresses() {
            match safetimer_kernel::topology::device_of(*address) {
                Ok(link) if links.iter().any(|it| it.index == link.index) => {}
                Ok(link) => links.push(routing::Link { dropped: 0, ..link }),
                Err(_) => missing.push(*address),
            }
        }
        (links, missing)
    }

    pub fn run(mut self, activity: &Arc<Activity>) {
        let life = Voter::slot_life(self.network.setup.timing().timeout);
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
        let (cluster, rules, mut next_hops) = (&setup.cluster, setup.rules(), None);
        let gap = (rules.quorum.timing.interval() / 2).max(PER_HOST * cluster.hosts.len() as u32);
        while self.network.contact().until < clock::now() && clock::now() < until {
            let next_hops: &Vec<_> = next_hops.get_or_insert_with(|| {
                let others = rules.watchers.iter().filter(|it| *it != cluster.me);
                let watchers = others.flat_map(|it| &setup.all_addresses[it.0]).copied();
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

    /// Returns whether a link has changed.
    fn refresh(&mut self) -> bool {
        let ((found, missing), setup) = (self.find(), &self.network.setup);
        let is_news = |it: &&IpAddr| {
            !self.missing.contains(it) && setup.listed[setup.cluster.me.0].contains(it)
        };
        for address in missing.iter().filter(is_news) {
            let so = match found.is_empty() {
                true => "this host's members will be muted",
                false => "that path is down",
            };
            log::warn!("no interface has {address}; {so}");
        }
        self.missing = missing;
        let is_known = |link: &routing::Link| self.links.iter().any(|(old, _)| old == link);
        let changed = found.len() != self.links.len() || !found.iter().all(is_known);
        let names = Vec::from_iter(self.links.iter().map(|(it, _)| it.name.clone()));
        // A link that was re-created may have its old index, so any change attaches afresh.
        (self.links)
            .retain(|(it, voter)| found.contains(it) && (voter.is_some() || it.mac.is_none()));
        for link in found {
            if self.links.iter().any(|(old, _)| *old == link) {
                continue;
            }
            if !names.contains(&link.name) {
                log::info!("listening on {}", link.name);
            }
            let attached = link.mac.context("it is not Ethernet");
            let attached = attached.and_then(|_| self.voter.attach(link.index));
            if let Err(error) = &attached {
                self.engine.warn(format!(
                    "the kernel cannot answer on {} ({error:#}), so this host votes only while its \
                     agent runs",
                    link.name
                ));
            }
            self.links.push((link, attached.ok()));
        }
        changed
    }

    /// The kernel has forgotten its neighbours, so each packet starts ARP or neighbour discovery,
    /// from which the other host learns our MAC address.
    fn greet(&self) {
        let cluster = &self.network.setup.present();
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
        let cluster = &self.network.setup.present();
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
