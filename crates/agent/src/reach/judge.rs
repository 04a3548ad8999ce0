//! Decides whether this host is cut off on one link. It counts in rounds and not in time, so a stall
//! of the agent is evidence of nothing.
//!
//! Silence alone never convicts. This host is cut off only if it and a peer are apart on the link, and
//! it asks in vain, several times over, for someone who has just answered that peer.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use safetimer_protocol::HostIndex;

use super::targets::Targets;
use crate::asides::{Level, Report, Target};

/// So many rounds without a beacon are silence, and a report that is this old is no news.
const MISSED: u32 = 3;
const STRIKES: u32 = 3;
/// After any change, questions go out in so many rounds in a row.
const HURRY: u32 = 6;
/// Otherwise they go out in one of so many, for as long as members are apart.
const LEISURE: u32 = 10;
/// The rounds between reports while all is well.
pub const CALM: u32 = 20;
/// A conviction outlasts its evidence by so many rounds, which covers the step to the next incarnation.
pub const MEMORY: u32 = 60;

struct Peer {
    report: Report,
    /// These three count the rounds since.
    reported: u32,
    beacon: u32,
    struck: u32,
    strikes: u32,
    /// Its level at the last strike.
    better_at: Level,
    /// Its count of answers when this host last asked after it, and whether that was in the last round.
    asked: (u32, bool),
}

impl Peer {
    fn is_heard(&self) -> bool {
        self.beacon < MISSED
    }

    fn is_linked(&self) -> bool {
        self.is_heard() && self.report.hears_you
    }

    /// One that has crashed sends no reports.
    fn is_apart(&self) -> bool {
        !self.is_linked() && self.reported < MISSED
    }
}

#[derive(Default)]
pub struct Judge {
    peers: BTreeMap<HostIndex, Peer>,
    targets: Targets,
    /// This host's gateways and recent neighbours.
    pub own_targets: Vec<Target>,
    /// A peer that hears one of these hears this host.
    pub own_addresses: Vec<IpAddr>,
    answers: u32,
    hurry: u32,
    level: Level,
    /// For how many rounds it has been apart from some peer.
    pub apart_for: u32,
    /// For how many more rounds the last trouble counts.
    wary: u32,
}

impl Judge {
    pub fn keep_peers(&mut self, is_wanted: impl Fn(HostIndex) -> bool) {
        self.peers.retain(|host, _| is_wanted(*host));
    }

    pub fn peer(&self, host: HostIndex) -> Option<&Report> {
        self.peers.get(&host).map(|it| &it.report)
    }

    pub fn handle_report(&mut self, from: HostIndex, report: Report) {
        // A peer that is new, or has lost its witness, needs answers of ours to compare with.
        let gist = |it: &Report| (it.level, it.hears_you);
        if self.peer(from).map(gist) != Some(gist(&report)) {
            self.hurry = HURRY;
        }
        let peer = self.peers.entry(from).or_insert_with(|| Peer {
            report: Report::default(),
            reported: 0,
            beacon: 0,
            struck: 0,
            strikes: 0,
            better_at: Level::Nobody,
            asked: (report.answers, false),
        });
        (peer.report, peer.reported) = (report, 0);
    }

    pub fn handle_beacon(&mut self, from: HostIndex) {
        if let Some(peer) = self.peers.get_mut(&from) {
            peer.beacon = 0;
            if peer.is_linked() && self.targets.level() < Level::Gateway {
                self.answers = self.answers.wrapping_add(1);
            }
        }
    }

    pub fn handle_answer(&mut self, from: IpAddr) {
        if self.targets.handle_answer(from) {
            self.answers = self.answers.wrapping_add(1);
        }
    }

    /// Whether any peer lives, and is apart from this host on the link.
    pub fn is_apart(&self) -> bool {
        self.peers.values().any(Peer::is_apart)
    }

