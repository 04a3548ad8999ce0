//! A claim under `quorum`: it needs the slot of its role, and that of each of its addresses.

use safetimer_safety::heartbeats::Heartbeat;
use safetimer_safety::quorum::Votes;
use safetimer_safety::{Lease, Proof};

use crate::wire::{Builder, Entry, Op, SlotKey};
use crate::{Addresses, Cause, ClaimId, Cluster, HostIndex, Instant, MAX_ADDRESSES, Name};

/// So many releases fit in one packet with a goodbye.
const RELEASES_PER_PACKET: usize = 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    /// It is lost unless it is won by then.
    Open(Instant),
    Won {
        reported: bool,
    },
    /// With the number of packets of releases that have been sent.
    Lost(usize),
}

#[derive(Clone, Copy, Debug)]
struct Slot {
    key: SlotKey,
    votes: Votes,
    /// Another claim that a watcher has shown in it.
    rival: Option<ClaimId>,
}

/// Memory for the slots of one claim. Little of it is touched unless the claim has many addresses.
#[derive(Clone, Debug, Default)]
pub(super) struct Room(Vec<Slot>);

impl Room {
    pub fn new() -> Self {
        Self(Vec::with_capacity(1 + MAX_ADDRESSES))
    }
}

#[derive(Clone, Debug)]
pub(super) struct SlotClaim {
    id: ClaimId,
    /// The role's comes first.
    slots: Vec<Slot>,
    pub outcome: Outcome,
}

impl SlotClaim {
    pub fn new(
        Room(mut slots): Room,
        (id, role): (ClaimId, Name),
        addresses: &Addresses,
        outcome: Outcome,
    ) -> Self {
        let keys = std::iter::once(SlotKey::role(role)).chain(addresses.iter().copied());
        slots.extend(keys.map(|key| Slot {
            key,
            votes: Votes::new(id.0),
            rival: None,
        }));
        Self { id, slots, outcome }
    }

    pub fn into_room(mut self) -> Room {
        self.slots.clear();
        Room(self.slots)
    }

    /// The request for each slot.
    pub fn requests(&self, op: Op) -> impl Iterator<Item = Entry> {
        (self.slots.iter()).map(move |slot| Entry::ask(op, slot.key, self.id.0))
    }

    pub fn votes(&self) -> impl Iterator<Item = &Votes> {
        self.slots.iter().map(|slot| &slot.votes)
    }

    pub fn votes_mut(&mut self) -> impl Iterator<Item = &mut Votes> {
        self.slots.iter_mut().map(|slot| &mut slot.votes)
    }

    pub fn proof(&self) -> Option<Proof> {
        Votes::proof_of_all(self.votes())
    }

    /// Counts a watcher's answer to a heartbeat. Returns the proof, if that may have improved it.
    pub fn count(
        &mut self,
        cluster: &Cluster,
        origin: (HostIndex, &Heartbeat),
        answer: Entry,
        lease: (&Lease, Instant),
    ) -> Option<Proof> {
        let slot = (self.slots.iter_mut()).find(|slot| slot.key == answer.key)?;
        if answer.id != self.id.0 && answer.id != 0 {
            slot.rival = Some(ClaimId(answer.id));
        }
        if matches!(self.outcome, Outcome::Lost(_)) {
            return None;
        }
        (slot.votes).add(&cluster.quorum(), origin, &answer.reading(), lease)?;
        self.proof()
    }

    /// The place of an address and the other claim that has it, though this one could have had the role.
    pub fn blocked_by(&self) -> Option<(usize, ClaimId)> {
        let (role, addresses) = self.slots.split_first()?;
        role.votes.proof()?;
        let mut lacking = addresses
            .iter()
            .enumerate()
            .filter(|(_, it)| it.votes.proof().is_none());
        lacking.find_map(|(place, slot)| Some((place, slot.rival?)))
    }

    /// How many packets it takes to release the slots.
    pub fn release_packets(&self) -> usize {
        self.slots.len().div_ceil(RELEASES_PER_PACKET)
    }

    /// Adds the releases of one of those packets. The role's slot is in the last.
    pub fn release(&self, part: usize, cause: Cause, packet: &mut Builder) {
        let slots = self.slots.chunks(RELEASES_PER_PACKET).nth_back(part);
        for slot in slots.into_iter().flatten() {
            assert!(packet.push_entries(&[Entry::release(slot.key, self.id.0, cause)], &[]));
        }
    }
}
