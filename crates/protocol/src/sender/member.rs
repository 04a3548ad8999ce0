//! One incarnation as the sender has it, and the steps that are due for it.

use std::time::Duration;

use safetimer_safety::heartbeats::Heartbeat;
use safetimer_safety::quorum::{Tokens, Votes};
use safetimer_safety::sent::{Departure, Departures};
use safetimer_safety::{Lapse, Lease, Proof};

use super::claim::{Outcome, Room, SlotClaim};
use super::contact::Contact;
use super::mutes::Mutes;
use crate::wire::{AddressGroup, Builder, Entry, Op, Record, SlotKey};
use crate::{
    Birth, Cause, Claim, ClaimId, Cluster, Deadline, Death, HostIndex, Instant, Name, OwnClock,
    Report, SenderSnapshot, Stand,
};

/// A muted member that hears no answers is listed in only so many heartbeats since its last proof.
/// A host that is deaf would otherwise keep its members' slots for ever.
const BLIND_TRIES: u32 = 4;

/// Links come back one by one after an outage. A muted member waits so long for a watcher that it
/// needs, because another has restarted.
const STRAGGLER_WAIT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub(super) struct Member {
    pub birth: Birth,
    pub lease: Lease,
    pub stand: Option<Stand>,
    /// These three serve `sent`.
    pub claim: Option<Claim>,
    pub departures: Departures,
    /// When the first heartbeat was built that is newer than any which all have acknowledged.
    pub unacknowledged: Option<Instant>,
    /// These six serve `quorum`.
    slot_claim: Option<SlotClaim>,
    /// Empty while the claim has it.
    room: Room,
    key: SlotKey,
    votes: Votes,
    pub mutes: Mutes,
    /// Whether a watcher has shown that another incarnation has the name.
    name_taken: bool,
    /// Earlier packets that list this slot speak of the member that had it before.
    pub first_sequence: u64,
    /// When the latest proven heartbeat was about to be built.
    proven: Instant,
    /// Heartbeats built since then. Under `sent` it tells a late agent from a stuck NIC.
    unproven: u32,
    /// What the gate was last told.
    written: Option<Deadline>,
    left: Option<Duration>,
    announced: bool,
    /// Whether a new limit has yet to be reported.
    pub limited: bool,
    /// A heartbeat that is built later than this is to be reported, once it is proven.
    pub prove_after: Option<Instant>,
    /// With how many of the steps of ending are done.
    ending: Option<(Death, usize)>,
}

pub(super) enum Step {
    Extend(Deadline, Option<Duration>),
    Shut,
    /// Send what has been put in the builder.
    Send,
    Report(Report),
}

impl Member {
    pub fn new(cluster: &Cluster, birth: Birth, first_sequence: u64, room: Room) -> Self {
        Self {
            birth,
            lease: Lease::new(&cluster.timing, birth.born, birth.patience),
            stand: None,
            claim: None,
            departures: Departures::default(),
            unacknowledged: None,
            slot_claim: None,
            room,
            key: SlotKey::member(birth.name),
            votes: Votes::new(birth.id.0),
            mutes: Mutes::default(),
            name_taken: false,
            first_sequence,
            proven: Instant::ZERO,
            unproven: 0,
            written: None,
            left: None,
            announced: false,
            limited: false,
            prove_after: None,
            ending: None,
        }
    }

    pub fn restore(
        &mut self,
        cluster: &Cluster,
        saved: SenderSnapshot,
        gate: (Instant, OwnClock),
        tokens: impl Iterator<Item = Tokens>,
    ) {
        (self.stand, self.announced) = (saved.stand, true);
        if cluster.is_quorum() {
            if let Some(claim) = saved.claim {
                self.claim_slots(claim.id, claim.role, Outcome::Won { reported: true });
            }
        } else {
            self.claim = saved.claim;
        }
        let (has_claim, own) = (self.slot_claim.is_some(), (saved.deadline, saved.limit));
        self.lease.restore(gate, has_claim, own);
        let claims = self.slot_claim.iter_mut().flat_map(SlotClaim::votes_mut);
        let all = std::iter::once(&mut self.votes).chain(claims);
        all.zip(tokens).for_each(|(it, tokens)| it.recall(tokens));
    }

    /// Does nothing if it has a claim already.
    pub fn claim_slots(&mut self, id: ClaimId, role: Name, outcome: Outcome) {
        let (room, addresses) = (&mut self.room, &self.birth.addresses);
        let new = || SlotClaim::new(std::mem::take(room), (id, role), addresses, outcome);
        self.slot_claim.get_or_insert_with(new);
    }

    /// The cluster has new rules. They may have `left` the base of the old ones.
    pub fn follow_rules(&mut self, cluster: &Cluster, now: Instant, left: bool) {
        self.lease.retime(&cluster.timing);
        if left {
            self.lease.leave_old_watchers(now);
        }
        if let Some(SlotClaim {
            outcome: Outcome::Open(deadline),
            ..
        }) = &mut self.slot_claim
        {
            // It must not win by a proof that has run out.
            *deadline = (now + cluster.timing.lease()).min(*deadline);
        }
        let claims = self.slot_claim.iter_mut().flat_map(SlotClaim::votes_mut);
        (std::iter::once(&mut self.votes).chain(claims)).for_each(Votes::begin_again);
    }