    /// Ends a round, whose beacons, reports and answers have been handled. Returns whom to ask now.
    pub fn advance(&mut self) -> Vec<IpAddr> {
        let has_company = self.peers.values().any(Peer::is_linked);
        let level = self.targets.level().max(if has_company {
            Level::Neighbour
        } else {
            Level::Nobody
        });
        let has_changed = std::mem::replace(&mut self.level, level) != level;
        let mut asked = self.strike();
        // On a link that loses most packets, a few rounds in a row go well by luck.
        let is_losing = self.is_apart() && self.targets.is_faltering();
        self.wary = match is_losing || self.is_amiss() {
            true => CALM,
            false => self.wary.saturating_sub(1),
        };
        if self.is_apart() {
            if has_changed || self.apart_for == 0 || self.targets.is_faltering() {
                self.hurry = HURRY;
            }
            self.apart_for += 1;
            if self.hurry > 0 || !asked.is_empty() || self.apart_for.is_multiple_of(LEISURE) {
                let theirs = self
                    .peers
                    .values()
                    .flat_map(|it| it.report.witness.iter().chain(&it.report.targets));
                let known = self.own_targets.iter().chain(theirs).copied();
                self.targets.set_known(
                    known
                        .filter(|it| !self.own_addresses.contains(&it.address))
                        .collect(),
                );
                asked.extend(self.targets.ask().into_iter().map(Some));
            }
            self.hurry = self.hurry.saturating_sub(1);
        } else if self
            .peers
            .values()
            .all(|it| it.is_linked() || it.reported >= MEMORY)
        {
            (self.targets, self.apart_for) = (Targets::default(), 0);
        }
        for peer in self.peers.values_mut() {
            for rounds in [&mut peer.reported, &mut peer.beacon, &mut peer.struck] {
                *rounds = rounds.saturating_add(1);
            }
        }
        asked.into_iter().flatten().collect()
    }

    /// Counts the questions of the last round that were in vain. Returns the witness of each peer that
    /// has had a new answer and fares better, or `None` if that is another member.
    fn strike(&mut self) -> BTreeSet<Option<IpAddr>> {
        let mut witnesses = BTreeSet::new();
        for peer in self.peers.values_mut() {
            let witness = peer.report.witness.map(|it| it.address);
            let hears_us = witness.is_some_and(|it| self.own_addresses.contains(&it));
            let is_better = peer.is_apart() && peer.report.level > self.level && !hears_us;
            if is_better && peer.asked.1 {
                (peer.strikes, peer.struck) = (peer.strikes.saturating_add(1), 0);
                peer.better_at = peer.report.level;
            }
            let is_unproven = !is_better && peer.strikes < STRIKES;
            if is_unproven
                || peer.is_linked()
                || self.level >= peer.better_at
                || peer.struck >= MEMORY
            {
                peer.strikes = 0;
            }
            peer.asked = (
                peer.report.answers,
                is_better && peer.report.answers != peer.asked.0,
            );
            witnesses.extend(peer.asked.1.then_some(witness));
        }
        witnesses
    }

    /// Whether the peer needs a report in every round.
    pub fn is_urgent(&self, to: HostIndex) -> bool {
        self.peers.get(&to).is_some_and(|it| !it.is_linked())
    }

    /// All but what only the caller knows of the link.
    pub fn report(&self, to: HostIndex) -> Report {
        Report {
            // Its beacon of this round has been counted as old already.
            hears_you: self.peers.get(&to).is_none_or(|it| it.beacon <= MISSED),
            level: self.level,
            witness: self.targets.witness(),
            answers: self.answers,
            targets: self.own_targets.clone(),
            ..Report::default()
        }
    }

    /// Whether this peer has been shown to be better connected.
    pub fn is_beaten_by(&self, host: HostIndex) -> bool {
        self.peers
            .get(&host)
            .is_some_and(|it| it.strikes >= STRIKES)
    }

    /// Whether it still is, by the latest news.
    pub fn should_yield_to(&self, host: HostIndex) -> bool {
        let is_current = |it: &Peer| it.struck <= LEISURE + MISSED && it.report.level > self.level;
        self.is_beaten_by(host) && is_current(&self.peers[&host])
    }

    /// Whether anything has lately been amiss on this host's side, even if that is too little to convict it.
    pub fn is_troubled(&self) -> bool {
        self.wary > 0
    }

    fn is_amiss(&self) -> bool {
        let is_amiss = |it: &Peer| it.report.level > self.level || self.apart_for < CALM;
        self.peers.values().any(|it| it.is_apart() && is_amiss(it))
    }

    /// Whether this peer seems to be the one that is cut off.
    pub fn beats(&self, host: HostIndex) -> bool {
        self.peers
            .get(&host)
            .is_some_and(|it| !it.is_linked() && it.report.level < self.level)
    }

    /// The peers that are apart from this host, with nobody to show whose fault that is.
    pub fn undecided(&self) -> impl Iterator<Item = HostIndex> {
        let is_undecided =
            |it: &Peer| it.is_apart() && it.report.level.max(self.level) == Level::Nobody;
        (self.peers.iter().filter(move |(_, it)| is_undecided(it))).map(|(host, _)| *host)
    }
}

#[cfg(test)]
mod tests;
