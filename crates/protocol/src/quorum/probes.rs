//! Asking the watchers about members that have gone quiet, and about names that are looked up.

use std::collections::BTreeMap;

use safetimer_safety::quorum::{Sighting, Sightings};

use super::questions::Subject;
use super::retries::{retry, shortest_retry, unsettling};
use crate::view::View;
use crate::{Doubt, Incarnation, Instant, Member, Name, Verdict};

/// The watch on one incarnation of another host.
#[derive(Clone, Copy, Debug)]
struct Probe {
    learned: Instant,
    due: Instant,
    /// When the first round began that no majority has answered.
    unanswered: Option<Instant>,
    /// A majority has just shown a silence that will be long enough by then. Without that, a host
    /// that is cut off would seal its own watcher's slot, and the member might need it to resume.
    seal_from: Option<Instant>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Probes {
    each: BTreeMap<Incarnation, Probe>,
    /// When to ask again for the lookups that are waiting.
    next_lookup: Instant,
    /// Nothing is sealed before then.
    settled: Instant,
}

impl Probes {
    /// Starts the clock on an incarnation that this host has just learned of.
    pub fn begin(&mut self, now: Instant, id: Incarnation) {
        self.probe(now, id);
    }

    fn probe(&mut self, now: Instant, id: Incarnation) -> &mut Probe {
        self.each.entry(id).or_insert(Probe {
            learned: now,
            due: now,
            unanswered: None,
            seal_from: None,
        })
    }

    pub fn forget(&mut self, id: Incarnation) {
        self.each.remove(&id);
    }

    pub fn look_up(&mut self, view: &mut View, now: Instant, (question, name): (u64, Name)) {
        let newest = view.newest(name);
        if newest.is_some_and(|member| !member.verdict.is_dead()) {
            return view.answer(question, newest);
        }
        self.next_lookup = now;
        (view.lookups).add(&view.cluster.timing, (question, name), now, now);
        view.out.wake_by(now);
    }

    /// Marks the overdue as `suspect`. Returns the names to ask about.
    pub(super) fn advance(
        &mut self,
        view: &mut View,
        now: Instant,
        settled: Instant,
        is_vouched_for: impl Fn(Incarnation) -> bool,
    ) -> Vec<Subject> {
        self.settled = settled;
        // Nearly all are calm, and must cost no more than a look.
        let (calm_for, mut wake) = (unsettling(&view.cluster), Instant::NEVER);
        let unsettled = |member: &&Member| {
            let calm_until = member.heard + calm_for;
            let calm = member.verdict == Verdict::Alive && now < calm_until;
            if calm {
                wake = wake.min(calm_until);
            }
            !calm
        };
        let unvouched = view.remote().filter(|it| !is_vouched_for(it.id));
        let unsettled = Vec::from_iter(unvouched.filter(unsettled).copied());
        view.out.wake_by(wake);
        let due = |member| self.advance_member(view, now, member);
        let mut names = Vec::from_iter(unsettled.into_iter().filter_map(due));
        if !view.lookups.is_empty() {
            if now >= self.next_lookup {
                self.next_lookup = now + retry(&view.cluster);
                names.extend(view.lookups.iter().map(|it| Subject::Member(it.name)));
            }
            view.out.wake_by(self.next_lookup);
        }
        names
    }

    /// Returns the question about the member, if one is due.
    fn advance_member(
        &mut self,
        view: &mut View,
        now: Instant,
        mut member: Member,
    ) -> Option<Subject> {
        let (overdue, settled) = (view.cluster.timing.overdue(), self.settled);
        let (alive, heard) = (member.verdict == Verdict::Alive, member.heard);
        let (probe, calm_until) = (
            self.probe(now, member.id),
            heard + unsettling(&view.cluster),
        );
        // It has been calm since any earlier round.
        (probe.unanswered).take_if(|since| alive && *since < calm_until);
        let ask = (now >= probe.due).then(|| {
            probe.due = now + retry(&view.cluster);
            probe.unanswered.get_or_insert(now);
            match probe.seal_from.take_if(|from| now >= *from) {
                Some(from) if now >= settled && now < from + overdue => Subject::Seal(member.name),
                _ => Subject::Member(member.name),
            }
        });
        probe.due = probe.due.min(probe.seal_from.unwrap_or(Instant::NEVER));
        view.out.wake_by(probe.due);
        if alive && now < heard + overdue {
            view.out.wake_by(heard + overdue);
            return ask;
        }
        member.verdict = Verdict::Suspect(match member.verdict {
            _ if probe.unanswered.is_some_and(|it| now >= it + overdue) => Doubt::NoMajority,
            Verdict::Suspect(Doubt::Unheard) => Doubt::Unheard,
            _ => Doubt::Overdue,
        });
        view.record(now, member);
        ask
    }

