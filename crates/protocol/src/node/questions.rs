//! "Is it dead?", for one incarnation or for a name.

use std::time::Duration;

use super::{Kernel, Node, Output};
use crate::{Doubt, Incarnation, Instant, Member, Name, Safeguard, Verdict};

/// Past this many undecided incarnations, a question about a new one is not followed up.
const MAX_UNDECIDED: usize = 16384;
/// Added to the two timeouts that a lookup may take, for hosts with a very short one.
const PATIENCE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// The verdict is the answer. For a name it is `suspect` while a successor cannot be ruled out.
    About(Member),
    Unknown,
}

/// A name whose known incarnations are all dead, waiting for proof that it has no newer one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Question {
    pub question: u64,
    pub name: Name,
    /// Only a round that starts then or later can show every incarnation that was running when
    /// the question was asked.
    pub settled: Instant,
    deadline: Instant,
}

impl Node {
    /// The answer comes as an [`Output::Answer`] that carries `question`.
    pub fn ask(&mut self, now: Instant, question: u64, name: Name, id: Option<Incarnation>) {
        if let Some(id) = id {
            let member = self.find_or_watch(now, name, id);
            return self.answer(question, member);
        }
        let newest = self.newest(name);
        let dead = newest.is_some_and(|member| member.verdict.is_dead());
        let quorum = self.cluster.is_quorum();
        let in_doubt = dead || (quorum && newest.is_none());
        if !in_doubt || !self.cluster.keeps(Safeguard::FreshLookup) {
            self.answer(question, newest);
        } else if self.can_judge() {
            let timing = self.cluster.timing;
            self.quorum.next_lookup = now;
            self.questions.push(Question {
                question,
                name,
                settled: now + timing.longest_flight() * u32::from(!quorum),
                deadline: now + timing.timeout * 2 + PATIENCE,
            });
            self.wake_by(now);
        } else {
            self.answer_unproven(question, name, Doubt::NotAWatcher);
        }
    }

    /// The incarnation that speaks for a name. This host's own comes into the directory only when
    /// the sender's report does, which can be long after its gate has opened.
    pub(super) fn newest(&self, name: Name) -> Option<Member> {
        let known = self.directory.newest(name).copied();
        if known.is_some_and(|member| !member.verdict.is_dead()) {
            return known;
        }
        let mut births = self.locals.values().map(|local| local.birth);
        let newborn = births.find(|birth| birth.name == name).map(|birth| Member {
            id: birth.id,
            name,
            host: Some(self.cluster.me),
            verdict: Verdict::Suspect(Doubt::Unheard),
            heard: birth.born,
        });
        newborn.or(known)
    }

    /// An id that this host has never heard counts as heard now.
    pub(super) fn find_or_watch(
        &mut self,
        now: Instant,
        name: Name,
        id: Incarnation,
    ) -> Option<Member> {
        if let Some(member) = self.directory.get(id) {
            return Some(*member).filter(|member| member.name == name);
        }
        let watchable = self.can_judge()
            && self.cluster.could_mint(id, name)
            && !self.locals.contains_key(&id)
            && self.directory.undecided().len() < MAX_UNDECIDED;
        if !watchable {
            return None;
        }
        let heard = self.cluster.keeps(Safeguard::UnknownIsHeard);
        let member = Member {
            id,
            name,
            host: None,
            verdict: Verdict::Suspect(Doubt::Unheard),
            heard: if heard { now } else { Instant::ZERO },
        };
        self.record(now, member);
        self.wake_by(now);
        Some(member)
    }

    /// When a round has to start to answer a waiting question.
    pub(super) fn lookups_due(&self, kernel: &impl Kernel) -> Instant {
        let settled = self.questions.iter().map(|waiting| waiting.settled).min();
        settled.map_or(Instant::NEVER, |settled| settled.max(self.clean(kernel)))
    }

    /// A round that was `sent` then is complete, and the packets before it have been handled.
    pub(super) fn answer_lookups(&mut self, kernel: &impl Kernel, sent: Instant) {
        if self.questions.is_empty() || sent < self.clean(kernel) {
            return;
        }
        for waiting in self.take_questions(|waiting| waiting.settled <= sent) {
            let newest = self.newest(waiting.name);
            self.answer(waiting.question, newest);
        }
    }

    pub(super) fn expire_questions(&mut self, now: Instant, kernel: &impl Kernel) {
        for waiting in self.take_questions(|waiting| waiting.deadline <= now) {
            let doubt = match self.barriers.fault() {
                _ if self.cluster.is_quorum() => Doubt::NoMajority,
                Some(fault) => Doubt::Barrier(fault),
                None => Doubt::Loss(self.last_loss(kernel, None).cause),
            };
            self.answer_unproven(waiting.question, waiting.name, doubt);
        }
        let deadlines = self.questions.iter().map(|waiting| waiting.deadline);
        self.wake = deadlines.fold(self.wake, Instant::min);
    }

    /// From then on, no incarnation can be running whose every heartbeat was lost here.
    fn clean(&self, kernel: &impl Kernel) -> Instant {
        self.last_loss(kernel, None).at + self.timeout_of(None)
    }

    pub(super) fn take_questions(&mut self, ready: impl Fn(&Question) -> bool) -> Vec<Question> {
        (self.questions.extract_if(.., |waiting| ready(waiting))).collect()
    }

    fn answer_unproven(&mut self, question: u64, name: Name, doubt: Doubt) {
        let mut newest = self.newest(name);
        if let Some(member) = newest.as_mut().filter(|member| member.verdict.is_dead()) {
            member.verdict = Verdict::Suspect(doubt);
        }
        self.answer(question, newest);
    }

    pub(super) fn answer(&mut self, question: u64, member: Option<Member>) {
        let answer = member.map_or(Answer::Unknown, Answer::About);
        self.outputs.push_back(Output::Answer { question, answer });
    }
}
