//! Heartbeats out, proof in, leases to the gates. Nothing here allocates after [`Sender::new`].

mod claim;
mod contact;
mod member;
mod mutes;
mod pace;

use std::time::Duration;

use safetimer_safety::heartbeats::{Heartbeats, Listed};
use safetimer_safety::quorum::{Tokens, Votes};
use safetimer_safety::sent::{Departures, Order, Progress, Receipt};

use crate::tracepoints::Need;
use crate::wire::{Builder, Entry, Header, Kind, Op, Packet, SlotKey};
use crate::{
    Action, Birth, Cluster, Command, HostIndex, Incarnation, Instant, MAX_MEMBERS, OwnClock,
    Report, Rules, SenderSnapshot, Watchers,
};
use claim::{Outcome, Room};
use contact::Answers;
pub use contact::Contact;
use member::{Member, Step};
use pace::Pace;

/// Applications cannot make a host send heartbeats closer together than this.
const ASKED_GAP: Duration = Duration::from_millis(5);

#[derive(Clone)]
pub struct Sender {
    cluster: Cluster,
    header: Header,
    builder: Builder,
    /// Indexed by slot. It grows within its capacity, so an idle host touches little of it.
    members: Vec<Option<Member>>,
    /// One for each member that may yet be admitted.
    rooms: Vec<Room>,
    heartbeats: Heartbeats,
    order: Order,
    departures: Need,
    host_key: SlotKey,
    answers: Answers,
    /// When the latest heartbeat began, not counting repeats.
    began: Instant,
    last_sent: Instant,
    next_beat: Instant,
    pace: Pace,
    /// Until then, leases of a shorter timeout may run, so heartbeats are repeated after that gap.
    haste: (Instant, Duration),
    /// Heartbeats to send ahead of the schedule.
    extra_beats: u8,
    /// The slot, and the part of its member, at which the next packet of a heartbeat in progress
    /// starts.
    next_batch: Option<(usize, usize)>,
}

impl Sender {
    pub fn new(cluster: Cluster, session: u64) -> Self {
        Self {
            header: Header::template(&cluster, session),
            host_key: SlotKey::host(cluster.name(cluster.me)),
            answers: Answers::default(),
            began: Instant::ZERO,
            last_sent: Instant::ZERO,
            cluster,
            builder: Builder::default(),
            members: Vec::with_capacity(MAX_MEMBERS),
            rooms: (0..MAX_MEMBERS).map(|_| Room::new()).collect(),
            heartbeats: Heartbeats::default(),
            order: Order::default(),
            departures: Need::default(),
            next_beat: Instant::ZERO,
            pace: Pace::default(),
            haste: (Instant::ZERO, Duration::ZERO),
            extra_beats: 0,
            next_batch: None,
        }
    }

    pub fn set_hardware_address(&mut self, address: [u8; 6]) {
        self.header.hardware_address = address;
    }

    /// Starts heartbeats for a new incarnation, whose gate is closed, and returns its slot.
    ///
    /// # Panics
    /// Past [`MAX_MEMBERS`], which [`Node::join`](crate::Node::join) refuses.
    pub fn admit(&mut self, birth: Birth) -> usize {
        let slot = self.members.iter().position(Option::is_none);
        let slot = slot.unwrap_or_else(|| {
            assert!(self.members.len() < MAX_MEMBERS);
            self.members.push(None);
            self.members.len() - 1
        });
        let (first, room) = (
            self.header.sequence + 1,
            self.rooms.pop().unwrap_or_default(),
        );
        self.members[slot] = Some(Member::new(&self.cluster, birth, first, room));
        self.extra_beats = self.cluster.timing.lag() + 1;
        slot
    }

    /// Like [`admit`](Self::admit). The gate is read after the earlier agent has given up
    /// extending it, and its deadline is zero if it is shut.
    pub fn restore(
        &mut self,
        saved: SenderSnapshot,
        gate: (Instant, OwnClock),
        tokens: impl Iterator<Item = Tokens>,
    ) -> usize {
        let slot = self.admit(saved.birth);
        let member = self.members[slot].as_mut().expect("it has been admitted");
        member.restore(&self.cluster, saved, gate, tokens);
        slot
    }

