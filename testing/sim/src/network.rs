//! The wires between the NICs. [`World::carry`] is as hostile as the `sent` rule's assumption allows.

use std::collections::BTreeMap;
use std::rc::Rc;

use fastrand::Rng;
use safetimer_weakened::Incarnation;
use safetimer_weakened::wire::{Kind, Packet};

use crate::profile::{HOST_NAMES, KEY, Profile, below, pick};
use crate::time::{MICROSECOND, Nanos};
use crate::world::{Happening, World};

const AGENT_PORT: u16 = 7400;
/// The longest that a barrier takes when nothing is wrong.
pub const BARRIER_TRIP: Nanos = 50 * MICROSECOND;

#[derive(Clone)]
pub struct Frame {
    pub from: usize,
    pub port: u16,
    pub kind: Kind,
    pub bytes: Rc<[u8]>,
}

impl Frame {
    pub fn new(from: usize, kind: Kind, bytes: &[u8]) -> Self {
        Self {
            from,
            port: AGENT_PORT + from as u16,
            kind,
            bytes: bytes.into(),
        }
    }
}

/// How long a host's packets take, within `network_delay`.
#[derive(Clone, Copy, Debug)]
enum Pace {
    Fastest,
    Slowest,
    Mixed,
}

#[derive(Clone, Copy)]
struct Uplink {
    pace: Pace,
    /// Until then, all that the host sends arrives damaged.
    mangled_until: Nanos,
}

pub struct Network {
    uplinks: Vec<Uplink>,
    /// For each watcher, how many heartbeats in a row that list an incarnation it has missed.
    missed: BTreeMap<(usize, Incarnation), u8>,
    /// Every frame so far and where it went, for replays.
    history: Vec<(usize, Frame)>,
    /// By sender and receiver.
    last_heartbeats: BTreeMap<(usize, usize), Frame>,
}

impl Network {
    pub fn new(rng: &mut Rng, profile: &Profile) -> Self {
        let uplink = Uplink {
            pace: draw_pace(rng),
            mangled_until: 0,
        };
        Self {
            uplinks: vec![uplink; profile.hosts],
            missed: BTreeMap::new(),
            history: Vec::new(),
            last_heartbeats: BTreeMap::new(),
        }
    }
}

fn draw_pace(rng: &mut Rng) -> Pace {
    pick(rng, &[Pace::Fastest, Pace::Slowest, Pace::Mixed])
}

impl World {
    /// Carries a frame that has left its NIC. `listed` are the ids of a heartbeat.
    pub fn carry(&mut self, to: usize, frame: Frame, listed: &[Incarnation]) {
        let frame = self.tap(to, frame);
        let spoiled = match frame.kind {
            Kind::SentHeartbeat => self.spoil_heartbeat(to, listed),
            Kind::Notice => self.chance(self.profile.notice_loss),
            _ => self.chance(self.profile.barrier_loss),
        };
        if self.chance(self.profile.duplication) {
            self.deliver_late(to, frame.clone());
        }
        if !spoiled {
            let at = self.now + self.transit(&frame);
            return self.plan(at, Happening::Arrive(to, frame));
        }
        let (kind, name) = (frame.kind, HOST_NAMES[to]);
        trace!(self, frame.from, "the network spoils a {kind:?} to {name}");
        // Only some seeds see it again: a late or damaged copy puts a verdict off, and hides faults.
        match self.rng.u8(..32) {
            0 if self.profile.duplication > 0 => {
                let frame = self.damage(frame);
                self.deliver_late(to, frame);
            }
            _ if kind == Kind::SentHeartbeat && self.profile.duplication == 0 => {}
            1..16 => self.deliver_late(to, frame),
            _ => {}
        }
    }

    /// Damages the frame if its uplink does that, and records it for replays.
    pub fn tap(&mut self, to: usize, mut frame: Frame) -> Frame {
        if self.now < self.network.uplinks[frame.from].mangled_until && frame.from != to {
            frame = self.damage(frame);
        }
        if frame.kind == Kind::QuorumHeartbeat {
            self.network
                .last_heartbeats
                .insert((frame.from, to), frame.clone());
        }
        if self.storm() {
            self.network.history.push((to, frame.clone()));
        }
        frame
    }

