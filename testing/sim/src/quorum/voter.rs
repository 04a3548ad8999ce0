//! The kernel's one hook under `quorum`. It answers whether or not the agent's threads run.

use safetimer_weakened::wire::{Kind, Op, Packet};
use safetimer_weakened::{Arrival, HostIndex, Incarnation};

use crate::agent::{Input, Proof};
use crate::network::Frame;
use crate::profile::{HOST_NAMES, KEY};
use crate::world::{Part, World};

impl World {
    pub fn vote(&mut self, host: usize, frame: &Frame) {
        let Some(ours) = self.hosts[host].agent.as_ref().map(|agent| agent.header) else {
            return;
        };
        let frame = self.overlook_faults(frame, ours);
        let Ok(packet) = Packet::decode(&frame.bytes, &KEY) else {
            return;
        };
        let (header, from) = (packet.header, frame.from);
        let admitted = self.agent(host).ballot.admits(header.label());
        match header.kind {
            Kind::QuorumHeartbeat | Kind::Question if admitted => self.serve(host, &frame, &packet),
            Kind::QuorumHeartbeat | Kind::Question => {}
            Kind::Ack | Kind::Reply if header.session != ours.session => {}
            Kind::Ack => {
                let acks = &mut self.agent(host).heartbeat.proofs;
                acks.push_back(Proof::Ack(HostIndex(from), frame.bytes));
                self.wake(host, Part::HeartbeatThread);
            }
            _ => self.deliver(host, &frame, false),
        }
    }

    fn serve(&mut self, host: usize, frame: &Frame, packet: &Packet<'_>) {
        let (now, from, header) = (self.clock(host), frame.from, packet.header);
        let (answer, fresh) = self.agent(host).slots.answer(now, packet);
        let heartbeat = header.kind == Kind::QuorumHeartbeat;
        if heartbeat {
            let (name, note) = (HOST_NAMES[from], if fresh { "" } else { ", stale" });
            trace!(
                self,
                host, "heartbeat {} of {name} is in{note}", header.sequence
            );
        }
        for entry in packet.entries().filter(|entry| entry.op == Op::Take) {
            if let Some(life) = self.truth.lives.get_mut(&Incarnation(entry.id)) {
                life.heartbeat_left = true;
            }
        }
        if from != host && packet.records().next().is_some() {
            self.deliver(host, frame, heartbeat && !fresh);
        }
        let kind = if heartbeat { Kind::Ack } else { Kind::Reply };
        self.convey(from, Frame::new(host, kind, &answer));
    }

    fn deliver(&mut self, host: usize, frame: &Frame, stale: bool) {
        let arrival = Arrival {
            host: HostIndex(frame.from),
            at: self.clock(host),
            stale,
        };
        self.raise(host, Input::Packet(arrival, frame.clone()));
    }
}