    /// What the member needs to resume, for [`restore`](Self::restore).
    pub fn tokens(&self, slot: usize) -> impl Iterator<Item = Tokens> {
        let member = self.members[slot].iter();
        member.flat_map(Member::votes).map(Votes::tokens)
    }

    /// The node needs it through [`Kernel::contact`](crate::Kernel::contact).
    pub fn contact(&self) -> Contact {
        self.answers.contact()
    }

    /// Those that each packet is for, under `quorum`.
    pub fn watchers(&self) -> Watchers {
        self.cluster.rules().watchers
    }

    /// Answers to earlier heartbeats have the old label, and no longer count.
    fn follow_rules(&mut self, now: Instant, rules: Rules) {
        let (old, left) = (
            self.cluster.timing,
            self.cluster.digest() != rules.label.base,
        );
        self.cluster.adopt(rules);
        self.header = Header {
            sequence: self.header.sequence,
            ..Header::template(&self.cluster, self.header.session)
        };
        for member in self.members.iter_mut().flatten() {
            member.follow_rules(&self.cluster, now, left);
        }
        (self.pace, self.next_batch, self.next_beat) = (Pace::default(), None, now);
        self.haste = (now + old.lease(), old.interval() / 4);
    }

    pub fn handle_command(&mut self, now: Instant, command: Command) {
        match command {
            Command::Stand(id, stand) => {
                if let Some(member) = self.live_member(now, id) {
                    member.stand = Some(stand);
                    self.beat_soon();
                }
            }
            Command::ClaimSlots(id, role, claim) => {
                let (timing, trip) = (self.cluster.timing, self.answers.trip(&self.cluster));
                let outcome = Outcome::Open(now + timing.lease().min(timing.slack() + trip));
                if let Some(member) = self.live_member(now, id) {
                    member.claim_slots(claim, role, outcome);
                    self.beat_soon();
                }
            }
            Command::Concede(id) => {
                if let Some(member) = self.live_member(now, id) {
                    member.concede(now);
                }
            }
            Command::Claim(id, claim) => {
                if let Some(member) = self.live_member(now, id) {
                    member.claim = claim;
                    self.beat_soon();
                }
            }
            Command::Deadline(id, until, cause) => {
                if let Some(member) = self.live_member(now, id) {
                    member.lease.set_deadline(now, until, cause);
                }
            }
            Command::Limit(id, until) => {
                if let Some(member) = self.live_member(now, id) {
                    member.lease.set_limit(now, until);
                    member.limited = true;
                }
            }
            Command::Prove(id, after) => {
                if let Some(member) = self.live_member(now, id) {
                    member.prove_after = Some(after);
                    // Under `sent`, `max_lost` heartbeats would cover a shorter burst of loss.
                    if self.began <= after && self.cluster.is_quorum() {
                        self.next_beat = self.next_beat.min(now.max(self.began + ASKED_GAP));
                    }
                }
            }
            Command::End(id, cause) => {
                if let Some(member) = self.live_member(now, id) {
                    member.end(cause);
                }
            }
            Command::Noted(id) => {
                if let Some(member) = self.live_member(now, id) {
                    member.mutes.note_read();
                }
            }
            Command::Rules(rules) => self.follow_rules(now, rules),
            Command::Beat => self.beat_soon(),
        }
    }

