//! Standbys that have lost a claim for want of an address, which the holder of another role has.
//! Each leaves the line and watches that address's slot, since no death in its own role will free it.

use std::collections::BTreeMap;

use safetimer_safety::quorum::Sightings;

use super::retries::{shortest_retry, time_until_free};
use crate::view::View;
use crate::wire::SlotKey;
use crate::{ClaimId, Incarnation, Instant, Output};

#[derive(Clone, Copy, Debug)]
struct Wait {
    /// The place of the address among the member's, and its slot.
    address: usize,
    key: SlotKey,
    rival: ClaimId,
    next_question: Instant,
    reported: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Blocked(BTreeMap<Incarnation, Wait>);

impl Blocked {
    pub fn add(
        &mut self,
        view: &mut View,
        now: Instant,
        id: Incarnation,
        (address, rival): (usize, ClaimId),
    ) {
        let wait = Wait {
            address,
            key: view.locals[&id].birth.addresses[address],
            rival,
            next_question: now,
            reported: false,
        };
        self.0.insert(id, wait);
        view.succession.set_blocked(id, true);
    }

    pub fn forget(&mut self, id: Incarnation) {
        self.0.remove(&id);
    }

    /// Returns the slots to ask about. Until contact is `settled`, a silent holder may only be muted.
    pub fn advance(&mut self, view: &mut View, now: Instant, settled: Instant) -> Vec<SlotKey> {
        let mut due = Vec::new();
        for wait in self.0.values_mut() {
            if now >= wait.next_question {
                wait.next_question = now + view.cluster.timing.timeout / 4;
                due.extend((now >= settled).then_some(wait.key));
            }
            view.out.wake_by(wait.next_question);
        }
        due
    }

    pub fn judge(&mut self, view: &mut View, now: Instant, key: SlotKey, sightings: &Sightings) {
        let cluster = &view.cluster;
        let Some(until_free) = time_until_free(cluster, sightings) else {
            return;
        };
        // A slot that is only running out has no holder for an operator to look for.
        let silence = sightings.least(|it| Some(it.slot.silence));
        let in_use = silence.is_some_and(|it| it < cluster.timing.overdue());
        self.0.retain(|&id, wait| {
            if wait.key != key {
                return true;
            }
            // The next occupant may be the holder of this standby's own role.
            if until_free.is_zero() || sightings.has_majority(|it| it.slot.occupant != wait.rival.0)
            {
                view.succession.set_blocked(id, false);
                view.out.wake = now;
                return false;
            }
            if in_use && !std::mem::replace(&mut wait.reported, true) {
                let address = wait.address;
                view.out.push(Output::AddressTaken { id, address });
            }
            let soonest = now + until_free.max(shortest_retry(cluster));
            wait.next_question = wait.next_question.min(soonest);
            view.out.wake_by(wait.next_question);
            true
        });
    }
}
