//! One incarnation as the sender has it, and the steps that are due for it.

use std::time::Duration;

use super::lease::Lease;
use super::votes::{Bid, Outcome, Votes};
use super::{Birth, Claim, Legacy, Report};
use crate::wire::{Builder, Entry, Op, Record, SlotKey};
use crate::{Cause, Cluster, HostIndex, Instant, Safeguard, Stand};

#[derive(Clone, Debug)]
pub(super) struct Member {
    pub birth: Birth,
    pub lease: Lease,
    pub stand: Option<Stand>,
    /// Under `sent`.
    pub claim: Option<Claim>,
    /// Under `quorum`.
    pub bid: Option<Bid>,
    key: SlotKey,
    votes: Votes,
    /// Whether a watcher has shown that another incarnation has the name.
    name_taken: bool,
    /// Earlier packets that list this slot speak of its previous tenant.
    pub first_sequence: u64,
    /// What the gate was last told.
    written: Option<Instant>,
    pub left: Option<Duration>,
    announced: bool,
    /// Whether a new limit has yet to be reported.
    pub limited: bool,
    /// A heartbeat that is built later than this is to be reported, once it is proven.
    pub prove_after: Option<Instant>,
    /// The cause, and how many of the steps of ending are done.
    pub ending: Option<(Cause, u8)>,
}

pub(super) enum Step {
    Extend(Instant, Option<Duration>),
    Shut,
    /// Send what has been put in the builder.
    Send,
    Report(Report),
}

impl Member {
    pub fn new(cluster: &Cluster, birth: Birth, first_sequence: u64) -> Self {
        Self {
            birth,
            lease: Lease::new(cluster, birth.born),
            stand: None,
            claim: None,
            bid: None,
            key: SlotKey::member(birth.name),
            votes: Votes::default(),
            name_taken: false,
            first_sequence,
            written: None,
            left: None,
            announced: false,
            limited: false,
            prove_after: None,
            ending: None,
        }
    }

    pub fn inherit(&mut self, cluster: &Cluster, legacy: Legacy, valid_until: Instant) {
        (self.stand, self.announced) = (legacy.stand, true);
        if cluster.is_quorum() {
            self.bid = legacy.claim.map(|claim| Bid {
                id: claim.id,
                key: SlotKey::role(claim.role),
                votes: Votes::default(),
                outcome: Outcome::Won { reported: true },
            });
        } else {
            self.claim = legacy.claim;
        }
        self.lease.inherit(valid_until, self.bid.is_some());
        self.lease
            .set_deadline(legacy.deadline.0, legacy.deadline.1);
        self.lease.set_limit(legacy.limit);
    }

    /// Ends the member if it has lapsed. Every input passes through here before it is acted on.
    pub fn live(&mut self, cluster: &Cluster, now: Instant) -> bool {
        if self.ending.is_none() {
            let refused = self.name_taken && !self.lease.is_open();
            let blame = |cause| (if refused { Cause::NameTaken } else { cause }, 0);
            self.ending = self.lease.lapsed(cluster, now).map(blame);
        }
        if let Some(Bid { outcome, .. }) = &mut self.bid
            && matches!(*outcome, Outcome::Open(deadline) if now >= deadline)
        {
            *outcome = Outcome::Lost { released: false };
        }
        self.ending.is_none()
    }

    /// When time alone next changes something.
    pub fn next_change(&self, cluster: &Cluster) -> Instant {
        let lapse = self.lease.end(cluster) + Duration::from_nanos(1);
        match self.bid.as_ref().map(|bid| bid.outcome) {
            Some(Outcome::Open(deadline)) => lapse.min(deadline),
            _ => lapse,
        }
    }

    /// Adds the member to a heartbeat, unless the packet is full.
    pub fn list(&self, cluster: &Cluster, now: Instant, slot: usize, packet: &mut Builder) -> bool {
        let Birth { id, name, born } = self.birth;
        let age_millis = now.since(born).as_millis() as u64;
        let mut records = [Record::Member {
            id,
            age_millis,
            name,
        }; 3];
        let stand = self.stand.map(|stand| Record::Stand { id, stand });
        let claim = self.claim.map(|claim| Record::Claim { id, claim });
        let mut count = 1;
        for record in stand.into_iter().chain(claim) {
            records[count] = record;
            count += 1;
        }
        if !cluster.is_quorum() {
            return packet.push(Some(id), &records[..count]);
        }
        let take = |key, id| Entry {
            cookie: slot as u32,
            ..Entry::ask(Op::Take, key, id)
        };
        let own = take(self.key, id.0);
        match &self.bid {
            Some(bid) => packet.push_entries(&[own, take(bid.key, bid.id.0)], &records[..count]),
            None => packet.push_entries(&[own], &records[..count]),
        }
    }

