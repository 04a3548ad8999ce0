//! A restarted agent says goodbye for its holder, but does not know the claim, whose slots stay
//! taken until they have been silent. Standbys that bid meanwhile would back off by chance, and
//! lose their order. So they watch the slots, and the line starts to move when those are free.

use std::time::Duration;

use super::peeks::{Sighting, Subject};
use super::retry;
use super::verdicts::nth_least;
use crate::node::Node;
use crate::{Cause, Cluster, Incarnation, Instant, Name};

#[derive(Clone, Copy, Debug)]
pub(super) struct Vacancy {
    next_peek: Instant,
    /// Slots that are still taken by then are another claim's.
    deadline: Instant,
}

/// How long it is until a majority can grant the slot, if it is not stamped again.
pub(super) fn time_until_free(cluster: &Cluster, sightings: &[Sighting]) -> Option<Duration> {
    let wait = |it: &Sighting| match it.slot.released {
        Some(_) => Duration::ZERO,
        None => cluster.timing.hold().saturating_sub(it.slot.silence),
    };
    nth_least(sightings.iter().map(wait), cluster.majority())
}

impl Node {
    pub(in crate::node) fn handle_vacancy(
        &mut self,
        now: Instant,
        role: Name,
        holder: Incarnation,
        cause: Cause,
    ) {
        // To a host that missed the goodbye, a released name looks as if it had long been silent.
        let heard = self.directory.get(holder).map_or(now, |it| it.heard);
        let early = cause == Cause::Unheard && now < heard + self.cluster.timing.timeout;
        if (early || cause == Cause::AgentRestarted)
            && self.succession.own().iter().any(|(_, it)| *it == role)
        {
            let (next_peek, deadline) = (now, now + self.cluster.timing.hold() * 2);
            self.quorum.vacancies.insert(
                role,
                Vacancy {
                    next_peek,
                    deadline,
                },
            );
            self.wake_by(now);
        }
    }

    pub(super) fn advance_vacancies(&mut self, now: Instant) {
        for (role, mut vacancy) in std::mem::take(&mut self.quorum.vacancies) {
            if now >= vacancy.deadline || self.succession.is_held(role) {
                self.succession.reopen(now, role);
                continue;
            }
            if now >= vacancy.next_peek {
                vacancy.next_peek = now + retry(&self.cluster);
                self.peek(now, [Subject::Role(role)]);
            }
            self.wake_by(vacancy.next_peek);
            self.quorum.vacancies.insert(role, vacancy);
        }
    }

    pub(super) fn judge_vacancy(&mut self, now: Instant, role: Name, sightings: &[Sighting]) {
        let timing = self.cluster.timing;
        let wait = time_until_free(&self.cluster, sightings);
        let Some((wait, vacancy)) = wait.zip(self.quorum.vacancies.get_mut(&role)) else {
            return;
        };
        let soonest = now + wait.max(timing.timeout / 200);
        vacancy.next_peek = vacancy.next_peek.min(soonest);
        self.wake_by(soonest);
        if wait.is_zero() {
            self.quorum.vacancies.remove(&role);
            self.succession.reopen(now, role);
            self.wake_by(now);
        }
    }
}
