//! Heartbeats out, proof in, leases to the gates. Nothing here allocates after [`Sender::new`].

mod bid;
mod flight;
mod lease;
mod member;
mod pace;
mod votes;

use std::time::Duration;

use crate::wire::{Builder, Entry, Header, Kind, Op, SlotKey};
use crate::{Addresses, Cause, ClaimId, Cluster, HostIndex, Incarnation, Instant, Name, Stand};
use bid::{Bid, Outcome};
use flight::{Flight, Flights, Progress};
use member::{Member, Step};
use pace::Pace;

/// The most members that one host runs at a time.
pub const MAX_MEMBERS: usize = 256;
/// Applications cannot make a host send heartbeats closer together than this.
const ASKED_GAP: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Birth {
    pub id: Incarnation,
    pub name: Name,
    /// Read before anyone could know the id. A watcher may count the id's silence from the moment
    /// it is asked about it, so the first deadline cannot start later.
    pub born: Instant,
    /// Each of its claims covers these. A snapshot has them in the member's terms.
    #[serde(skip)]
    pub addresses: Addresses,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Claim {
    pub role: Name,
    pub id: ClaimId,
    pub holding: bool,
}

/// A member whose gate an earlier agent has opened and handed over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Legacy {
    pub birth: Birth,
    pub stand: Option<Stand>,
    /// The claim by which it holds its role.
    pub claim: Option<Claim>,
    /// As in the latest [`Command::Deadline`].
    pub deadline: (Instant, Cause),
    /// As in the latest [`Command::Limit`].
    pub limit: Instant,
}

/// From the rest of the agent to the sender. One about an incarnation that has ended is ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    /// Carry this in the member's heartbeats.
    Stand(Incarnation, Stand),
    /// Under `sent`: carry this claim in the member's heartbeats, in place of any other.
    Claim(Incarnation, Option<Claim>),
    /// Under `quorum`: try to take the slots of the role and of the member's addresses. The member
    /// has no other bid.
    Bid(Incarnation, Name, ClaimId),
    /// Release a bid that has won, and report `Lost`. The role must never have been granted for it.
    Concede(Incarnation),
    /// Set the member's own deadline, and the cause to give if it passes.
    Deadline(Incarnation, Instant, Cause),
    /// Set the application's deadline, which holds beside that one, and report `Limited`.
    Limit(Incarnation, Instant),
    /// Report `Proven` once a heartbeat that was built after this time is.
    Prove(Incarnation, Instant),
    End(Incarnation, Cause),
    /// Send a heartbeat without waiting for the interval.
    Beat,
}

/// From the sender to the [`Node`](crate::Node).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Report {
    /// The first proof has opened the gate.
    Opened(Incarnation),
    /// The member's bid has a majority. Its gate now closes when either lease lapses.
    Won(Incarnation),
    /// With the place of an address and the claim that has it, if only that was in the way.
    Lost(Incarnation, Option<(usize, ClaimId)>),
    /// The gate obeys the application's latest deadline.
    Limited(Incarnation),
    /// The heartbeat that the application asked for was proven within the lease.
    Proven(Incarnation),
    /// The gate is shut.
    Ended(Incarnation, Cause),
}

/// The caller finishes each action before it asks for the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action<'a> {
    /// Write `valid_until`. `left` is how much of the lease remained, if a proof extended it.
    Extend {
        slot: usize,
        until: Instant,
        left: Option<Duration>,
    },
    Shut {
        slot: usize,
    },
    /// Send this packet to every watcher under `quorum`, and to [`Cluster::listeners`] under `sent`.
    Send {
        kind: Kind,
        packet: &'a [u8],
    },
    /// After [`Report::Ended`] the slot is free.
    Report {
        slot: usize,
        report: Report,
    },
}

