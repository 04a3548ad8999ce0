//! The thread that owns the [`Sender`]. Reading the clock, using it, and each effect are steps.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use safetimer_weakened::wire::{Kind, Op, Packet};
use safetimer_weakened::{
    Action, Birth, Cause, Command, Contact, Deadline, HostIndex, Incarnation, Instant, Kernel,
    Report, Sender, SenderSnapshot,
};

use super::Input;
use crate::Removal;
use crate::kernel::HostKernel;
use crate::network::Frame;
use crate::profile::{KEY, Profile};
use crate::world::{Part, World};

#[derive(Clone)]
pub enum Order {
    /// With the member's first deadline, if it has a watchdog.
    Admit(Box<Birth>, Option<Command>),
    Command(Command),
}

pub enum Proof {
    /// The heartbeat with this sequence number has left for the watcher.
    Departure(HostIndex, u64),
    Ack(HostIndex, Rc<[u8]>),
}

enum Call {
    Order(Order),
    Proof(Proof),
    Poll,
}

enum Effect {
    Write(Incarnation, Deadline),
    Contact(Contact),
    ProveDepartures(bool),
    Shut(Incarnation),
    Send(usize, Frame),
    Report(Report),
}

pub struct HeartbeatThread {
    sender: Sender,
    pub orders: VecDeque<Order>,
    pub proofs: VecDeque<Proof>,
    slots: BTreeMap<usize, Incarnation>,
    /// Copies of the sender's, for an upgrade.
    deadlines: BTreeMap<Incarnation, (Instant, Cause)>,
    /// The next call, and the reading of the clock that it will get.
    call: Option<(Call, Instant)>,
    effects: VecDeque<Effect>,
    /// The last poll had nothing to do, and no input has come since.
    idle_until: Instant,
}

impl HeartbeatThread {
    pub fn new(sender: Sender) -> Self {
        Self {
            sender,
            orders: VecDeque::new(),
            proofs: VecDeque::new(),
            slots: BTreeMap::new(),
            deadlines: BTreeMap::new(),
            call: None,
            effects: VecDeque::new(),
            idle_until: Instant::ZERO,
        }
    }

    pub fn is_at_rest(&self) -> bool {
        let has_work = self.call.is_some() || self.idle_until == Instant::ZERO;
        !has_work && self.orders.is_empty() && self.effects.is_empty()
    }

    /// The member's own deadline, and its application's.
    pub fn deadlines_of(&self, id: Incarnation) -> ((Instant, Cause), Instant) {
        let own = self.deadlines.get(&id).copied();
        (
            own.unwrap_or((Instant::NEVER, Cause::Watchdog)),
            Instant::NEVER,
        )
    }

    pub fn restore(&mut self, sender: Sender, members: &[SenderSnapshot], kernel: &HostKernel) {
        let old = std::mem::replace(self, Self::new(sender));
        self.deadlines = old.deadlines;
        for member in members {
            let id = member.birth.id;
            let slot = old
                .slots
                .iter()
                .find(|(_, it)| **it == id)
                .expect("it runs")
                .0;
            let (gate, tokens) = (
                (kernel.valid_until(id), kernel.own_clock(id)),
                old.sender.tokens(*slot),
            );
            (self.slots).insert(self.sender.restore(*member, gate, tokens), id);
        }
    }

    fn command(&mut self, now: Instant, command: Command) {
        if let Command::Deadline(id, until, cause) = command {
            self.deadlines.insert(id, (until, cause));
        }
        self.sender.handle_command(now, command);
    }

