//! A claim under `quorum`: it needs the slot of its role, and that of each of its addresses.

use super::votes::Votes;
use crate::wire::{Builder, Entry, Op, SlotKey};
use crate::{
    Addresses, Cause, ClaimId, Cluster, HostIndex, Instant, MAX_ADDRESSES, Name, Safeguard,
};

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

#[derive(Clone, Debug)]
pub(super) struct Bid {
    id: ClaimId,
    /// The role's comes first.
    slots: [Slot; 1 + MAX_ADDRESSES],
    len: usize,
    pub outcome: Outcome,
}

impl Bid {
    pub fn new(
        cluster: &Cluster,
        id: ClaimId,
        role: Name,
        addresses: &Addresses,
        outcome: Outcome,
    ) -> Self {
        let mut slots = [Slot {
            key: SlotKey::role(role),
            votes: Votes::default(),
            rival: None,
        }; 1 + MAX_ADDRESSES];
        for (slot, key) in slots[1..].iter_mut().zip(addresses.iter()) {
            slot.key = *key;
        }
        let len = 1 + addresses.len() * usize::from(cluster.keeps(Safeguard::AddressesExclude));
        Self {
            id,
            slots,
            len,
            outcome,
        }
    }

    fn slots(&self) -> &[Slot] {
        &self.slots[..self.len]
    }

    /// The request for each slot.
    pub fn takes(&self) -> impl Iterator<Item = Entry> {
        (self.slots().iter()).map(|slot| Entry::ask(Op::Take, slot.key, self.id.0))
    }

    /// Each of the slots has been stamped by a majority at this time or later.
    pub fn since(&self) -> Option<Instant> {
        self.slots().iter().map(|slot| slot.votes.since()).min()?
    }

    /// Counts an answer to the renewal that was built at `before`. Returns [`since`](Self::since),
    /// if the answer may have moved it.
    pub fn count(
        &mut self,
        cluster: &Cluster,
        (watcher, before): (HostIndex, Instant),
        answer: Entry,
    ) -> Option<Instant> {
        let slot = (self.slots[..self.len].iter_mut()).find(|slot| slot.key == answer.key)?;
        let ours = answer.id == self.id.0;
        if !ours && answer.id != 0 {
            slot.rival = Some(ClaimId(answer.id));
        }
        if !ours || !answer.granted || matches!(self.outcome, Outcome::Lost(_)) {
            return None;
        }
        slot.votes.add(cluster, watcher, before)?;
        self.since()
    }

    /// The place of an address and the other claim that has it, though this one could have had the role.
    pub fn blocked_by(&self) -> Option<(usize, ClaimId)> {
        let (role, addresses) = self.slots().split_first()?;
        role.votes.since()?;
        let mut lacking = addresses
            .iter()
            .enumerate()
            .filter(|(_, it)| it.votes.since().is_none());
        lacking.find_map(|(place, slot)| Some((place, slot.rival?)))
    }

    /// How many packets it takes to release the slots.
    pub fn release_packets(&self) -> usize {
        self.len.div_ceil(RELEASES_PER_PACKET)
    }

    /// Adds the releases of one of those packets. The role's slot is in the last.
    pub fn release(&self, part: usize, cause: Cause, packet: &mut Builder) {
        let slots = self.slots().chunks(RELEASES_PER_PACKET).nth_back(part);
        for slot in slots.into_iter().flatten() {
            assert!(packet.push_entries(&[Entry::release(slot.key, self.id.0, cause)], &[]));
        }
    }
}
