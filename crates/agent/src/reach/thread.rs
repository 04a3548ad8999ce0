//! The loop of the `reach` thread, which turns the tests of links into findings about roles.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::sync::Arc;

use anyhow::Result;
use safetimer_kernel::fence::Holding;
use safetimer_kernel::{clock, routing, topology};
use safetimer_protocol::{HostIndex, Instant, Name};

use super::handle::{Reach, round};
use super::judge::{CALM, MEMORY};
use super::link::LinkTest;
use super::probation::Probation;
use crate::asides::{LinkName, Outbox};
use crate::candidates::Candidate;
use crate::fence::Fences;
use crate::inbox::{Inbox, Message};
use crate::setup::Setup;
use crate::threads::spawn;

/// The rounds between warnings of one trouble.
const WARNING_GAP: u32 = 1200;

pub fn start(
    reach: &Arc<Reach>,
    setup: &Arc<Setup>,
    fences: &Arc<Fences>,
    engine: Inbox,
) -> Result<()> {
    let mut thread = Thread {
        reach: Arc::clone(reach),
        outbox: Outbox::new(setup),
        setup: Arc::clone(setup),
        fences: Arc::clone(fences),
        engine,
        roles: BTreeMap::new(),
        links: BTreeMap::new(),
    };
    Ok(spawn("reach", move || thread.run())?)
}

struct Role {
    candidate: Candidate,
    holdings: Vec<Holding>,
    /// Since when it has had no member here.
    left: Option<Instant>,
    probation: Probation,
}

impl Role {
    /// Each address, with its link.
    fn names(&self) -> impl Iterator<Item = (LinkName, u32)> {
        self.holdings.iter().enumerate().map(|(place, holding)| {
            let address = holding.cidr.addr();
            let earlier = self.holdings[..place]
                .iter()
                .filter(|it| it.cidr.addr() == address);
            let (role, repeat) = (self.candidate.role, earlier.count() as u8);
            (
                LinkName {
                    role,
                    address,
                    repeat,
                },
                holding.link,
            )
        })
    }
}

struct Thread {
    reach: Arc<Reach>,
    setup: Arc<Setup>,
    fences: Arc<Fences>,
    engine: Inbox,
    outbox: Outbox,
    roles: BTreeMap<Name, Role>,
    /// By index, each with when its last round was.
    links: BTreeMap<u32, (LinkTest, Instant)>,
}

impl Thread {
    fn run(&mut self) -> ! {
        let (reach, round) = (Arc::clone(&self.reach), round(&self.setup.timing()));
        let due = |(test, last): &(LinkTest, Instant)| {
            *last + round * if test.is_busy() { 1 } else { CALM }
        };
        loop {
            let sources = [
                &reach.candidates.waker,
                &reach.reports.waker,
                &reach.leaving.waker,
            ];
            let forgetting = self
                .roles
                .values()
                .filter_map(|it| Some(it.left? + round * MEMORY));
            // With no peer left there are no rounds, and a probation still has to end.
            let on_probation = self.roles.values().any(|it| it.probation.is_cut_off);
            let review = on_probation.then(|| clock::now() + round * CALM);
            let next = self
                .links
                .values()
                .map(due)
                .chain(forgetting)
                .chain(review)
                .min();
            clock::wait(sources.map(AsFd::as_fd), next.unwrap_or(Instant::NEVER));
            let (now, roles) = (clock::now(), self.roles.len());
            let candidates = reach.candidates.take();
            let has_changed = candidates.is_some();
            candidates
                .into_iter()
                .for_each(|it| self.set_candidates(now, it));
            self.roles.retain(|role, it| {
                let is_kept = it.left.is_none_or(|it| now < it + round * MEMORY);
                if !is_kept && it.probation.is_cut_off {
                    self.engine.post(Message::CutOff(*role, None));
                }
                is_kept
            });
            if has_changed || roles != self.roles.len() {
                self.arrange_links();
            }
            for (from, header, name, report) in reach.reports.collect() {
                if let Some((test, _)) = self
                    .links
                    .values_mut()
                    .find(|(it, _)| it.names.contains(&name))
                {
                    test.handle_report(from, header, report);
                }
            }
            for link in self.links.values_mut().filter(|it| due(it) <= now) {
                link.0.advance(&self.setup.cluster, &mut self.outbox);
                link.1 = now;
                warn_of_doubt(&link.0, &self.setup, &self.engine);
            }
            reach
                .leaving
                .collect()
                .into_iter()
                .for_each(|it| self.hang_up(it));
            self.conclude(now);
        }
    }

