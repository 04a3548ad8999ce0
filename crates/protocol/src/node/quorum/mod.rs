//! The node's side of the `quorum` rule. The watchers' kernels hold all that verdicts and single
//! holding rest on; their agents add only epochs and news.

mod addresses;
mod elections;
mod keeper;
mod news;
mod peeks;
mod survey;
mod vacancies;
mod verdicts;

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Kernel, Node};
use crate::wire::Record;
use crate::{Cluster, HostIndex, Incarnation, Instant, MAX_WATCHERS, Name};
pub use survey::Hearing;

#[derive(Clone)]
pub(super) struct Quorum {
    /// Starts from the session, so that no answer to an earlier agent fits a round of this one.
    last_nonce: u64,
    peeks: BTreeMap<u64, peeks::Round>,
    probes: BTreeMap<Incarnation, verdicts::Probe>,
    /// When to peek again for the lookups that are waiting.
    pub next_lookup: Instant,
    elections: BTreeMap<Incarnation, elections::Election>,
    vacancies: BTreeMap<Name, vacancies::Vacancy>,
    blocked: BTreeMap<Incarnation, addresses::Blocked>,
    keeper: keeper::Keeper,
    news: news::News,
    survey: survey::Survey,
}

impl Quorum {
    pub fn new(cluster: &Cluster, now: Instant, session: u64) -> Self {
        Self {
            last_nonce: session,
            peeks: BTreeMap::new(),
            probes: BTreeMap::new(),
            next_lookup: now,
            elections: BTreeMap::new(),
            vacancies: BTreeMap::new(),
            blocked: BTreeMap::new(),
            keeper: keeper::Keeper::new(cluster, now),
            news: news::News::new(cluster, now, session),
            survey: survey::Survey::default(),
        }
    }

    fn nonce(&mut self) -> u64 {
        self.last_nonce = self.last_nonce.wrapping_add(1);
        self.last_nonce
    }
}

/// One question to the watchers' agents. Answers count only within the longest trip of its start.
#[derive(Clone, Debug)]
struct Canvass<T> {
    nonce: u64,
    started: Instant,
    next_send: Instant,
    answers: [Option<T>; MAX_WATCHERS],
}

impl<T: Copy> Canvass<T> {
    fn new(nonce: u64, now: Instant) -> Self {
        Self {
            nonce,
            started: now,
            next_send: now,
            answers: [None; MAX_WATCHERS],
        }
    }

    fn is_over(&self, cluster: &Cluster, now: Instant) -> bool {
        now > self.started + cluster.timing.longest_trip()
    }

    /// The watchers to ask now, for the first time or again.
    fn due(&mut self, cluster: &Cluster, now: Instant) -> Vec<HostIndex> {
        if now < self.next_send {
            return Vec::new();
        }
        self.next_send = now + retry(cluster);
        let silent = |watcher: &HostIndex| self.answers[watcher.0].is_none();
        cluster.all_watchers().filter(silent).collect()
    }

    fn answers(&self) -> impl Iterator<Item = T> {
        self.answers.iter().flatten().copied()
    }
}

/// The pause before a question is asked again.
fn retry(cluster: &Cluster) -> Duration {
    cluster.timing.timeout / 8
}

impl Node {
    pub(super) fn advance_quorum(&mut self, now: Instant, kernel: &impl Kernel) {
        self.follow(now);
        self.probe(now);
        self.advance_survey(now);
        self.advance_recovery(now);
        self.advance_vacancies(now);
        self.advance_blocked(now);
        self.advance_elections(now, kernel);
    }

    pub(super) fn handle_quorum_record(
        &mut self,
        now: Instant,
        kernel: &impl Kernel,
        (host, session): (HostIndex, u64),
        record: Record,
    ) {
        let (from_watcher, to_watcher) = (self.cluster.is_watcher(host), self.is_watcher());
        match record {
            Record::Follow {
                nonce,
                session,
                cursor,
            } if to_watcher => {
                self.handle_follow(now, host, nonce, (session, cursor));
            }
            Record::EpochAsk { nonce, epoch, role } if to_watcher => {
                self.handle_epoch_ask(host, nonce, role, epoch);
            }
            Record::EpochTell { nonce, epoch, role } if from_watcher => {
                self.handle_epoch_tell(now, kernel, (host, nonce), role, epoch);
            }
            Record::FloorAsk { nonce } if from_watcher && to_watcher => {
                self.handle_floor_ask((host, session), nonce);
            }
            Record::FloorTell {
                nonce,
                highest,
                trust,
            } if from_watcher => {
                let tell = keeper::Tell {
                    session,
                    highest,
                    trust,
                };
                self.handle_floor_tell(now, host, nonce, tell);
            }
            _ => {}
        }
    }

    pub(super) fn forget_quorum_member(&mut self, id: Incarnation) {
        self.quorum.probes.remove(&id);
        self.quorum.elections.remove(&id);
        self.quorum.blocked.remove(&id);
        self.quorum.news.vouched.remove(&id);
    }
}
