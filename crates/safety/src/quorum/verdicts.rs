//! Verdicts from a majority's silence.

use std::time::Duration;

use super::majority::Quorum;
use super::slot::Reading;
use crate::{Cause, Death, HostIndex, Incarnation, Instant};

/// One watcher's answer about one slot.
#[derive(Clone, Copy, Debug)]
pub struct Sighting {
    pub watcher: HostIndex,
    pub slot: Reading,
    /// From before the question was built until after the answer was in hand.
    pub trip: Duration,
}

impl Sighting {
    /// The watcher has not granted the slot to this id for at least so long.
    pub fn silence_of(&self, id: Incarnation) -> Duration {
        if self.slot.occupant == id.0 {
            self.slot.silence
        } else {
            self.slot.others
        }
    }

    /// Whether any later grant to this id carries a token that no earlier one did.
    fn bars(&self, id: Incarnation) -> bool {
        self.slot.occupant != id.0 || self.slot.sealed
    }

    /// Whether so long a silence had outlasted any lease before the question was asked.
    fn outlasts(&self, quorum: &Quorum, silence: Duration) -> bool {
        silence >= quorum.timing.hold() + self.trip
    }
}

/// The answers to one question about one slot.
#[derive(Clone, Debug)]
pub struct Sightings {
    quorum: Quorum,
    asked: Instant,
    each: Vec<Sighting>,
}

impl Sightings {
    /// `asked` is read before the question is built.
    pub fn new(quorum: Quorum, asked: Instant) -> Self {
        let each = Vec::new();
        Self {
            quorum,
            asked,
            each,
        }
    }

    /// Returns whether the answer counts. A watcher counts once, and only within the span that the
    /// allowance for drift covers.
    pub fn add(&mut self, now: Instant, watcher: HostIndex, slot: Reading) -> bool {
        let trip = now.since(self.asked);
        let counts = trip <= self.quorum.timing.longest_trip()
            && self.each.iter().all(|it| it.watcher != watcher);
        self.each.extend(counts.then_some(Sighting {
            watcher,
            slot,
            trip,
        }));
        counts
    }

    pub fn asked(&self) -> Instant {
        self.asked
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Sighting> {
        self.each.iter()
    }

    /// One watcher is enough, since a slot is released only after the gate is shut.
    pub fn release_of(&self, id: Incarnation) -> Option<Death> {
        let occupied = self.iter().filter(|it| it.slot.occupant == id.0);
        let cause = occupied.filter_map(|it| it.slot.released).next()?;
        Some(Death::new(id, cause))
    }

    /// Until then, an id that was `learned` of may be about to open its gate, however silent its
    /// slots are.
    pub fn provable_from(&self, learned: Instant) -> Instant {
        learned + self.quorum.timing.hold()
    }

    /// `learned` is when this host first knew of the id, or later.
    pub fn silence_of(&self, id: Incarnation, learned: Instant) -> Option<Death> {
        let agrees = |it: &Sighting| it.bars(id) && it.outlasts(&self.quorum, it.silence_of(id));
        (self.has_majority(agrees) && self.asked >= self.provable_from(learned))
            .then(|| Death::new(id, Cause::Unheard))
    }

    /// Whether no incarnation of the name had a lease at the question or can resume one, but those
    /// that are dead now.
    pub fn rule_out_all(&self, is_dead: impl Fn(Incarnation) -> bool) -> bool {
        self.has_majority(|it| {
            let occupant = Incarnation(it.slot.occupant);
            let gone = it.slot.released.is_some() || is_dead(occupant);
            let barred = occupant.0 == 0 || it.bars(occupant);
            let silent = |silence| it.outlasts(&self.quorum, silence);
            silent(it.slot.others) && (gone || (barred && silent(it.slot.silence)))
        })
    }

    pub fn has_majority(&self, agrees: impl Fn(&Sighting) -> bool) -> bool {
        let agreeing = self.iter().filter(|it| agrees(it)).map(|it| it.watcher);
        self.quorum.is_met(agreeing.collect())
    }

    /// The least value that a majority of the watchers is at or under.
    pub fn least<T: Ord + Copy>(&self, value: impl Fn(&Sighting) -> Option<T>) -> Option<T> {
        (self.quorum).least(|watcher| {
            self.iter()
                .find(|it| it.watcher == watcher)
                .and_then(&value)
        })
    }
}
