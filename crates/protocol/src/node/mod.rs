//! All that a host decides besides its leases: verdicts, answers and roles.

mod bequest;
mod packets;
mod questions;
mod quorum;
mod roles;
mod silence;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crate::barrier::Barriers;
use crate::directory::Directory;
use crate::roles::{Effect, Roles};
use crate::succession::Succession;
use crate::wire::{Builder, Header, Kind, Record};
use crate::{
    BarrierState, Birth, Candidacy, Cause, Cluster, Command, Doubt, HostIndex, Incarnation,
    Instant, Ledger, Loss, LossCause, MAX_MEMBERS, Member, Name, Report, RoleView, Safeguard,
    Verdict, YieldReason,
};
pub use bequest::{Bequest, Resident};
pub use packets::Arrival;
pub use questions::Answer;
use questions::Question;
pub use quorum::Hearing;
use quorum::Quorum;

/// What the kernel holds at the moment of the call, however far behind the agent is.
pub trait Kernel {
    /// When a heartbeat last listed this incarnation.
    fn last_seen(&self, id: Incarnation) -> Instant;
    /// When a heartbeat last came from this host.
    fn host_last_seen(&self, host: HostIndex) -> Instant;
    /// The last rejected packet from this host's address, or from any address.
    fn last_rejected(&self, host: Option<HostIndex>) -> Option<Loss>;
    /// The last sign that a packet went unstamped, whoever sent it.
    fn last_loss(&self) -> Option<Loss>;
    /// Until when a host may hold any role although its claims do not count here, because the two
    /// configurations differ in the settings or in a watcher's address.
    fn stray_until(&self) -> Instant;
    /// What the gate of one of this host's incarnations obeys; zero if it is closed or shut.
    fn valid_until(&self, id: Incarnation) -> Instant;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Member(Member),
    Role(RoleView),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Output {
    /// Pass this to the [`Sender`](crate::Sender), in order.
    Command(Command),
    /// Under `quorum`, `to` may be this host.
    Send {
        to: HostIndex,
        packet: Vec<u8>,
    },
    /// Send this to our own address, from `port`, so that it comes in from outside.
    Barrier {
        way: usize,
        port: u16,
        packet: Vec<u8>,
    },
    /// Read the NIC's counters, starting now, and call [`Node::handle_counters`].
    ReadCounters,
    Event(Event),
    /// This host's incarnation holds the role until it ends.
    Granted {
        id: Incarnation,
        role: Name,
        epoch: Option<u64>,
    },
    /// This host's holder should stop its service and end, so that `to` can take over.
    Yield {
        id: Incarnation,
        to: HostIndex,
        reason: YieldReason,
    },
    /// This host's standby waits, because the holder of another role has its address of this place.
    AddressTaken {
        id: Incarnation,
        address: usize,
    },
    /// Write this to the disk, however long that takes, and call [`Node::handle_stored`].
    Store(Ledger),
    Surveyed(Hearing),
    Answer {
        question: u64,
        answer: Answer,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The name has an incarnation that is not proven dead.
    NameInUse(Member),
    /// An incarnation of the name is being born or ending on this host.
    NameBusy,
    Full,
    /// Under `sent`, only watchers hold roles.
    NotAWatcher,
}

/// An incarnation of this host, from `join` until its gate is shut.
#[derive(Clone, Copy, Debug)]
struct Local {
    birth: Birth,
    candidacy: Option<Candidacy>,
}

#[derive(Clone)]
pub struct Node {
    cluster: Cluster,
    header: Header,
    births: u64,
    locals: BTreeMap<Incarnation, Local>,
    directory: Directory,
    fingerprints: BTreeMap<u64, HostIndex>,
    succession: Succession,
    quorum: Quorum,
    /// From here to `last_provoked`, the fields serve the `sent` rule.
    roles: Roles,
    barriers: Barriers,
    last_round: Option<Instant>,
    /// When the complete round was sent that now waits for the counters.
    awaiting_counters: Option<Instant>,
    /// The last possible loss that the agent, rather than the kernel, noticed.
    loss: Loss,
    /// Hosts that run with a longer timeout, and when their silence starts to mean something.
    mismatched: BTreeMap<HostIndex, Instant>,
    /// The longer timeouts of those that have not been heard with ours since.
    longer_timeouts: BTreeMap<HostIndex, Duration>,
    last_provoked: Instant,
    questions: Vec<Question>,
    wake: Instant,
    outputs: VecDeque<Output>,
}

impl Node {
    /// `now` is read after the hooks are attached and any earlier agent of this host is gone.
    /// `session` is random.
    pub fn new(cluster: Cluster, now: Instant, session: u64) -> Self {
        Self {
            header: Header::template(&cluster, session),
            births: 0,
            locals: BTreeMap::new(),
            directory: Directory::default(),
            fingerprints: (cluster.hosts.iter().enumerate())
                .map(|(index, name)| (name.fingerprint(), HostIndex(index)))
                .collect(),
            succession: Succession::default(),
            quorum: Quorum::new(&cluster, now, session),
            roles: Roles::new(&cluster, now, session),
            barriers: Barriers::new(),
            last_round: None,
            awaiting_counters: None,
            loss: Loss {
                at: now,
                cause: LossCause::Start,
            },
            mismatched: BTreeMap::new(),
            longer_timeouts: BTreeMap::new(),
            last_provoked: Instant::ZERO,
            questions: Vec::new(),
            wake: now,
            outputs: VecDeque::new(),
            cluster,
        }
    }

    /// Takes over what an earlier agent of this host knew. Nothing counts as alive until heard.
    pub fn remember(&mut self, now: Instant, mut member: Member) {
        // A member that this host can never decide would hold its name for good.
        let decidable = self.can_judge() || member.verdict.is_dead();
        if decidable && self.directory.get(member.id).is_none() {
            member.heard = now;
            if !member.verdict.is_dead() {
                member.verdict = Verdict::Suspect(Doubt::Unheard);
            }
            self.directory.put(member);
            self.wake = now;
        }
    }

    /// Says goodbye for an earlier agent's incarnation, whose gate the caller has shut.
    pub fn disown(&mut self, now: Instant, id: Incarnation, name: Name) {
        let cause = Cause::AgentRestarted;
        self.bury(now, id, name, Some(self.cluster.me), cause);
        self.succession.defer_all(&self.cluster, now);
        if self.cluster.is_quorum() {
            return self.release(id, name, cause);
        }
        for watcher in self.cluster.other_watchers() {
            self.notify(watcher, Record::Goodbye { id, cause, name });
        }
    }

    /// Begins an incarnation, which the caller hands to [`Sender::admit`](crate::Sender::admit).
    pub fn join(
        &mut self,
        now: Instant,
        name: Name,
        candidacy: Option<Candidacy>,
    ) -> Result<Birth, Refusal> {
        if candidacy.is_some() && !self.can_judge() {
            return Err(Refusal::NotAWatcher);
        }
        if let Some(member) = self.directory.newest(name)
            && !member.verdict.is_dead()
        {
            return Err(Refusal::NameInUse(*member));
        }
        if self.locals.values().any(|local| local.birth.name == name) {
            return Err(Refusal::NameBusy);
        }
        if self.locals.len() >= MAX_MEMBERS {
            return Err(Refusal::Full);
        }
        // An id that could be guessed could be asked about, and proven dead, before its birth.
        self.births += 1;
        let seed = [self.header.session, self.births].map(u64::to_le_bytes);
        let serial = (self.cluster.key.tag(seed.as_flattened()) >> 16).max(1);
        let id = Incarnation::mint(&self.cluster.key, name, serial);
        let birth = Birth {
            id,
            name,
            born: now,
            addresses: candidacy.map(|it| it.addresses).unwrap_or_default(),
        };
        self.locals.insert(id, Local { birth, candidacy });
        Ok(birth)
    }

    pub fn handle_report(&mut self, now: Instant, report: Report) {
        let host = Some(self.cluster.me);
        match report {
            Report::Opened(id) => {
                let Some(&Local { birth, candidacy }) = self.locals.get(&id) else {
                    return;
                };
                self.record(
                    now,
                    Member {
                        id,
                        name: birth.name,
                        host,
                        verdict: Verdict::Alive,
                        heard: now,
                    },
                );
                if let Some(candidacy) = candidacy {
                    self.succession.enter(now, id, candidacy);
                }
            }
            Report::Won(id) => self.handle_win(now, id),
            Report::Lost(id, blocked_by) => self.handle_loss(now, id, blocked_by),
            Report::Limited(_) | Report::Proven(_) => return,
            Report::Ended(id, cause) => {
                if let Some(local) = self.locals.remove(&id) {
                    self.bury(now, id, local.birth.name, host, cause);
                }
            }
        }
        self.wake = now;
    }

    /// When to call [`handle_timeout`](Self::handle_timeout). Any other input can move it earlier.
    pub fn poll_timeout(&self) -> Instant {
        self.wake
    }

    pub fn handle_timeout(&mut self, now: Instant, kernel: &impl Kernel) {
        if now < self.wake {
            return;
        }
        self.wake = (self.succession).advance(&self.cluster, now, &self.directory);
        self.expire_questions(now, kernel);
        if self.cluster.is_quorum() {
            self.advance_quorum(now, kernel);
        } else if self.is_watcher() {
            self.advance_claims(now, kernel);
            self.watch(now, kernel);
        }
    }

    pub fn poll(&mut self) -> Option<Output> {
        while let Some(effect) = self.roles.poll() {
            let output = match effect {
                Effect::Command(command) => Output::Command(command),
                Effect::Granted(id, role) => {
                    self.grant(id, role, None);
                    continue;
                }
                Effect::Changed(view) => Output::Event(Event::Role(view)),
                Effect::Notice(to, record) => {
                    self.notify(to, record);
                    continue;
                }
            };
            self.outputs.push_back(output);
        }
        while let Some(output) = self.succession.poll() {
            if let Output::Command(Command::Stand(id, _)) = output {
                self.note_change(id);
            }
            self.outputs.push_back(output);
        }
        self.push_news();
        self.outputs.pop_front().or_else(|| {
            let (way, port, nonce) = self.barriers.poll_send()?;
            let packet = self.seal(Kind::Barrier, nonce, &[]);
            Some(Output::Barrier { way, port, packet })
        })
    }

    /// Every incarnation that may be alive, and the last of each name that has none.
    pub fn members(&self) -> Vec<Member> {
        self.directory.present()
    }

    pub fn barriers(&self) -> BarrierState {
        self.barriers.state()
    }

    fn is_watcher(&self) -> bool {
        self.cluster.is_watcher(self.cluster.me)
    }

    fn can_judge(&self) -> bool {
        self.cluster.is_quorum() || self.is_watcher()
    }

    /// The undecided incarnations that are not this agent's own.
    fn remote(&self) -> impl Iterator<Item = &Member> {
        (self.directory.undecided()).filter(|member| !self.locals.contains_key(&member.id))
    }

    fn wake_by(&mut self, time: Instant) {
        self.wake = self.wake.min(time);
    }

    /// Stores a member, and announces it if its verdict or the reason for it is new.
    fn record(&mut self, now: Instant, member: Member) {
        let known = self.directory.get(member.id).copied();
        if known.is_some_and(|known| known.host != member.host) {
            self.note_change(member.id);
        }
        let known = known.map(|known| known.verdict);
        if known != Some(member.verdict) {
            self.outputs.push_back(Output::Event(Event::Member(member)));
            self.note_change(member.id);
            // The line for a role may have changed.
            if self.stand_of(member.id).is_some() {
                self.wake_by(now);
            }
        }
        if known.is_none() && self.cluster.is_quorum() {
            self.begin_probe(now, member.id);
        }
        self.directory.put(member);
    }

    fn bury(
        &mut self,
        now: Instant,
        id: Incarnation,
        name: Name,
        host: Option<HostIndex>,
        cause: Cause,
    ) {
        if !self.is_dead(id) {
            // If its host is paused, this waits there, and is among the first things that it sees.
            if let (Cause::Silent | Cause::Unheard, Some(host)) = (cause, host)
                && self.is_watcher()
                && host != self.cluster.me
                && self.cluster.keeps(Safeguard::Tombstones)
            {
                self.notify(
                    host,
                    Record::Stop {
                        id,
                        cause: Cause::ToldDead,
                    },
                );
            }
            self.record(
                now,
                Member {
                    id,
                    name,
                    host,
                    verdict: Verdict::Dead(cause),
                    heard: self.directory.get(id).map_or(now, |known| known.heard),
                },
            );
        }
        self.roles.handle_death(&self.cluster, now, id);
        if let Some(role) = self.succession.handle_death(&self.cluster, now, id)
            && self.cluster.is_quorum()
        {
            self.handle_vacancy(now, role, id, cause);
        }
        self.forget_quorum_member(id);
    }

    fn is_dead(&self, id: Incarnation) -> bool {
        (self.directory.get(id)).is_some_and(|member| member.verdict.is_dead())
    }

    fn may_live(&self, id: Incarnation) -> bool {
        (self.directory.get(id)).is_some_and(|member| !member.verdict.is_dead())
    }

    fn notify(&mut self, to: HostIndex, record: Record) {
        self.notify_all(to, &[record]);
    }

    fn notify_all(&mut self, to: HostIndex, records: &[Record]) {
        let packet = self.seal(Kind::Notice, 0, records);
        self.outputs.push_back(Output::Send { to, packet });
    }

    fn seal(&self, kind: Kind, sequence: u64, records: &[Record]) -> Vec<u8> {
        let header = Header {
            kind,
            sequence,
            ..self.header
        };
        let mut builder = Builder::default();
        let listed = match records {
            [Record::Stop { id, .. }] => Some(*id),
            _ => None,
        };
        assert!(builder.push(listed, records));
        builder.finish(&header, &self.cluster.key).to_vec()
    }
}
