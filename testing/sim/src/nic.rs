//! Transmit queues, proof of departure, receive rings, and the evidence that they leave of loss.

use std::collections::VecDeque;

use fastrand::Rng;
use safetimer_weakened::wire::Kind;
use safetimer_weakened::{HostIndex, Loss, LossCause};

use crate::Removal;
use crate::agent::Proof;
use crate::network::{Frame, inspect};
use crate::profile::{HOST_NAMES, KEY, below, pick};
use crate::time::Nanos;
use crate::world::{Part, World};

pub const MAX_RINGS: usize = 4;

#[derive(Clone, Copy, Default)]
pub struct Counters {
    pub drops: u64,
    /// Counts the link's coming up as well as its going down.
    pub carrier_changes: u64,
}

#[derive(Default)]
struct Ring {
    frames: VecDeque<Frame>,
    /// It dropped a frame that no counter shows.
    overrun: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Overflow {
    pub until: Nanos,
    pub counted: bool,
    pub spares_barriers: bool,
}

/// The link hears nothing and shows no sign of it. The rule covers that only if it is so from the
/// agent's start, or lasts through a whole round of barriers.
#[derive(Clone, Copy, Default)]
pub struct Deafness {
    pub until: Nanos,
    pub until_nonce: u64,
}

#[derive(Default)]
pub struct Nic {
    transmit: [VecDeque<Frame>; HOST_NAMES.len()],
    /// The session that each proof is for, in the order of departure.
    proofs: VecDeque<(u64, Proof)>,
    rings: [Ring; MAX_RINGS],
    pub ring_count: usize,
    hash: u64,
    outages: u32,
    pub counters: Counters,
    pub transmit_drops_until: Nanos,
    pub overflow: Overflow,
    pub deafness: Deafness,
    /// Of the running agent's newest barrier.
    pub nonce: u64,
}

impl Nic {
    pub fn new(rng: &mut Rng) -> Self {
        let mut nic = Self::default();
        nic.resize(rng);
        nic
    }

    pub fn rehash(&mut self, rng: &mut Rng) {
        self.hash = rng.u64(..);
    }

    /// Rings that go away lose what they hold, which shows as a reset of the link.
    pub fn resize(&mut self, rng: &mut Rng) {
        self.ring_count = pick(rng, &[1, 1, 2, 3, MAX_RINGS]);
        self.rehash(rng);
        for ring in &mut self.rings[self.ring_count..] {
            if ring.overrun || !ring.frames.is_empty() {
                self.counters.carrier_changes += 2;
            }
            *ring = Ring::default();
        }
    }

    pub fn link_down(&mut self) {
        self.counters.carrier_changes += u64::from(self.outages == 0);
        self.outages += 1;
    }

    pub fn link_up(&mut self) {
        self.outages -= 1;
        self.counters.carrier_changes += u64::from(self.outages == 0);
    }

    pub fn power_off(&mut self) {
        self.transmit = Default::default();
        self.rings = Default::default();
    }

    fn ring_for(&self, port: u16) -> usize {
        let hash = KEY.tag(&(self.hash ^ u64::from(port)).to_le_bytes());
        (hash % self.ring_count as u64) as usize
    }
}

impl World {
    /// A `send()`, which always succeeds.
    pub fn send(&mut self, host: usize, to: usize, frame: Frame) {
        if self.profile.is_quorum() {
            self.count_packet(host);
            return self.convey(to, frame);
        }
        if frame.kind == Kind::Barrier {
            self.hosts[host].nic.nonce = inspect(&frame).1;
            if !self.keeps(Removal::BarrierFromOutside) {
                let ring = self.hosts[host].nic.ring_for(frame.port);
                return self.ingress(host, ring, &frame);
            }
        }
        if frame.kind == Kind::SentHeartbeat && !self.keeps(Removal::ProofOfDeparture) {
            let (session, sequence, _) = inspect(&frame);
            self.prove(host, to, session, sequence);
        }
        self.hosts[host].nic.transmit[to].push_back(frame);
        self.wake(host, Part::Transmit(to));
    }

    pub fn step_transmit(&mut self, host: usize, to: usize) -> bool {
        let waiting = self.hosts[host].nic.transmit[to].len();
        let overtakes = waiting > 1 && self.chance(self.profile.transmit_reordering);
        let place = if overtakes {
            below(&mut self.rng, waiting)
        } else {
            0
        };
        let nic = &mut self.hosts[host].nic;
        let Some(frame) = nic.transmit[to].remove(place) else {
            return false;
        };
        if nic.outages > 0 || self.now < nic.transmit_drops_until {
            return true;
        }
        let mut listed = Vec::new();
        if frame.kind == Kind::SentHeartbeat {
            let (session, sequence, ids) = inspect(&frame);
            let name = HOST_NAMES[to];
            trace!(self, host, "heartbeat {sequence} leaves for {name}");
            for id in &ids {
                self.truth.life(*id).heartbeat_left = true;
            }
            if self.keeps(Removal::ProofOfDeparture) {
                self.prove(host, to, session, sequence);
            }
            listed = ids;
        }
        self.carry(to, frame, &listed);
        true
    }

    fn prove(&mut self, host: usize, to: usize, session: u64, sequence: u64) {
        if self.hosts[host].kernel.maps.departures.watch() == 0 {
            return;
        }
        let watcher = HostIndex(to);
        let proof = Proof::Departure(watcher, sequence);
        self.hosts[host].nic.proofs.push_back((session, proof));
        self.wake(host, Part::Proofs);
    }

    pub fn step_proofs(&mut self, host: usize) -> bool {
        let machine = &mut self.hosts[host];
        let Some((session, proof)) = machine.nic.proofs.pop_front() else {
            return false;
        };
        if let Some(agent) = &mut machine.agent
            && agent.session == session
        {
            agent.heartbeat.proofs.push_back(proof);
            self.wake(host, Part::HeartbeatThread);
        }
        true
    }

    pub fn receive(&mut self, host: usize, frame: Frame) {
        let is_watched = self.hosts[host].kernel.maps.arrivals.watch() != 0;
        let nic = &mut self.hosts[host].nic;
        let deaf = self.now < nic.deafness.until || nic.nonce < nic.deafness.until_nonce;
        if deaf || nic.outages > 0 {
            return;
        }
        let ring = nic.ring_for(frame.port);
        let spared = nic.overflow.spares_barriers && frame.kind == Kind::Barrier;
        if self.now >= nic.overflow.until || spared {
            nic.rings[ring].frames.push_back(frame);
            self.wake(host, Part::Ring(ring));
        } else if nic.overflow.counted {
            nic.counters.drops += 1;
        } else {
            nic.rings[ring].overrun |= is_watched;
        }
    }

    pub fn step_ring(&mut self, host: usize, index: usize) -> bool {
        let at = self.clock(host);
        let machine = &mut self.hosts[host];
        let ring = &mut machine.nic.rings[index];
        let Some(frame) = ring.frames.pop_front() else {
            return false;
        };
        // With the hooks off, an overrun leaves no sign.
        if machine.kernel.maps.arrivals.watch() == 0 {
            ring.overrun = false;
        }
        // The sign of an overrun comes as late as it may: just ahead of the ring's next barrier.
        if frame.kind == Kind::Barrier && std::mem::take(&mut ring.overrun) {
            let cause = LossCause::RingOverrun;
            machine.kernel.maps.last_loss = Some(Loss { at, cause });
        }
        self.ingress(host, index, &frame);
        true
    }
}
