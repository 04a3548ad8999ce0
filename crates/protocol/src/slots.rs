//! A watcher's slots under the `quorum` rule. The product keeps them in the kernel, in
//! `bpf/quorum/slots.h`. This is the same logic for the simulator, and a test holds the two together.

use std::collections::BTreeMap;

use crate::wire::{Builder, Entry, Header, Kind, Op, Packet, SlotKey};
use crate::{Cause, Cluster, Instant, Safeguard};

#[derive(Clone, Copy, Debug)]
struct Slot {
    occupant: u64,
    last_seen: Instant,
    /// No other id that may still have a lease has been granted the slot since.
    prior: Instant,
    released: Option<Cause>,
}

#[derive(Clone, Debug)]
pub struct Slots {
    cluster: Cluster,
    /// Until then, an earlier agent of this host may have granted any slot to any id.
    lost_at: Instant,
    slots: BTreeMap<SlotKey, Slot>,
    /// The newest renewal of each session.
    sequences: BTreeMap<u64, u64>,
}

impl Slots {
    pub fn new(cluster: Cluster, now: Instant) -> Self {
        let quiet = cluster.keeps(Safeguard::QuietSlots);
        Self {
            lost_at: if quiet { now } else { Instant::ZERO },
            cluster,
            slots: BTreeMap::new(),
            sequences: BTreeMap::new(),
        }
    }

    /// Answers a renewal or a question, and says whether it was a renewal newer than all before.
    pub fn answer(&mut self, now: Instant, packet: &Packet<'_>) -> (Vec<u8>, bool) {
        let asked = packet.header;
        let renewal = asked.kind == Kind::Renewal;
        let newest = self.sequences.entry(asked.session).or_default();
        let fresh = renewal && asked.sequence > *newest;
        if fresh {
            *newest = asked.sequence;
        }
        let may_take = fresh || (renewal && !self.cluster.keeps(Safeguard::FreshRenewal));
        let answers = (packet.entries()).map(|entry| self.apply(now, entry, may_take));
        let mut builder = Builder::default();
        assert!(builder.push_entries(&Vec::from_iter(answers), &Vec::from_iter(packet.records())));
        let header = Header {
            kind: if renewal { Kind::Ack } else { Kind::Reply },
            sender: self.cluster.name(self.cluster.me).fingerprint(),
            ..asked
        };
        (builder.finish(&header, &self.cluster.key).to_vec(), fresh)
    }

    fn apply(&mut self, now: Instant, asked: Entry, may_take: bool) -> Entry {
        let mut slot = self.slots.get(&asked.key).copied().unwrap_or(Slot {
            occupant: 0,
            last_seen: self.lost_at,
            prior: self.lost_at,
            released: None,
        });
        let mut granted = false;
        if asked.op == Op::Take && may_take && asked.id != 0 {
            let free = slot.released.is_some()
                || now.since(slot.last_seen) >= self.cluster.timing.hold()
                || !self.cluster.keeps(Safeguard::OneOccupant);
            if slot.occupant != asked.id && free {
                if slot.released.take().is_none() && self.cluster.keeps(Safeguard::RememberPrior) {
                    slot.prior = slot.last_seen;
                }
                slot.occupant = asked.id;
            }
            granted = slot.occupant == asked.id && slot.released.is_none();
            if granted {
                slot.last_seen = slot.last_seen.max(now);
            }
        } else if asked.op == Op::Release && asked.id != 0 && slot.occupant == asked.id {
            slot.released = slot.released.or(asked.released).or(Some(Cause::Unknown));
        }
        if slot.occupant != 0 {
            self.slots.insert(asked.key, slot);
        }
        Entry {
            id: slot.occupant,
            silence: now.since(slot.last_seen),
            others: now.since(slot.prior),
            granted,
            released: slot.released,
            ..asked
        }
    }
}
