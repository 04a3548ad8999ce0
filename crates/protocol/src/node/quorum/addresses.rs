//! A standby that has lost its claim for want of an address, which the holder of another role has.
//! It leaves the line and watches that address's slot, since no death in its own role will free it.

use super::peeks::{Sighting, Subject};
use super::vacancies::time_until_free;
use super::verdicts::nth_least;
use crate::node::{Node, Output};
use crate::wire::SlotKey;
use crate::{ClaimId, Incarnation, Instant};

#[derive(Clone, Copy, Debug)]
pub(super) struct Blocked {
    /// The place of the address among the member's, and its slot.
    address: usize,
    key: SlotKey,
    rival: ClaimId,
    next_peek: Instant,
    reported: bool,
}

impl Node {
    pub(super) fn await_address(
        &mut self,
        now: Instant,
        id: Incarnation,
        address: usize,
        rival: ClaimId,
    ) {
        let blocked = Blocked {
            address,
            key: self.locals[&id].birth.addresses[address],
            rival,
            next_peek: now,
            reported: false,
        };
        self.quorum.blocked.insert(id, blocked);
        self.succession.set_blocked(id, true);
    }

    pub(super) fn advance_blocked(&mut self, now: Instant) {
        let mut subjects = Vec::new();
        for blocked in self.quorum.blocked.values_mut() {
            if now >= blocked.next_peek {
                blocked.next_peek = now + self.cluster.timing.timeout / 4;
                subjects.push(Subject::Address(blocked.key));
            }
            self.wake = self.wake.min(blocked.next_peek);
        }
        self.peek(now, subjects);
    }

    pub(super) fn judge_address(&mut self, now: Instant, key: SlotKey, sightings: &[Sighting]) {
        let (cluster, timing) = (&self.cluster, self.cluster.timing);
        let Some(wait) = time_until_free(cluster, sightings) else {
            return;
        };
        // A slot that is only running out has no holder for an operator to look for.
        let silence = nth_least(
            sightings.iter().map(|it| it.slot.silence),
            cluster.majority(),
        );
        let in_use = silence.is_some_and(|it| it < timing.overdue());
        self.quorum.blocked.retain(|&id, blocked| {
            if blocked.key != key {
                return true;
            }
            // The next occupant may be the holder of this standby's own role.
            let moved_on = sightings.iter().filter(|it| it.slot.id != blocked.rival.0);
            if wait.is_zero() || moved_on.count() >= cluster.majority() {
                self.succession.set_blocked(id, false);
                self.wake = now;
                return false;
            }
            if in_use && !std::mem::replace(&mut blocked.reported, true) {
                let address = blocked.address;
                self.outputs.push_back(Output::AddressTaken { id, address });
            }
            blocked.next_peek = (blocked.next_peek).min(now + wait.max(timing.timeout / 200));
            self.wake = self.wake.min(blocked.next_peek);
            true
        });
    }
}