    /// Of any L+1 consecutive heartbeats that list an incarnation, one arrives in time.
    fn spoil_heartbeat(&mut self, to: usize, listed: &[Incarnation]) -> bool {
        let wanted = self.chance(self.profile.heartbeat_loss);
        let (missed, most) = (&mut self.network.missed, self.profile.timing.max_lost);
        let spare = |id: &Incarnation| missed.get(&(to, *id)).is_none_or(|run| *run < most);
        let spoiled = wanted && listed.iter().all(spare);
        for id in listed {
            let run = missed.entry((to, *id)).or_default();
            *run = if spoiled { *run + 1 } else { 0 };
        }
        spoiled
    }

    pub fn transit(&mut self, frame: &Frame) -> Nanos {
        let most = self.profile.network_delay();
        match self.network.uplinks[frame.from].pace {
            _ if frame.kind == Kind::Barrier => self.rng.u64(1..=BARRIER_TRIP),
            Pace::Fastest => MICROSECOND,
            Pace::Mixed if self.storm() => {
                let any = self.rng.u64(1..=most);
                pick(&mut self.rng, &[MICROSECOND, any, most, most])
            }
            Pace::Slowest | Pace::Mixed => most,
        }
    }

    pub fn deliver_late(&mut self, to: usize, frame: Frame) {
        let at = self.now + self.span();
        self.plan(at, Happening::Arrive(to, frame));
    }

    fn damage(&mut self, frame: Frame) -> Frame {
        let mut bytes = frame.bytes.to_vec();
        let place = below(&mut self.rng, bytes.len());
        if self.rng.bool() {
            bytes.truncate(place.max(1));
        } else {
            bytes[place] ^= 1 << self.rng.u8(..8);
        }
        let bytes = bytes.into();
        Frame { bytes, ..frame }
    }

    pub fn change_pace(&mut self, host: usize) {
        let pace = draw_pace(&mut self.rng);
        trace!(self, host, "its packets now travel at pace {pace:?}");
        self.network.uplinks[host].pace = pace;
    }

    pub fn mangle(&mut self, host: usize, until: Nanos) {
        self.network.uplinks[host].mangled_until = until;
    }

    /// Plays some of the packets that `host` was ever sent to it again.
    pub fn replay(&mut self, host: usize) {
        use Kind::*;
        let kinds: &[Kind] = if self.profile.is_quorum() {
            &[QuorumHeartbeat, Ack, Question, Reply, Notice]
        } else {
            &[SentHeartbeat, Notice, Barrier]
        };
        let kind = pick(&mut self.rng, kinds);
        let history = self.network.history.iter();
        let old = history.filter(|(to, frame)| *to == host && frame.kind == kind);
        let mut old: Vec<Frame> = old.map(|(_, frame)| frame.clone()).collect();
        for _ in 0..old.len().min(8) {
            let frame = old.swap_remove(below(&mut self.rng, old.len()));
            self.deliver_late(host, frame);
        }
    }

    /// Plays the last heartbeat of `host` to each watcher again and again.
    pub fn echo(&mut self, host: usize, until: Nanos) {
        let last = self.network.last_heartbeats.clone().into_iter();
        for ((_, to), frame) in last.filter(|((from, _), _)| *from == host) {
            let gap = self.profile.timeout() / 3;
            for turn in 1..=(until - self.now) / gap {
                self.plan(self.now + turn * gap, Happening::Arrive(to, frame.clone()));
            }
        }
    }
}

/// The session, sequence number and ids of a heartbeat or barrier that this cluster made.
pub fn inspect(frame: &Frame) -> (u64, u64, Vec<Incarnation>) {
    let packet = Packet::decode(&frame.bytes, &KEY);
    let packet = packet.expect("an agent's own packet is valid");
    let header = packet.header;
    (header.session, header.sequence, packet.ids().collect())
}
