//! A restarted agent says goodbye for its holder, but does not know the claim, whose slots stay
//! taken until they have been silent. Standbys that claimed meanwhile would back off by chance, and
//! lose their order. So they watch the slots, and the line starts to move when those are free.

use std::collections::BTreeMap;

use safetimer_safety::quorum::Sightings;

use super::retries::{retry, shortest_retry, time_until_free};
use crate::view::View;
use crate::{Cause, Death, Instant, Name};

#[derive(Clone, Copy, Debug)]
struct Vacancy {
    next_question: Instant,
    /// Slots that are still taken by then are another claim's.
    deadline: Instant,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Vacancies(BTreeMap<Name, Vacancy>);

impl Vacancies {
    /// The role's holder has died.
    pub fn consider(&mut self, view: &mut View, now: Instant, role: Name, holder: Death) {
        let timing = view.cluster.timing;
        // To a host that missed the goodbye, a released name looks as if it had long been silent.
        let heard = view.directory.get(holder.id()).map_or(now, |it| it.heard);
        let early = holder.cause() == Cause::Unheard && now < heard + timing.timeout;
        if (early || holder.cause() == Cause::AgentRestarted)
            && view.succession.own().iter().any(|(_, it)| *it == role)
        {
            let (next_question, deadline) = (now, now + timing.hold() * 2);
            self.0.insert(
                role,
                Vacancy {
                    next_question,
                    deadline,
                },
            );
            view.out.wake_by(now);
        }
    }

    pub fn awaits(&self, role: Name) -> bool {
        self.0.contains_key(&role)
    }

    /// Returns the roles to ask about.
    pub fn advance(&mut self, view: &mut View, now: Instant) -> Vec<Name> {
        let mut due = Vec::new();
        self.0.retain(|&role, vacancy| {
            if now >= vacancy.deadline || view.succession.is_held(role) {
                view.succession.reopen(now, role);
                return false;
            }
            if now >= vacancy.next_question {
                vacancy.next_question = now + retry(&view.cluster);
                due.push(role);
            }
            view.out.wake_by(vacancy.next_question);
            true
        });
        due
    }

    pub fn judge(&mut self, view: &mut View, now: Instant, role: Name, sightings: &Sightings) {
        let wait = time_until_free(&view.cluster, sightings);
        let Some((wait, vacancy)) = wait.zip(self.0.get_mut(&role)) else {
            return;
        };
        let soonest = now + wait.max(shortest_retry(&view.cluster));
        vacancy.next_question = vacancy.next_question.min(soonest);
        view.out.wake_by(soonest);
        if wait.is_zero() {
            self.0.remove(&role);
            view.succession.reopen(now, role);
            view.out.wake_by(now);
        }
    }
}