    /// Whether a majority has yet to grant some slot for a renewal that is no older than `since`.
    pub fn lacks_votes(&self, cluster: &Cluster, since: Instant) -> bool {
        let lacks = |votes: &Votes| votes.since(cluster) < Some(since);
        lacks(&self.votes) || self.bid.as_ref().is_some_and(|bid| lacks(&bid.votes))
    }

    /// A watcher's answer to an entry of the renewal that was built at `before`.
    pub fn count(
        &mut self,
        cluster: &Cluster,
        now: Instant,
        (watcher, before): (HostIndex, Instant),
        answer: Entry,
    ) {
        if !self.live(cluster, now) {
            return;
        }
        if answer.key == self.key {
            let ours = answer.id == self.birth.id.0;
            self.name_taken |= !ours && answer.id != 0;
            if ours
                && answer.granted
                && let Some(since) = self.votes.add(cluster, watcher, before)
            {
                self.left = self.lease.prove(cluster, now, since);
            }
        } else if let Some(bid) = &mut self.bid
            && (answer.key, answer.id, answer.granted) == (bid.key, bid.id.0, true)
            && !matches!(bid.outcome, Outcome::Lost { .. })
            && let Some(since) = bid.votes.add(cluster, watcher, before)
        {
            // An open bid is younger than the slack, so the claim's lease has not lapsed.
            if matches!(bid.outcome, Outcome::Open(_)) {
                bid.outcome = Outcome::Won { reported: false };
            }
            self.lease.prove_claim(cluster, since);
        }
    }

    pub fn next_step(
        &mut self,
        cluster: &Cluster,
        now: Instant,
        packet: &mut Builder,
    ) -> Option<Step> {
        if !self.live(cluster, now) {
            return self.next_ending_step(cluster, packet);
        }
        if !self.lease.is_open() {
            return None;
        }
        let until = self.lease.end(cluster);
        if self.written != Some(until) || self.left.is_some() {
            self.written = Some(until);
            return Some(Step::Extend(until, self.left.take()));
        }
        let id = self.birth.id;
        if !std::mem::replace(&mut self.announced, true) {
            return Some(Step::Report(Report::Opened(id)));
        }
        if std::mem::take(&mut self.limited) {
            return Some(Step::Report(Report::Limited(id)));
        }
        let proven = |after: &mut Instant| self.lease.is_proven_after(*after);
        if self.prove_after.take_if(proven).is_some() {
            return Some(Step::Report(Report::Proven(id)));
        }
        // By now the gate obeys the lease of a claim that has won.
        let bid = self.bid.as_mut()?;
        match bid.outcome {
            Outcome::Open(_) | Outcome::Won { reported: true } => None,
            Outcome::Won { reported: false } => {
                bid.outcome = Outcome::Won { reported: true };
                Some(Step::Report(Report::Won(id)))
            }
            Outcome::Lost { released: false } => {
                bid.outcome = Outcome::Lost { released: true };
                assert!(
                    packet.push_entries(&[Entry::release(bid.key, bid.id.0, Cause::Left)], &[])
                );
                Some(Step::Send)
            }
            Outcome::Lost { released: true } => {
                self.bid = None;
                Some(Step::Report(Report::Lost(id)))
            }
        }
    }

    fn next_ending_step(&mut self, cluster: &Cluster, packet: &mut Builder) -> Option<Step> {
        let Birth { id, name, .. } = self.birth;
        let (cause, done) = self.ending.as_mut()?;
        let (cause, step) = (*cause, *done);
        *done += 1;
        // The goodbye is repeated so that the loss which the rule allows cannot hide it.
        let goodbyes = cluster.timing.max_lost + 1;
        let shut_at = if cluster.keeps(Safeguard::ShutBeforeGoodbye) {
            0
        } else {
            goodbyes
        };
        if step == shut_at {
            return Some(Step::Shut);
        } else if step > goodbyes {
            return Some(Step::Report(Report::Ended(id, cause)));
        }
        // A handover can end before any heartbeat has named the successor.
        let stand = self.stand.filter(|stand| stand.successor != 0);
        let stand = stand.map(|stand| Record::Stand { id, stand });
        assert!(packet.push(None, stand.as_slice()));
        assert!(packet.push(None, &[Record::Goodbye { id, cause, name }]));
        if cluster.is_quorum() {
            let bid = self.bid.as_ref().map(|bid| (bid.key, bid.id.0));
            for (key, id) in bid.into_iter().chain([(self.key, id.0)]) {
                assert!(packet.push_entries(&[Entry::release(key, id, cause)], &[]));
            }
        }
        Some(Step::Send)
    }
}