    fn make(&mut self, call: Call, now: Instant, host: usize, profile: &Profile) {
        self.idle_until = Instant::ZERO;
        match call {
            Call::Order(Order::Admit(birth, deadline)) => {
                self.slots.insert(self.sender.admit(*birth), birth.id);
                if let Some(deadline) = deadline {
                    self.command(now, deadline);
                }
            }
            Call::Order(Order::Command(command)) => self.command(now, command),
            Call::Proof(Proof::Departure(watcher, sequence)) => {
                self.sender.handle_proof(now, sequence, watcher);
            }
            Call::Proof(Proof::Ack(watcher, ack)) => {
                self.sender.handle_ack(now, watcher, &ack);
                self.effects
                    .push_back(Effect::Contact(self.sender.contact()));
            }
            Call::Poll => match self.sender.poll(now) {
                None => self.idle_until = self.sender.poll_timeout(now),
                Some(Action::Extend { slot, until, .. }) => {
                    (self.effects).push_back(Effect::Write(self.slots[&slot], until));
                }
                Some(Action::Shut { slot }) => {
                    self.effects.push_back(Effect::Shut(self.slots[&slot]));
                }
                Some(Action::ProveDepartures(on)) => {
                    self.effects.push_back(Effect::ProveDepartures(on));
                }
                Some(Action::Send { kind, packet }) => {
                    let frame = Frame::new(host, kind, packet);
                    let watchers = self.sender.watchers().iter().map(|it| it.0);
                    let own = (watchers.clone()).find(|it| profile.is_quorum() && *it == host);
                    let others = watchers.filter(|to| *to != host);
                    let all = own.into_iter().chain(others);
                    (self.effects).extend(all.map(|to| Effect::Send(to, frame.clone())));
                }
                Some(Action::Report { report, .. }) => {
                    self.effects.push_back(Effect::Report(report));
                }
            },
        }
    }
}

impl World {
    pub fn order(&mut self, host: usize, order: Order) {
        if let Some(agent) = &mut self.hosts[host].agent {
            agent.heartbeat.orders.push_back(order);
            self.wake(host, Part::HeartbeatThread);
        }
    }

    pub fn step_heartbeat_thread(&mut self, host: usize) -> bool {
        let now = self.clock(host);
        let Some(agent) = &mut self.hosts[host].agent else {
            return false;
        };
        let thread = &mut agent.heartbeat;
        if let Some(effect) = thread.effects.pop_front() {
            self.carry_out(host, effect);
        } else if let Some((call, now)) = thread.call.take() {
            thread.make(call, now, host, &self.profile);
        } else {
            let call = if let Some(order) = thread.orders.pop_front() {
                Call::Order(order)
            } else if let Some(proof) = thread.proofs.pop_front() {
                Call::Proof(proof)
            } else if now >= thread.idle_until {
                Call::Poll
            } else {
                let wake = thread.idle_until;
                let at = self.hosts[host].clock.reaches(wake);
                self.wake_at(host, Part::HeartbeatThread, at);
                return false;
            };
            thread.call = Some((call, now));
        }
        true
    }

    fn carry_out(&mut self, host: usize, effect: Effect) {
        match effect {
            Effect::Write(id, until) => self.write_gate(host, id, until),
            Effect::Contact(contact) => self.hosts[host].kernel.maps.contact = contact,
            Effect::ProveDepartures(on) => {
                self.hosts[host].kernel.maps.departures.orders.push_back(on);
                self.wake(host, Part::Tracepoints);
            }
            Effect::Shut(id) => self.shut_gate(host, id),
            Effect::Send(_, frame) if !self.keeps(Removal::Goodbye) && is_goodbye(&frame) => {}
            Effect::Send(to, frame) => self.send(host, to, frame),
            Effect::Report(report) => {
                let reports = &mut self.agent(host).core.reports;
                reports.push_back(Input::Report(report));
                self.wake(host, Part::CoreThread);
            }
        }
    }
}

fn is_goodbye(frame: &Frame) -> bool {
    let releases = |packet: Packet<'_>| packet.entries().any(|entry| entry.op == Op::Release);
    match frame.kind {
        Kind::QuorumHeartbeat | Kind::Question => {
            Packet::decode(&frame.bytes, &KEY).is_ok_and(releases)
        }
        kind => kind == Kind::Notice,
    }
}
