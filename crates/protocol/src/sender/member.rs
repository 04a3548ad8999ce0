//! One incarnation as the sender has it, and the steps that are due for it.

use std::time::Duration;

use super::bid::{Bid, Outcome};
use super::lease::Lease;
use super::votes::Votes;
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
    pub ending: Option<(Cause, usize)>,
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
            let (addresses, won) = (&self.birth.addresses, Outcome::Won { reported: true });
            self.bid = (legacy.claim).map(|it| Bid::new(cluster, it.id, it.role, addresses, won));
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
            *outcome = Outcome::Lost(0);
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

    /// Gives up a claim that has won, but whose role the member has not been granted.
    pub fn concede(&mut self) {
        if let Some(bid) = &mut self.bid {
            bid.outcome = Outcome::Lost(0);
            self.lease.drop_claim();
        }
    }

    /// Adds the member to a heartbeat, all but the first `done` of its parts. If the packet fills
    /// up, the error is how many are done by then.
    pub fn list(
        &self,
        cluster: &Cluster,
        now: Instant,
        (slot, done): (usize, usize),
        packet: &mut Builder,
    ) -> Result<(), usize> {
        let Birth { id, name, born, .. } = self.birth;
        let member = Record::Member {
            id,
            age_millis: now.since(born).as_millis() as u64,
            name,
        };
        let stand = self.stand.map(|stand| Record::Stand { id, stand });
        let records = [member, stand.unwrap_or(member)];
        let records = &records[..1 + usize::from(stand.is_some())];
        if !cluster.is_quorum() {
            // A rival must never see a claim without all of its addresses.
            let claim = self.claim.into_iter().flat_map(|claim| {
                let addresses = self.birth.addresses.iter().copied().map(Record::Address);
                addresses.chain([Record::Claim { id, claim }])
            });
            let fits = packet.push_each(Some(id), records.iter().copied().chain(claim));
            return fits.then_some(()).ok_or(0);
        }
        let own = std::iter::once(Entry::ask(Op::Take, self.key, id.0));
        let takes = own.chain(self.bid.iter().flat_map(Bid::takes));
        for (part, mut take) in takes.enumerate().skip(done) {
            take.cookie = slot as u32;
            if !packet.push_entries(&[take], if part == 0 { records } else { &[] }) {
                return Err(part);
            }
        }
        Ok(())
    }

    /// Whether a majority has yet to grant some slot for a renewal that is no older than `since`.
    pub fn lacks_votes(&self, since: Instant) -> bool {
        let claim_lacks = |bid: &Bid| bid.since() < Some(since);
        self.votes.since() < Some(since) || self.bid.as_ref().is_some_and(claim_lacks)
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
            && let Some(since) = bid.count(cluster, (watcher, before), answer)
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
            Outcome::Lost(sent) if sent < bid.release_packets() => {
                bid.outcome = Outcome::Lost(sent + 1);
                bid.release(sent, Cause::Left, packet);
                Some(Step::Send)
            }
            Outcome::Lost(_) => {
                let blocked_by = bid.blocked_by();
                self.bid = None;
                Some(Step::Report(Report::Lost(id, blocked_by)))
            }
        }
    }

    fn next_ending_step(&mut self, cluster: &Cluster, packet: &mut Builder) -> Option<Step> {
        let Birth { id, name, .. } = self.birth;
        let (cause, done) = self.ending.as_mut()?;
        let (cause, step) = (*cause, *done);
        *done += 1;
        // The goodbye is repeated so that the loss which the rule allows cannot hide it.
        let parts = self.bid.as_ref().map_or(1, Bid::release_packets);
        let goodbyes = (usize::from(cluster.timing.max_lost) + 1) * parts;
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
        let part = (step - usize::from(step > shut_at)) % parts;
        if let Some(bid) = &self.bid {
            bid.release(part, cause, packet);
        }
        // A standby that hears the goodbye must find every slot free.
        if part + 1 < parts {
            return Some(Step::Send);
        }
        // A handover can end before any heartbeat has named the successor.
        let stand = self.stand.filter(|stand| stand.successor != 0);
        let stand = stand.map(|stand| Record::Stand { id, stand });
        assert!(packet.push(None, stand.as_slice()));
        assert!(packet.push(None, &[Record::Goodbye { id, cause, name }]));
        if cluster.is_quorum() {
            assert!(packet.push_entries(&[Entry::release(self.key, id.0, cause)], &[]));
        }
        Some(Step::Send)
    }
}