    fn set_candidates(&mut self, now: Instant, mut candidates: Vec<Candidate>) {
        self.roles
            .values_mut()
            .for_each(|it| it.left = it.left.or(Some(now)));
        // Of a role's two members on one host, the holder counts.
        candidates.sort_by_key(|it| it.holds);
        let found = candidates
            .into_iter()
            .map(|it| (self.fences.holdings_of(it.token), it));
        for (holdings, candidate) in found.filter(|(it, _)| !it.is_empty()) {
            let probation = self
                .roles
                .get(&candidate.role)
                .map(|it| it.probation)
                .unwrap_or_default();
            let left = None;
            self.roles.insert(
                candidate.role,
                Role {
                    candidate,
                    holdings,
                    left,
                    probation,
                },
            );
        }
    }

    /// Roles that share a link share its test.
    fn arrange_links(&mut self) {
        let mut wanted = BTreeMap::<u32, BTreeMap<HostIndex, LinkName>>::new();
        for role in self.roles.values() {
            for (name, link) in role.names() {
                for peer in &role.candidate.peers {
                    let least = wanted.entry(link).or_default().entry(*peer).or_insert(name);
                    *least = name.min(*least);
                }
            }
        }
        self.links.retain(|index, _| wanted.contains_key(index));
        // With a second path, no link's loss ends the member.
        let own_link = match self.setup.listed[self.setup.cluster.me.0][..] {
            [only] => topology::device_of(only).map(|it| it.index).ok(),
            _ => None,
        };
        for (index, names) in wanted {
            let is_testable = |it: &routing::Link| it.mac.is_some() && !it.is_dead_end();
            if let Some(link) = routing::link(index).ok().filter(is_testable) {
                let new = || (LinkTest::new(link), Instant::ZERO);
                let (test, _) = self.links.entry(index).or_insert_with(new);
                test.set_peers(names, own_link != Some(index));
                let all = self.roles.values().flat_map(Role::names);
                test.names = all
                    .filter(|(_, it)| *it == index)
                    .map(|(it, _)| it)
                    .collect();
            }
        }
    }

    fn conclude(&mut self, now: Instant) {
        let (cluster, mut directors) = (&self.setup.cluster, BTreeMap::new());
        for (name, role) in &mut self.roles {
            let Candidate { holder, peers, .. } = &role.candidate;
            let tests = Vec::from_iter(
                self.links
                    .values()
                    .map(|(it, _)| it)
                    .filter(|test| role.holdings.iter().any(|it| it.link == test.link.index)),
            );
            for test in &tests {
                let report = holder.and_then(|it| test.judge.peer(it));
                directors.extend(report.map(|it| ((*name, test.link.index), it.mac)));
            }
            let beaten = tests.iter().find_map(|test| {
                Some((test, peers.iter().find(|it| test.judge.is_beaten_by(**it))?))
            });
            let is_better = |host: &HostIndex| {
                tests.iter().any(|it| it.judge.should_yield_to(*host))
                    && !tests.iter().any(|it| it.judge.beats(*host))
            };
            let better = Vec::from_iter(peers.iter().copied().filter(is_better));
            let is_troubled = tests.iter().any(|it| it.judge.is_troubled());
            let is_ahead =
                holder.is_some_and(|holder| tests.iter().any(|it| it.judge.beats(holder)));
            role.probation.compare_with_holder(now, is_ahead);
            let has_changed = role.probation.note(now, beaten.is_some(), is_troubled);
            match beaten {
                Some((test, peer)) if has_changed => log::warn!(
                    "this host is cut off on {}, where {name} has an address and {} still gets answers; \
                     check its switch port and VLAN",
                    test.link.name,
                    cluster.name(*peer)
                ),
                None if has_changed => {
                    log::info!("this host no longer counts as cut off from the network of {name}")
                }
                _ => {}
            }
            if has_changed || (role.candidate.holds && !better.is_empty()) {
                self.engine.post(Message::CutOff(
                    *name,
                    role.probation.is_cut_off.then_some(better),
                ));
            }
        }
        self.fences.set_directors(directors);
    }

    /// A holder that gives way must not wait for clients that cannot hear it.
    fn hang_up(&self, token: u64) {
        for role in self.roles.values().filter(|it| it.candidate.token == token) {
            let is_dead = |it: &Holding| {
                let is_beaten = |test: &LinkTest| {
                    role.candidate
                        .peers
                        .iter()
                        .any(|it| test.judge.is_beaten_by(*it))
                };
                self.links
                    .get(&it.link)
                    .is_some_and(|(it, _)| is_beaten(it))
            };
            (self.fences).hang_up(
                token,
                &Vec::from_iter(role.holdings.iter().copied().filter(is_dead)),
            );
        }
    }
}

fn warn_of_doubt(test: &LinkTest, setup: &Setup, engine: &Inbox) {
    for peer in test
        .judge
        .undecided()
        .filter(|_| test.judge.apart_for % WARNING_GAP == CALM)
    {
        engine.warn(format!(
            "this host and {} do not hear each other on {}, and no gateway or neighbour answers either, \
             so nothing moves; check that network",
            setup.cluster.name(peer),
            test.link.name
        ));
    }
}