    /// A packet that came from this watcher's address. `now` is read after it is in hand. Returns
    /// whether it shows that the watcher has just heard this host, and under `quorum` can vote.
    pub fn handle_ack(&mut self, now: Instant, watcher: HostIndex, bytes: &[u8]) -> bool {
        let cluster = &self.cluster;
        let Ok(packet) = Packet::open(bytes, cluster) else {
            return false;
        };
        let expected = Header {
            kind: Kind::Ack,
            sender: cluster.name(watcher).fingerprint(),
            sequence: packet.header.sequence,
            ..self.header
        };
        if !cluster.is_quorum() {
            // This host's MAC address may have changed since.
            let hardware_address = packet.header.hardware_address;
            let expected = Header {
                hardware_address,
                ..expected
            };
            let is_ours = packet.header == expected && cluster.listeners().any(|it| it == watcher);
            if is_ours {
                self.count_receipt(now, watcher, &packet);
            }
            return is_ours && self.heartbeats.find(expected.sequence).is_some();
        }
        let is_ours = packet.header == expected && cluster.is_watcher(watcher);
        let Some(heartbeat) = self.heartbeats.find(expected.sequence).filter(|_| is_ours) else {
            return false;
        };
        let mut heard = false;
        for answer in (packet.entries()).filter(|it| matches!(it.op, Op::Take | Op::Keep)) {
            if answer.key == self.host_key {
                let trip = now.since(heartbeat.before());
                heard = answer.granted.is_some() && trip <= cluster.timing.lease();
                // Members that are muted may have been left out.
                if heard && self.answers.add(cluster, now, watcher, trip) {
                    self.extra_beats = self.extra_beats.max(1);
                }
            } else if let Some(Some(member)) = self.members.get_mut(answer.cookie as usize)
                && expected.sequence >= member.first_sequence
            {
                member.count_answer(cluster, now, (watcher, heartbeat), answer);
            }
        }
        heard
    }

    fn count_receipt(&mut self, now: Instant, watcher: HostIndex, ack: &Packet<'_>) {
        let cluster = &self.cluster;
        let (heartbeat, listeners) = ((ack.authentic, ack.header.sequence), cluster.listeners());
        let receipt = Receipt::collect(
            &mut self.heartbeats,
            heartbeat,
            (watcher, listeners.count()),
        );
        for (slot, member) in self.members.iter_mut().enumerate() {
            if let Some((member, receipt)) = member.as_mut().zip(receipt)
                && let Some(proof) = receipt.proof_for(slot, member.first_sequence)
            {
                member.count_receipt(cluster, now, proof);
            }
        }
    }

    /// Under `sent`: when an acknowledgement is next overdue, or has been since.
    fn acknowledgement_due(&self) -> Instant {
        let awaited = self
            .members
            .iter()
            .flatten()
            .filter_map(|it| it.unacknowledged);
        let patience = self.cluster.timing.interval() / 4;
        awaited.min().map_or(Instant::NEVER, |it| it + patience)
    }

    /// Under `sent`: the heartbeat has left the NIC for this watcher. `now` is read after the proof
    /// is in hand.
    pub fn handle_proof(&mut self, now: Instant, sequence: u64, watcher: HostIndex) {
        let cluster = &self.cluster;
        if cluster.is_quorum() || cluster.listeners().all(|it| it != watcher) {
            return;
        }
        let listener = (watcher, cluster.listeners().count());
        let progress = self.order.confirm(&mut self.heartbeats, sequence, listener);
        for (slot, member) in self.members.iter_mut().enumerate() {
            match (member, &progress) {
                (_, Progress::Waiting) => return,
                (Some(member), Progress::OutOfOrder) => member.departures = Departures::default(),
                (Some(member), Progress::Left(it)) if it.lists(slot, member.first_sequence) => {
                    member.count_departure(cluster, now, it);
                }
                _ => {}
            }
        }
    }

