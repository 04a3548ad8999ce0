//! A watcher's kernel under the `quorum` rule, for the simulator and for the test of the real one.

use std::collections::BTreeMap;

use safetimer_safety::quorum::Slot;

use crate::wire::{Builder, Entry, Header, Kind, Op, Packet, SlotKey};
use crate::{Cause, Cluster, Instant, Timing};

/// Which of a session's latest heartbeats have been seen, so that one that was overtaken still counts.
/// Each word has the number of a block of 16, and a bit for each of them.
#[derive(Clone, Debug, Default)]
struct Window([u64; 8]);

impl Window {
    /// Returns whether it is new.
    fn admit(&mut self, sequence: u64) -> bool {
        let block = sequence >> 4;
        let word = &mut self.0[block as usize % 8];
        let old = *word;
        if old >> 16 <= block {
            *word = old.max(block << 16) | 1 << (sequence % 16);
        }
        *word != old
    }
}

#[derive(Clone, Debug)]
pub struct Slots {
    cluster: Cluster,
    started: Instant,
    slots: BTreeMap<SlotKey, Slot>,
    session: u64,
    windows: BTreeMap<u64, Window>,
}

impl Slots {
    /// `session` is random.
    pub fn new(cluster: Cluster, now: Instant, session: u64) -> Self {
        Self {
            started: now,
            cluster,
            slots: BTreeMap::new(),
            session,
            windows: BTreeMap::new(),
        }
    }

    /// As in the latest [`Admission`](crate::Admission).
    pub fn set_timing(&mut self, timing: Timing) {
        self.cluster.timing = timing;
    }

    /// Answers a heartbeat or a question, and says whether it was a heartbeat not seen before.
    pub fn answer(&mut self, now: Instant, packet: &Packet<'_>) -> (Vec<u8>, bool) {
        let asked = packet.header;
        let heartbeat = asked.kind == Kind::QuorumHeartbeat;
        let window = self.windows.entry(asked.session).or_default();
        let fresh = heartbeat && window.admit(asked.sequence);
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
        let token = self.session.wrapping_add(now.as_nanos());
        let mut slot = known.unwrap_or(Slot::unknown(self.started, token));
        let (timing, id) = (&self.cluster.timing, asked.id);
        let (may_take, mut granted) = (may_take && id != 0, false);
        match asked.op {
            Op::Take if may_take => granted = slot.take(timing, now, id),
            Op::Keep if may_take => granted = slot.keep(now, id),
            Op::Seal => slot.seal(timing, now),
            Op::Release if id != 0 => {
                // A heartbeat that this one has overtaken must find the slot released.
                if may_take {
                    slot.take(timing, now, id);
                }
                slot.release(id, asked.released.unwrap_or(Cause::Unknown));
            }
            _ => {}
        }
        let reading = slot.read(now, granted);
        if reading.occupant != 0 {
            self.slots.insert(asked.key, slot);
        }
        Entry {
            id: reading.occupant,
            silence: reading.silence,
            others: reading.others,
            granted: reading.granted,
            sealed: reading.sealed,
            released: reading.released,
            ..asked
        }
    }
}