    /// Weighs the answers so far about one name.
    pub fn judge(&mut self, view: &mut View, now: Instant, name: Name, sightings: &Sightings) {
        if view.lookups.iter().any(|it| it.name == name) {
            for sighting in sightings.iter().filter(|it| it.slot.occupant != 0) {
                let id = Incarnation(sighting.slot.occupant);
                if view.directory.get(id).is_none() && view.find_or_watch(now, name, id).is_some() {
                    self.begin(now, id);
                }
            }
        }
        let undecided = |it: &&Member| !it.verdict.is_dead() && !view.locals.contains_key(&it.id);
        for member in Vec::from_iter(view.directory.named(name).filter(undecided).copied()) {
            self.judge_member(view, now, member, sightings);
        }
        if !sightings.has_majority(|_| true) {
            return;
        }
        let newest = view.newest(name);
        let may_live = newest.is_some_and(|member| !member.verdict.is_dead());
        if may_live || sightings.rule_out_all(|id| view.directory.is_dead(id)) {
            let asked = sightings.asked();
            for lookup in view
                .lookups
                .take(|it| it.name == name && it.settled <= asked)
            {
                view.answer(lookup.question, newest);
            }
        }
    }

    fn judge_member(
        &mut self,
        view: &mut View,
        now: Instant,
        mut member: Member,
        sightings: &Sightings,
    ) {
        let (id, asked, timing) = (member.id, sightings.asked(), view.cluster.timing);
        let probe = self.each.get_mut(&id);
        let silence = || sightings.silence_of(id, probe.as_ref()?.learned);
        if let Some(death) = sightings.release_of(id).or_else(silence) {
            return view.declare_dead(now, death, member.name, member.host);
        }
        let Some(probe) = probe.filter(|_| sightings.has_majority(|_| true)) else {
            return;
        };
        probe.unanswered = None;
        // The silence has to outlast the hold by the next question's trip, which is likely to be no
        // longer than this one's. A miss costs one more question.
        let ripe = |it: &Sighting| (asked + timing.hold() + it.trip).earlier_by(it.silence_of(id));
        let ripe = sightings
            .least(|it| Some(ripe(it)))
            .unwrap_or(Instant::NEVER);
        let soonest = sightings.provable_from(probe.learned);
        let soonest = soonest.max(now + shortest_retry(&view.cluster));
        let occupied = || sightings.iter().filter(|it| it.slot.occupant == id.0);
        let needs_seal = occupied().any(|it| !it.slot.sealed);
        let ripe = ripe.max(if needs_seal {
            soonest.max(self.settled)
        } else {
            soonest
        });
        let is_near = needs_seal && ripe <= now + retry(&view.cluster) * 2;
        // Answers can come more often than the shortest retry, and must not put the seal off.
        probe.seal_from = is_near.then(|| probe.seal_from.map_or(ripe, |it| it.min(ripe)));
        probe.due = probe.due.min(ripe);
        view.out.wake_by(probe.due);

        let silence = |it: &Sighting| (it.slot.occupant == id.0).then_some(it.slot.silence);
        if let Some(silence) = sightings.least(silence) {
            member.heard = member.heard.max(asked.earlier_by(silence));
            if now < asked.earlier_by(silence) + timing.overdue() {
                member.verdict = Verdict::Alive;
            }
            view.record(now, member);
        }
    }
}
