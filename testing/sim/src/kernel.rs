//! The gates and the ingress program.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use safetimer_weakened::wire::{Builder, Header, Kind, Packet};
use safetimer_weakened::{
    Arrival, BarrierReturn, Command, Contact, Deadline, HostIndex, Incarnation, Instant, Kernel,
    Key, Loss, LossCause, OwnClock, Rejection,
};

use crate::Removal;
use crate::agent::{Input, Order, Proof};
use crate::network::Frame;
use crate::profile::{HOST_NAMES, KEY};
use crate::time::Nanos;
use crate::world::{Part, World};

pub const FORGERS_KEY: Key = Key([8; 16]);

/// What an agent creates afresh when it starts.
#[derive(Default)]
pub struct Maps {
    last_seen: BTreeMap<Incarnation, Instant>,
    host_last_seen: [Instant; HOST_NAMES.len()],
    /// The highest sequence number of each session, and its stamp.
    sessions: BTreeMap<u64, (u64, Instant)>,
    last_rejected: [Option<Loss>; HOST_NAMES.len()],
    pub last_loss: Option<Loss>,
    stray_until: Instant,
    pub contact: Contact,
    pub arrivals: Tracepoints,
    pub departures: Tracepoints,
}

/// A set of hooks that the agent attaches and detaches, some time after it has decided to.
pub struct Tracepoints {
    pub orders: VecDeque<bool>,
    is_attached: bool,
    times: u32,
}

impl Default for Tracepoints {
    fn default() -> Self {
        Self {
            orders: VecDeque::new(),
            is_attached: true,
            times: 1,
        }
    }
}

impl Tracepoints {
    /// Zero while they are off.
    pub fn watch(&self) -> u32 {
        self.times * u32::from(self.is_attached)
    }

    fn obey(&mut self) -> Option<bool> {
        self.is_attached = self.orders.pop_front()?;
        self.times += u32::from(self.is_attached);
        Some(self.is_attached)
    }
}

impl Maps {
    pub fn stamp(&mut self, host: usize, packet: &Packet<'_>, at: Instant) {
        self.host_last_seen[host] = self.host_last_seen[host].max(at);
        for id in packet.ids() {
            let seen = self.last_seen.entry(id).or_default();
            *seen = at.max(*seen);
        }
    }
}

#[derive(Default)]
pub struct HostKernel {
    /// Each gate that has been written and not shut.
    pub gates: BTreeMap<Incarnation, Deadline>,
    pub maps: Maps,
    /// Until then, the queue of events to the agent is full but for a barrier's.
    pub backlog_until: Nanos,
}

impl HostKernel {
    pub fn own_clock(&self, id: Incarnation) -> OwnClock {
        (self.gates.get(&id)).map_or(OwnClock::default(), |it| it.own_clock())
    }
}

impl Kernel for HostKernel {
    fn last_seen(&self, id: Incarnation) -> Instant {
        self.maps.last_seen.get(&id).copied().unwrap_or_default()
    }

    fn host_last_seen(&self, host: HostIndex) -> Instant {
        self.maps.host_last_seen[host.0]
    }

    fn last_rejected(&self, host: Option<HostIndex>) -> Option<Loss> {
        let all = &self.maps.last_rejected;
        match host {
            Some(host) => all[host.0],
            None => all.iter().flatten().copied().max_by_key(|loss| loss.at),
        }
    }

    fn last_loss(&self) -> Option<Loss> {
        self.maps.last_loss
    }

    fn stray_until(&self) -> Instant {
        self.maps.stray_until
    }

    fn valid_until(&self, id: Incarnation) -> Instant {
        self.gates.get(&id).map_or(Instant::ZERO, |it| it.instant())
    }

    fn contact(&self) -> Contact {
        self.maps.contact
    }
}

impl World {
    pub fn write_gate(&mut self, host: usize, id: Incarnation, until: Deadline) {
        if self.hosts[host].kernel.gates.insert(id, until).is_none() {
            self.member_opened(id);
        }
        let end = if self.keeps(Removal::Gate) {
            self.closing_time(host, until.instant())
        } else {
            Nanos::MAX
        };
        let millis = end as f64 / 1e6;
        trace!(self, host, "the gate of {id} passes until {millis:.3} ms");
        self.truth.write_gate(self.now, id, end);
    }

    pub fn shut_gate(&mut self, host: usize, id: Incarnation) {
        trace!(self, host, "the gate of {id} is shut");
        self.hosts[host].kernel.gates.remove(&id);
        self.truth.shut_gate(self.now, id);
    }

    /// The first true time at which the host's clock is past `until`.
    pub fn closing_time(&self, host: usize, until: Instant) -> Nanos {
        (self.hosts[host].clock).reaches(until + Duration::from_nanos(1))
    }

    pub fn step_tracepoints(&mut self, host: usize) -> bool {
        let maps = &mut self.hosts[host].kernel.maps;
        if let Some(on) = maps.departures.obey() {
            trace!(self, host, "proves departures: {on}");
            if on {
                self.order(host, Order::Command(Command::Beat));
            }
        } else if let Some(on) = maps.arrivals.obey() {
            trace!(self, host, "watches arrivals: {on}");
            self.truth.tally.detached_hooks += u64::from(!on);
            if on {
                self.request(host, Input::Watching);
            }
        } else {
            return false;
        }
        true
    }

