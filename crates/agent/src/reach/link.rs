//! The test of one link: its sockets, its packets and its judge.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};

use safetimer_kernel::fence::{Configured, addresses};
use safetimer_kernel::link_probe::LinkProbe;
use safetimer_kernel::routing::{self, Link, Mac};
use safetimer_protocol::wire::Header;
use safetimer_protocol::{Cluster, HostIndex};

use super::judge::{CALM, Judge};
use crate::asides::{self, Aside, Level, LinkName, Outbox, Report, Target};

const MAX_NEIGHBOURS: usize = 6;
/// A new peer is told of this host in so many rounds in a row, since it may not be listening yet.
const GREETINGS: u32 = 4;

struct Peer {
    /// What the link is called in packets to it.
    name: LinkName,
    /// The session and the sequence number of its latest report.
    latest: (u64, u64),
    greetings: u32,
}

pub struct LinkTest {
    pub link: Link,
    pub judge: Judge,
    /// All that it may be called. A socket also gets the beacons of the VLANs above its link.
    pub names: BTreeSet<LinkName>,
    /// Whether this host's heartbeats take another link.
    is_separate: bool,
    probe: Option<LinkProbe>,
    peers: BTreeMap<HostIndex, Peer>,
    own: Vec<Configured>,
    rounds: u32,
}

impl LinkTest {
    pub fn new(link: Link) -> Self {
        Self {
            link,
            judge: Judge::default(),
            names: BTreeSet::new(),
            is_separate: false,
            probe: None,
            peers: BTreeMap::new(),
            own: Vec::new(),
            rounds: 0,
        }
    }

    pub fn set_peers(&mut self, names: BTreeMap<HostIndex, LinkName>, is_separate: bool) {
        self.is_separate = is_separate;
        self.peers.retain(|host, _| names.contains_key(host));
        self.judge.keep_peers(|host| names.contains_key(&host));
        for (host, name) in names {
            let (latest, greetings) = ((0, 0), GREETINGS);
            self.peers
                .entry(host)
                .or_insert(Peer {
                    name,
                    latest,
                    greetings,
                })
                .name = name;
        }
    }

    pub fn handle_report(&mut self, from: HostIndex, header: Header, report: Report) {
        let Some(peer) = self.peers.get_mut(&from) else {
            return;
        };
        if header.session != peer.latest.0 {
            peer.greetings = GREETINGS;
        } else if header.sequence <= peer.latest.1 {
            return;
        }
        peer.latest = (header.session, header.sequence);
        self.judge.handle_report(from, report);
    }

    /// Whether it needs every round. Otherwise one in [`CALM`] will do, to tell peers its MAC address.
    pub fn is_busy(&self) -> bool {
        self.is_tested() || self.peers.values().any(|it| it.greetings > 0)
    }

    fn is_tested(&self) -> bool {
        let is_asked_for = |host: &HostIndex| {
            self.is_separate || self.judge.peer(*host).is_some_and(|it| it.tests)
        };
        self.peers.keys().any(is_asked_for)
    }

    /// One round.
    pub fn advance(&mut self, cluster: &Cluster, outbox: &mut Outbox) {
        let is_routine = !self.is_busy() || self.rounds.is_multiple_of(CALM);
        self.rounds = self.rounds.wrapping_add(1);
        // Frames that do not arrive may be meant for a MAC address that has changed.
        let is_in_doubt = self.peers.keys().any(|it| self.judge.is_urgent(*it));
        if (is_routine || is_in_doubt)
            && let Ok(link) = routing::link(self.link.index)
        {
            self.link = link;
        }
        let Some(mac) = self.link.mac else {
            return;
        };
        if self.is_tested() && self.probe.is_none() {
            self.probe = LinkProbe::open(&self.link).ok();
        }
        let was_urgent = Vec::from_iter(self.peers.keys().map(|it| self.judge.is_urgent(*it)));
        if self.is_tested() {
            self.probe(cluster, outbox, mac);
        }
        for ((host, peer), was_urgent) in self.peers.iter_mut().zip(was_urgent) {
            if is_routine || was_urgent || peer.greetings > 0 || self.judge.is_urgent(*host) {
                let report = Report {
                    mac,
                    tests: self.is_separate,
                    ..self.judge.report(*host)
                };
                outbox.send(*host, &Aside::Report(peer.name, report));
            }
            peer.greetings = peer.greetings.saturating_sub(1);
        }
    }

    fn probe(&mut self, cluster: &Cluster, outbox: &mut Outbox, mac: Mac) {
        if self.judge.is_apart() && self.judge.apart_for.is_multiple_of(2 * CALM) {
            self.look_around();
        }
        let Some(probe) = &self.probe else {
            return;
        };
        probe.each_beacon(|bytes| {
            if let Some((header, Aside::Beacon(name))) = asides::open(cluster, bytes)
                && self.names.contains(&name)
            {
                let mut hosts = self
                    .peers
                    .iter()
                    .filter(|(_, it)| it.latest.0 == header.session);
                hosts
                    .next()
                    .into_iter()
                    .for_each(|(it, _)| self.judge.handle_beacon(*it));
            }
        });
        probe
            .answers()
            .into_iter()
            .for_each(|it| self.judge.handle_answer(it));
        for target in self.judge.advance() {
            probe.ask((mac, self.source_for(target)), target);
        }
        for (host, peer) in &self.peers {
            if let Some(report) = self.judge.peer(*host) {
                probe.send_beacon(mac, report.mac, &outbox.seal(&Aside::Beacon(peer.name)));
            }
        }
    }

    fn look_around(&mut self) {
        let index = self.link.index;
        self.own = addresses::configured().unwrap_or_default();
        self.judge.own_addresses = self.own.iter().map(|it| it.cidr.addr()).collect();
        let target = |level| move |address| Target { address, level };
        let gateways = routing::default_gateways(index).map(target(Level::Gateway));
        // The kernel may have forgotten them since the link died.
        let earlier = self
            .judge
            .own_targets
            .iter()
            .filter(|it| it.level == Level::Neighbour)
            .map(|it| it.address);
        let mut neighbours = routing::neighbours(index).unwrap_or_default();
        neighbours.extend(Vec::from_iter(
            earlier.filter(|it| !neighbours.contains(it)),
        ));
        let neighbours = neighbours
            .into_iter()
            .take(MAX_NEIGHBOURS)
            .map(target(Level::Neighbour));
        self.judge.own_targets = gateways.chain(neighbours).collect();
    }

    fn source_for(&self, target: IpAddr) -> Ipv4Addr {
        let is_beside = |it: &&Configured| {
            it.link == self.link.index && !it.secondary && it.cidr.contains(&target)
        };
        match self.own.iter().find(is_beside).map(|it| it.cidr.addr()) {
            Some(IpAddr::V4(source)) => source,
            _ => Ipv4Addr::UNSPECIFIED,
        }
    }
}