    pub fn into_room(self) -> Room {
        self.slot_claim.map_or(self.room, SlotClaim::into_room)
    }

    /// Those for its name, and for each slot of a claim that has won.
    pub fn votes(&self) -> impl Iterator<Item = &Votes> {
        let won = |it: &&SlotClaim| matches!(it.outcome, Outcome::Won { .. });
        let claims = self.slot_claim.iter().filter(won);
        std::iter::once(&self.votes).chain(claims.flat_map(SlotClaim::votes))
    }

    /// Ends the member if its lease is over for good. Every input passes through here before it is acted on.
    pub fn live(&mut self, cluster: &Cluster, now: Instant) -> bool {
        let muted = self.mutes.observe(cluster, now, self.lease.proven_until());
        if let (None, Some(lapse)) = (self.ending, self.lease.lapse(now)) {
            self.end(match lapse {
                _ if self.name_taken && self.lease.deadline().is_none() => Cause::NameTaken,
                Lapse::Own(cause) => cause,
                Lapse::Unproven if cluster.is_quorum() => muted.unwrap_or(Cause::NoMajority),
                Lapse::Unproven if self.unproven <= 1 => Cause::AgentLate,
                Lapse::Unproven => Cause::NotSent,
            });
        }
        if let Some(SlotClaim { outcome, .. }) = &mut self.slot_claim
            && matches!(*outcome, Outcome::Open(deadline) if now >= deadline)
        {
            *outcome = Outcome::Lost(0);
        }
        self.ending.is_none()
    }

    /// Ends a muted member that a majority will not let resume. If the watchers that could are down,
    /// that shows only in time, and meanwhile it keeps its slots from a successor.
    fn give_up(&mut self, cluster: &Cluster, now: Instant, contact: Contact) {
        let Some(cause) = self.mutes.cause() else {
            return;
        };
        let (quorum, timing, muted) =
            (cluster.quorum(), &cluster.timing, self.lease.proven_until());
        let may_resume = |since| self.votes().all(|it| it.may_resume(&quorum, since));
        let mut due = (muted + timing.hold()).max(contact.settled(cluster, now));
        if self.votes().any(Votes::has_changed) && may_resume(muted.earlier_by(timing.timeout * 2))
        {
            due = due + STRAGGLER_WAIT;
        }
        if now >= due || !may_resume(Instant::ZERO) {
            self.end(cause);
        }
    }

    pub fn end(&mut self, cause: Cause) {
        // What muted it tells an operator more than that it was told of its death.
        let muted = self.mutes.cause().filter(|_| cause == Cause::ToldDead);
        let cause = muted.unwrap_or(cause);
        self.ending = Some((self.lease.end(self.birth.id, cause), 0));
    }

    /// When time alone next changes something.
    pub fn next_change(&self) -> Instant {
        let lapse = self.lease.expiry() + Duration::from_nanos(1);
        match self.slot_claim.as_ref().map(|it| it.outcome) {
            Some(Outcome::Open(deadline)) => lapse.min(deadline),
            _ => lapse,
        }
    }

    /// Gives up a claim that has won, but whose role the member has not been granted.
    pub fn concede(&mut self, now: Instant) {
        if let Some(claim) = &mut self.slot_claim {
            claim.outcome = Outcome::Lost(0);
            self.lease.drop_claim(now);
        }
    }

    pub fn is_to_be_listed(&self, now: Instant, contact: Contact) -> bool {
        self.mutes.cause().is_none() || now <= contact.until || self.unproven < BLIND_TRIES
    }