    pub fn ingress(&mut self, host: usize, ring: usize, frame: &Frame) {
        let Some(ours) = self.hosts[host].agent.as_ref().map(|agent| agent.header) else {
            return;
        };
        let frame = &self.overlook_faults(frame, ours);
        let packet = match Packet::decode(&frame.bytes, &KEY) {
            Ok(packet) => packet,
            Err(why) => return self.reject(host, frame.from, why, 0),
        };
        let header = packet.header;
        if header.kind == Kind::Barrier {
            // Nonces start again with each agent, so only the session tells an old barrier.
            if header.session == ours.session {
                let barrier = BarrierReturn {
                    nonce: header.sequence,
                    port: frame.port,
                    queue: ring as u32,
                    queues: self.hosts[host].nic.ring_count as u32,
                    watch: self.hosts[host].kernel.maps.arrivals.watch(),
                };
                self.raise(host, Input::Barrier(barrier));
            }
        } else if (header.generation, header.digest) != (ours.generation, ours.digest) {
            if header.kind == Kind::SentHeartbeat && packet.ids().next().is_some() {
                let micros = header.timeout_micros.max(ours.timeout_micros);
                let until = self.clock(host) + Duration::from_micros(micros.into());
                let stray_until = &mut self.hosts[host].kernel.maps.stray_until;
                *stray_until = until.max(*stray_until);
            }
            self.reject(host, frame.from, Rejection::Mismatch, header.timeout_micros);
        } else if header.kind == Kind::Ack {
            let ack = Proof::Ack(HostIndex(frame.from), frame.bytes.clone());
            self.agent(host).heartbeat.proofs.push_back(ack);
            self.wake(host, Part::HeartbeatThread);
        } else {
            let arrival = Arrival {
                host: HostIndex(frame.from),
                at: self.clock(host),
                stale: header.kind == Kind::SentHeartbeat && self.stamp(host, frame.from, &packet),
            };
            self.raise(host, Input::Packet(arrival, frame.clone()));
        }
    }

    /// Returns whether the heartbeat is stale.
    fn stamp(&mut self, host: usize, from: usize, packet: &Packet<'_>) -> bool {
        let (now, sequence) = (self.clock(host), packet.header.sequence);
        let in_kernel = self.keeps(Removal::StampInKernel);
        let maps = &mut self.hosts[host].kernel.maps;
        let newest = maps.sessions.entry(packet.header.session).or_default();
        let stale = sequence <= newest.0;
        if !stale {
            *newest = (sequence, now);
        }
        let at = newest.1;
        if in_kernel {
            maps.stamp(from, packet, at);
        }
        let (name, note) = (HOST_NAMES[from], if stale { ", stale" } else { "" });
        trace!(self, host, "heartbeat {sequence} of {name} is in{note}");
        stale
    }

    fn reject(&mut self, host: usize, from: usize, why: Rejection, timeout_micros: u32) {
        let name = HOST_NAMES[from];
        trace!(self, host, "rejects a packet of {name}: {why:?}");
        let (at, cause) = (self.clock(host), LossCause::Rejected(why));
        self.hosts[host].kernel.maps.last_rejected[from] = Some(Loss { at, cause });
        let timeout = Duration::from_micros(timeout_micros.into());
        self.raise(host, Input::Rejected(HostIndex(from), why, timeout));
    }

    pub fn raise(&mut self, host: usize, event: Input) {
        let (at, reported) = (self.clock(host), self.keeps(Removal::BacklogIsLoss));
        let machine = &mut self.hosts[host];
        let Some(agent) = &mut machine.agent else {
            return;
        };
        if self.now < machine.kernel.backlog_until && !matches!(event, Input::Barrier(_)) {
            if reported {
                let cause = LossCause::Backlog;
                machine.kernel.maps.last_loss = Some(Loss { at, cause });
            }
        } else if self.profile.lagging_events
            && matches!(&event, Input::Packet(_, frame) if frame.kind == Kind::SentHeartbeat)
        {
            agent.core.lagging.push_back(event);
            self.wake(host, Part::Lag);
        } else {
            agent.core.events.push_back(event);
            self.wake(host, Part::CoreThread);
        }
    }

    /// The core checks each packet again, so to remove a check is to make the packet pass it.
    pub fn overlook_faults(&self, frame: &Frame, ours: Header) -> Frame {
        let key = match self.without {
            Some(Removal::Authentication) => FORGERS_KEY,
            Some(Removal::OneConfiguration) => KEY,
            _ => return frame.clone(),
        };
        let Ok(packet) = Packet::decode(&frame.bytes, &key) else {
            return frame.clone();
        };
        let mut builder = Builder::default();
        assert!(packet.ids().all(|id| builder.push(Some(id), &[])));
        assert!(packet.records().all(|one| builder.push(None, &[one])));
        let header = Header {
            generation: ours.generation,
            digest: ours.digest,
            ..packet.header
        };
        let bytes = builder.finish(&header, &KEY).into();
        Frame { bytes, ..*frame }
    }
}