    /// The next thing to do. `now` is read before the call, and becomes a heartbeat's `before`.
    pub fn poll(&mut self, now: Instant) -> Option<Action<'_>> {
        let (cluster, builder) = (&self.cluster, &mut self.builder);
        let present = (now, self.answers.contact());
        let step = (self.members.iter_mut().enumerate()).find_map(|(slot, member)| {
            Some((slot, member.as_mut()?.next_step(cluster, present, builder)?))
        });
        let Some((slot, step)) = step else {
            let in_doubt = now >= self.acknowledgement_due();
            if !cluster.is_quorum()
                && let Some(on) = self.departures.update(&cluster.timing, now, in_doubt)
            {
                return Some(Action::ProveDepartures(on));
            }
            return self.heartbeat(now);
        };
        Some(match step {
            Step::Extend(until, left) => Action::Extend { slot, until, left },
            Step::Shut => Action::Shut { slot },
            // In a heartbeat, a release forestalls a take that is still on its way, by taking the slot
            // first. A member that is muted must not: its successor may be muted too.
            Step::Send if self.cluster.is_quorum() => {
                self.header.sequence += 1;
                match self.members[slot].as_ref().and_then(|it| it.mutes.cause()) {
                    Some(_) => self.seal(Kind::Question),
                    None => self.seal(Kind::QuorumHeartbeat),
                }
            }
            Step::Send => self.seal(Kind::Notice),
            Step::Report(report) => {
                if matches!(report, Report::Ended(..)) {
                    (self.rooms).extend(self.members[slot].take().map(Member::into_room));
                }
                Action::Report { slot, report }
            }
        })
    }

    /// When to call [`poll`](Self::poll) again, once it has returned `None`. A lapse needs no
    /// timer to be safe; waking for it only makes the goodbye prompt.
    pub fn poll_timeout(&self, now: Instant) -> Instant {
        let ends = self.members.iter().flatten();
        ends.map(Member::next_change)
            .chain([self.acknowledgement_due()])
            .filter(|end| *end > now)
            .fold(self.next_beat.min(self.next_repeat()), Instant::min)
    }

    /// Its length under the rules in force.
    pub fn lease(&self) -> Duration {
        self.cluster.timing.lease()
    }

    /// How much of a lease is left when the latest heartbeat is proven with no delay.
    pub fn slack(&self) -> Duration {
        self.pace.slack(&self.cluster)
    }

    fn beat_soon(&mut self) {
        self.extra_beats = self.extra_beats.max(1);
    }

    fn live_member(&mut self, now: Instant, id: Incarnation) -> Option<&mut Member> {
        let mut members = self.members.iter_mut().flatten();
        let member = members.find(|it| it.birth.id == id)?;
        member.live(&self.cluster, now).then_some(member)
    }

    /// When to repeat a heartbeat that a majority has not granted, so that loss does not use up the
    /// slack an interval at a time.
    fn next_repeat(&self) -> Instant {
        let cluster = &self.cluster;
        let lacks = |member: &Member| member.lacks_votes(self.began);
        if cluster.is_quorum() && self.members.iter().flatten().any(lacks) {
            let (until, gap) = self.haste;
            let usual = cluster.timing.interval() / 4;
            self.last_sent
                + if self.last_sent < until {
                    gap.min(usual)
                } else {
                    usual
                }
        } else {
            Instant::NEVER
        }
    }

    /// Builds the next packet of a heartbeat. A host without members sends one too: its rivals
    /// must be able to tell it from a silent host.
    fn heartbeat(&mut self, now: Instant) -> Option<Action<'_>> {
        let (first, mut done) = match self.next_batch.take() {
            Some(place) => place,
            None if now >= self.next_beat || self.extra_beats > 0 => {
                self.extra_beats = self.extra_beats.saturating_sub(1);
                let (late, members) = (now.since(self.next_beat), self.members.iter().flatten());
                self.next_beat = self.pace.beat(&self.cluster, now, late, members.count());
                self.began = now;
                (0, 0)
            }
            None if now >= self.next_repeat() => (0, 0),
            None => return None,
        };
        self.last_sent = now;
        self.header.sequence += 1;
        let quorum = self.cluster.is_quorum();
        if quorum && (first, done) == (0, 0) {
            let host = Entry::ask(Op::Take, self.host_key, Entry::HOST);
            assert!(self.builder.push_entries(&[host], &[]));
        }
        let mut listed = Listed::default();
        for (slot, member) in self.members.iter_mut().enumerate().skip(first) {
            let place = (slot, std::mem::take(&mut done));
            let is_due = |it: &&mut Member| it.is_to_be_listed(now, self.answers.contact());
            let Some(member) = member.as_mut().filter(is_due) else {
                continue;
            };
            if let Err(done) = member.list(&self.cluster, now, place, &mut self.builder) {
                self.next_batch = Some((slot, done));
                break;
            }
            member.note_listed(&self.cluster, now);
            listed.add(slot);
        }
        self.heartbeats.add(self.header.sequence, now, listed);
        Some(self.seal(if quorum {
            Kind::QuorumHeartbeat
        } else {
            Kind::SentHeartbeat
        }))
    }

    fn seal(&mut self, kind: Kind) -> Action<'_> {
        self.header.kind = kind;
        let packet = self.builder.finish(&self.header, &self.cluster.key);
        Action::Send { kind, packet }
    }
}