#[derive(Clone)]
pub struct Sender {
    cluster: Cluster,
    header: Header,
    builder: Builder,
    /// Indexed by slot. It grows within its capacity, so an idle host touches little of it.
    members: Vec<Option<Member>>,
    flights: Flights,
    host_key: SlotKey,
    /// When the latest heartbeat began, not counting repeats.
    began: Instant,
    last_sent: Instant,
    next_beat: Instant,
    pace: Pace,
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
            began: Instant::ZERO,
            last_sent: Instant::ZERO,
            cluster,
            builder: Builder::default(),
            members: Vec::with_capacity(MAX_MEMBERS),
            flights: Flights::new(),
            next_beat: Instant::ZERO,
            pace: Pace::default(),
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
        self.members[slot] = Some(Member::new(&self.cluster, birth, self.header.sequence + 1));
        self.extra_beats = self.cluster.timing.lag() + 1;
        slot
    }

    /// Like [`admit`](Self::admit). `valid_until` is read from the gate, after the earlier agent has
    /// given up extending it, and is zero if it is shut. A lease that has lapsed stays lapsed.
    pub fn inherit(&mut self, legacy: Legacy, valid_until: Instant) -> usize {
        let slot = self.admit(legacy.birth);
        let member = self.members[slot].as_mut().expect("it has been admitted");
        member.inherit(&self.cluster, legacy, valid_until);
        slot
    }

    pub fn handle_command(&mut self, now: Instant, command: Command) {
        match command {
            Command::Stand(id, stand) => {
                if let Some(member) = self.live_member(now, id) {
                    member.stand = Some(stand);
                    self.beat_soon();
                }
            }
            Command::Bid(id, role, claim) => {
                let outcome = Outcome::Open(now + self.cluster.timing.slack());
                let cluster = &self.cluster;
                if let Some(member) = live_member(&mut self.members, cluster, now, id) {
                    let addresses = &member.birth.addresses;
                    let bid = || Bid::new(cluster, claim, role, addresses, outcome);
                    member.bid.get_or_insert_with(bid);
                    self.beat_soon();
                }
            }
            Command::Concede(id) => {
                if let Some(member) = self.live_member(now, id) {
                    member.concede();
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
                    member.lease.set_deadline(until, cause);
                }
            }
            Command::Limit(id, until) => {
                if let Some(member) = self.live_member(now, id) {
                    member.lease.set_limit(until);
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
                    member.ending = Some((cause, 0));
                }
            }
            Command::Beat => self.beat_soon(),
        }
    }

    /// Under `quorum`: a packet that came from this watcher's address. `now` is read after it is in
    /// hand. Returns whether it shows that the watcher has just heard this host, and can vote.
    pub fn handle_ack(&mut self, now: Instant, watcher: HostIndex, bytes: &[u8]) -> bool {
        let cluster = &self.cluster;
        let Ok(packet) = cluster.decode(bytes) else {
            return false;
        };
        let expected = Header {
            kind: Kind::Ack,
            sender: cluster.name(watcher).fingerprint(),
            sequence: packet.header.sequence,
            ..self.header
        };
        let before = self.flights.before(expected.sequence);
        let Some(before) =
            before.filter(|_| packet.header == expected && cluster.is_watcher(watcher))
        else {
            return false;
        };
        let mut heard = false;
        for answer in packet.entries().filter(|answer| answer.op == Op::Take) {
            if answer.key == self.host_key {
                heard = answer.granted && now <= before + cluster.timing.lease();
            } else if let Some(Some(member)) = self.members.get_mut(answer.cookie as usize)
                && expected.sequence >= member.first_sequence
            {
                member.count(cluster, now, (watcher, before), answer);
            }
        }
        heard
    }

    /// Under `sent`: the heartbeat has left the NIC for this watcher. `now` is read after the proof
    /// is in hand.
    pub fn handle_proof(&mut self, now: Instant, sequence: u64, watcher: HostIndex) {
        let progress = self.flights.confirm(&self.cluster, sequence, watcher);
        self.apply(now, progress);
    }

    /// The next thing to do. `now` is read before the call, and becomes a heartbeat's `before`.
    pub fn poll(&mut self, now: Instant) -> Option<Action<'_>> {
        let (cluster, builder) = (&self.cluster, &mut self.builder);
        let step = (self.members.iter_mut().enumerate()).find_map(|(slot, member)| {
            Some((slot, member.as_mut()?.next_step(cluster, now, builder)?))
        });
        let Some((slot, step)) = step else {
            return self.heartbeat(now);
        };
        Some(match step {
            Step::Extend(until, left) => Action::Extend { slot, until, left },
            Step::Shut => Action::Shut { slot },
            // As a renewal, a release makes every earlier attempt to take the slot stale.
            Step::Send if self.cluster.is_quorum() => {
                self.header.sequence += 1;
                self.seal(Kind::Renewal)
            }
            Step::Send => self.seal(Kind::Notice),
            Step::Report(report) => {
                if matches!(report, Report::Ended(..)) {
                    self.members[slot] = None;
                }
                Action::Report { slot, report }
            }
        })
    }

    /// When to call [`poll`](Self::poll) again, once it has returned `None`. A lapse needs no
    /// timer to be safe; waking for it only makes the goodbye prompt.
    pub fn poll_timeout(&self, now: Instant) -> Instant {
        let ends = self.members.iter().flatten();
        ends.map(|member| member.next_change(&self.cluster))
            .filter(|end| *end > now)
            .fold(self.next_beat.min(self.next_repeat()), Instant::min)
    }

    /// How much of a lease is left when the latest heartbeat is proven with no delay.
    pub fn slack(&self) -> Duration {
        self.pace.slack(&self.cluster)
    }

    fn beat_soon(&mut self) {
        self.extra_beats = self.extra_beats.max(1);
    }

    fn live_member(&mut self, now: Instant, id: Incarnation) -> Option<&mut Member> {
        live_member(&mut self.members, &self.cluster, now, id)
    }

    fn apply(&mut self, now: Instant, progress: Progress) {
        for (slot, member) in self.members.iter_mut().enumerate() {
            let Some(member) = member else { continue };
            match &progress {
                Progress::Waiting => return,
                Progress::OutOfOrder => member.lease.restart_count(),
                Progress::Proven(flight) => {
                    let listed = flight.lists(slot) && flight.sequence >= member.first_sequence;
                    if listed && member.live(&self.cluster, now) {
                        member.left = member.lease.prove(&self.cluster, now, flight.before);
                    }
                }
            }
        }
    }

    /// When to repeat a renewal that a majority has not granted, so that loss does not use up the
    /// slack an interval at a time.
    fn next_repeat(&self) -> Instant {
        let cluster = &self.cluster;
        let lacks = |member: &Member| member.lacks_votes(self.began);
        if cluster.is_quorum() && self.members.iter().flatten().any(lacks) {
            self.last_sent + cluster.timing.interval() / 4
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
        let mut flight = Flight::new(self.header.sequence, now);
        for (slot, member) in self.members.iter_mut().enumerate().skip(first) {
            let place = (slot, std::mem::take(&mut done));
            let Some(member) = member else { continue };
            if let Err(done) = member.list(&self.cluster, now, place, &mut self.builder) {
                self.next_batch = Some((slot, done));
                break;
            }
            member.lease.note_heartbeat();
            flight.list(slot);
        }
        self.flights.launch(flight);
        Some(self.seal(if quorum {
            Kind::Renewal
        } else {
            Kind::Heartbeat
        }))
    }

    fn seal(&mut self, kind: Kind) -> Action<'_> {
        self.header.kind = kind;
        let packet = self.builder.finish(&self.header, &self.cluster.key);
        Action::Send { kind, packet }
    }
}

fn live_member<'a>(
    members: &'a mut [Option<Member>],
    cluster: &Cluster,
    now: Instant,
    id: Incarnation,
) -> Option<&'a mut Member> {
    let member = members.iter_mut().flatten().find(|it| it.birth.id == id)?;
    member.live(cluster, now).then_some(member)
}