    pub fn note_listed(&mut self, cluster: &Cluster, now: Instant) {
        self.unproven = self.unproven.saturating_add(1);
        self.mutes.note_heartbeat(cluster, now);
        if !cluster.is_quorum() {
            self.unacknowledged.get_or_insert(now);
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
                let addresses = AddressGroup::split(&self.birth.addresses).map(Record::Addresses);
                addresses.chain([Record::Claim { id, claim }])
            });
            let fits = packet.push_each(Some(id), records.iter().copied().chain(claim));
            return fits.then_some(()).ok_or(0);
        }
        let op = self.mutes.cause().map_or(Op::Take, |_| Op::Keep);
        let own = std::iter::once(Entry::ask(op, self.key, id.0));
        let takes = own.chain(self.slot_claim.iter().flat_map(|it| it.requests(op)));
        for (part, mut take) in takes.enumerate().skip(done) {
            take.cookie = slot as u32;
            if !packet.push_entries(&[take], if part == 0 { records } else { &[] }) {
                return Err(part);
            }
        }
        Ok(())
    }

    /// Whether a majority has yet to grant some slot for a heartbeat that is no older than `since`.
    pub fn lacks_votes(&self, since: Instant) -> bool {
        let lacks = |proof: Option<Proof>| proof.is_none_or(|it| it.before() < since);
        lacks(self.votes.proof()) || (self.slot_claim.as_ref()).is_some_and(|it| lacks(it.proof()))
    }

    /// A watcher's answer to an entry of a heartbeat.
    pub fn count_answer(
        &mut self,
        cluster: &Cluster,
        now: Instant,
        origin: (HostIndex, &Heartbeat),
        answer: Entry,
    ) {
        if !self.live(cluster, now) {
            return;
        }
        let lease = (&self.lease, now);
        if answer.key == self.key {
            self.name_taken |= answer.id != self.birth.id.0 && answer.id != 0;
            if let Some(proof) = self
                .votes
                .add(&cluster.quorum(), origin, &answer.reading(), lease)
            {
                self.extend(now, proof.before(), Some(proof));
            }
        } else if let Some(claim) = &mut self.slot_claim
            && let Some(proof) = claim.count(cluster, origin, answer, lease)
        {
            // An open claim is younger than a lease, so its own has not lapsed.
            if matches!(claim.outcome, Outcome::Open(_)) {
                claim.outcome = Outcome::Won { reported: false };
            }
            self.lease.extend_claim(now, proof);
        }
    }

    pub fn count_departure(&mut self, cluster: &Cluster, now: Instant, departure: &Departure) {
        if self.live(cluster, now) {
            let proof = self.departures.add(&cluster.timing, departure);
            self.extend(now, departure.before(), proof);
        }
    }

    pub fn count_receipt(&mut self, cluster: &Cluster, now: Instant, proof: Proof) {
        if !self.live(cluster, now) {
            return;
        }
        self.unacknowledged.take_if(|it| *it <= proof.before());
        self.extend(now, self.proven.max(proof.before()), Some(proof));
        // The slack is what departures leave, since a watcher can go at any time.
        let lag = cluster.timing.interval() * cluster.timing.lag().into();
        self.left = (self.left).map(|it| it.saturating_sub(lag).max(Duration::from_nanos(1)));
    }

    fn extend(&mut self, now: Instant, proven: Instant, proof: Option<Proof>) {
        (self.proven, self.unproven) = (proven, 0);
        self.left = proof.and_then(|proof| self.lease.extend(now, proof));
    }

    pub fn next_step(
        &mut self,
        cluster: &Cluster,
        (now, contact): (Instant, Contact),
        packet: &mut Builder,
    ) -> Option<Step> {
        if self.live(cluster, now) {
            self.give_up(cluster, now, contact);
        }
        if self.ending.is_some() {
            return self.next_ending_step(cluster, packet);
        }
        let until = self.lease.deadline()?;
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
        if let Some(report) = self.mutes.next_report(id) {
            return Some(Step::Report(report));
        }
        let is_proven = |after: &mut Instant| self.proven > *after && self.mutes.cause().is_none();
        if self.prove_after.take_if(is_proven).is_some() {
            return Some(Step::Report(Report::Proven(id)));
        }
        // By now the gate obeys the lease of a claim that has won.
        let claim = self.slot_claim.as_mut()?;
        match claim.outcome {
            Outcome::Open(_) | Outcome::Won { reported: true } => None,
            Outcome::Won { reported: false } => {
                claim.outcome = Outcome::Won { reported: true };
                Some(Step::Report(Report::Won(id)))
            }
            Outcome::Lost(sent) if sent < claim.release_packets() => {
                claim.outcome = Outcome::Lost(sent + 1);
                claim.release(sent, Cause::Left, packet);
                Some(Step::Send)
            }
            Outcome::Lost(_) => {
                let blocked_by = claim.blocked_by();
                self.room = self.slot_claim.take()?.into_room();
                Some(Step::Report(Report::Lost(id, blocked_by)))
            }
        }
    }

    fn next_ending_step(&mut self, cluster: &Cluster, packet: &mut Builder) -> Option<Step> {
        let Birth { id, name, .. } = self.birth;
        let (death, done) = self.ending.as_mut()?;
        let (death, cause, step) = (*death, death.cause(), *done);
        *done += 1;
        // The goodbye is repeated so that the loss which the rule allows cannot hide it.
        let parts = self
            .slot_claim
            .as_ref()
            .map_or(1, SlotClaim::release_packets);
        let goodbyes = (usize::from(cluster.timing.max_lost) + 1) * parts;
        if step > goodbyes {
            return Some(Step::Report(Report::Ended(death)));
        }
        // The gate is shut before anyone is told.
        let Some(goodbye) = step.checked_sub(1) else {
            return Some(Step::Shut);
        };
        let part = goodbye % parts;
        if let Some(claim) = &self.slot_claim {
            claim.release(part, cause, packet);
        }
        // A standby that hears the goodbye must find every slot free.
        if part + 1 < parts {
            return Some(Step::Send);
        }
        // A switchover can end before any heartbeat has named the successor.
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
