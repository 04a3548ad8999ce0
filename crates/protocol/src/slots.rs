//! A watcher's kernel under the `quorum` rule, for the simulator and for the test of the real one.

use std::collections::BTreeMap;

use safetimer_safety::quorum::Slot;

use crate::wire::{Builder, Entry, Header, Kind, Op, Packet, SlotKey};
use crate::{Cause, Cluster, Instant};

#[derive(Clone, Debug)]
pub struct Slots {
    cluster: Cluster,
    started: Instant,
    slots: BTreeMap<SlotKey, Slot>,
    /// The newest heartbeat of each session.
    sequences: BTreeMap<u64, u64>,
}

impl Slots {
    pub fn new(cluster: Cluster, now: Instant) -> Self {
        Self {
            started: now,
            cluster,
            slots: BTreeMap::new(),
            sequences: BTreeMap::new(),
        }
    }

    /// Answers a heartbeat or a question, and says whether it was a heartbeat newer than all before.
    pub fn answer(&mut self, now: Instant, packet: &Packet<'_>) -> (Vec<u8>, bool) {
        let asked = packet.header;
        let heartbeat = asked.kind == Kind::QuorumHeartbeat;
        let newest = self.sequences.entry(asked.session).or_default();
        let fresh = heartbeat && asked.sequence > *newest;
        if fresh {
            *newest = asked.sequence;
        }
        let answers = (packet.entries()).map(|entry| self.apply(now, entry, fresh));
        let mut builder = Builder::default();
        assert!(builder.push_entries(&Vec::from_iter(answers), &Vec::from_iter(packet.records())));
        let header = Header {
            kind: if heartbeat { Kind::Ack } else { Kind::Reply },
            sender: self.cluster.name(self.cluster.me).fingerprint(),
            ..asked
        };
        (builder.finish(&header, &self.cluster.key).to_vec(), fresh)
    }

    fn apply(&mut self, now: Instant, asked: Entry, may_take: bool) -> Entry {
        let known = self.slots.get(&asked.key).copied();
        let mut slot = known.unwrap_or(Slot::unknown(self.started));
        let takes = asked.op == Op::Take && may_take && asked.id != 0;
        let granted = takes && slot.take(&self.cluster.timing, now, asked.id);
        if asked.op == Op::Release && asked.id != 0 {
            slot.release(asked.id, asked.released.unwrap_or(Cause::Unknown));
        }
        let reading = slot.read(now, granted);
        if reading.occupant != 0 {
            self.slots.insert(asked.key, slot);
        }
        Entry {
            id: reading.occupant,
            silence: reading.silence,
            others: reading.others,
            granted,
            released: reading.released,
            ..asked
        }
    }
}
