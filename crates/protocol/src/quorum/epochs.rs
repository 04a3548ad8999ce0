//! A watcher's part in epochs: it answers proposals once its disk has caught up, and asks the others
//! for a floor if it is blank.

use std::collections::VecDeque;

use safetimer_safety::quorum::{Floor, WatchersEpochs};

use super::retries::Repeated;
use crate::view::View;
use crate::wire::Record;
use crate::{Admission, Cluster, Epoch, HostIndex, Instant, Label, Ledger, Name, Output};

/// Past this many proposals that wait for the disk, the oldest is dropped. It is made again.
const MAX_WAITING: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Waiter {
    host: HostIndex,
    nonce: u64,
    role: Name,
    /// It is answered once the disk has this epoch or a greater one.
    at_least: u64,
}

#[derive(Clone, Debug)]
pub(crate) struct Epochs {
    started: Instant,
    own: WatchersEpochs,
    waiting: VecDeque<Waiter>,
    recovery: Option<Repeated<Floor>>,
    /// What the kernel was last told.
    admitted: Option<Admission>,
    /// One moment, on this clock and in milliseconds of the wall clock.
    pub wall_clock: (Instant, u64),
}

impl Epochs {
    pub fn new(cluster: &Cluster, now: Instant) -> Self {
        Self {
            started: now,
            own: WatchersEpochs::new(cluster.file_id(), now, Ledger::default()),
            waiting: VecDeque::new(),
            recovery: None,
            admitted: None,
            wall_clock: (now, 0),
        }
    }

    pub fn restore(&mut self, cluster: &Cluster, ledger: Ledger) {
        self.own = WatchersEpochs::new(cluster.file_id(), self.started, ledger);
    }

    pub fn is_blank(&self) -> bool {
        !self.own.stored().whole
    }

    pub fn stored(&self) -> &Ledger {
        self.own.stored()
    }

    pub fn accepted(&self) -> &Ledger {
        self.own.accepted()
    }

    pub fn change(&mut self, view: &mut View, step: impl FnOnce(&mut Ledger)) {
        self.own.change(step);
        self.settle(view);
    }

    pub fn admission(&self, cluster: &Cluster) -> Admission {
        let (ours, file) = (self.accepted().position, cluster.file_id());
        let [base, next] = [ours.base, ours.next].map(|it| ours.mark(it.unwrap_or(file)));
        Admission {
            ballot: self.own.ballot(cluster.name(cluster.me).fingerprint()),
            timing: Some(cluster.base_at(&self.own.voting().position).timing),
            known: [base, next, ours.mark(file), ours.label(file).base],
        }
    }

    pub fn unix_millis(&self, now: Instant) -> u64 {
        let (then, unix_millis) = self.wall_clock;
        unix_millis + now.since(then).as_millis() as u64
    }

    /// `None` while the disk is behind.
    pub fn settled(&self) -> Option<Ledger> {
        self.own.is_settled().then(|| self.own.stored().clone())
    }

    pub fn handle_stored(&mut self, view: &mut View) {
        self.own.end_write();
        self.settle(view);
    }

    pub fn handle_proposal(
        &mut self,
        view: &mut View,
        (host, nonce, label): (HostIndex, u64, Label),
        role: Name,
        epoch: Epoch,
    ) {
        let Some(at_least) = self
            .own
            .propose((label, view.out.header.sender), role, epoch)
        else {
            return;
        };
        let waiter = Waiter {
            host,
            nonce,
            role,
            at_least,
        };
        if !self.waiting.contains(&waiter) {
            self.waiting.push_back(waiter);
        }
        if self.waiting.len() > MAX_WAITING {
            self.waiting.pop_front();
        }
        self.settle(view);
    }

    /// Answers those whom the disk has caught up with, and starts the next write.
    fn settle(&mut self, view: &mut View) {
        let (admission, out) = (self.admission(&view.cluster), &mut view.out);
        if self.admitted.replace(admission) != Some(admission) {
            out.push(Output::Admit(admission));
        }
        self.waiting.retain(
            |&Waiter {
                 host,
                 nonce,
                 role,
                 at_least,
             }| {
                let tell = |epoch| out.notify(host, &[Record::EpochTell { nonce, epoch, role }]);
                self.own.tell(role, at_least).map(tell).is_none()
            },
        );
        out.outputs
            .extend(self.own.begin_write().map(Output::Store));
    }

    pub fn tell_floor(
        &self,
        view: &mut View,
        asker: (HostIndex, u64),
        (nonce, label): (u64, Label),
    ) {
        let trust = self.own.trust_for((label, view.out.header.sender), asker);
        if let Some(trust) = trust.filter(|_| label == view.out.header.label()) {
            let highest = self.own.stored().highest();
            let tell = Record::FloorTell {
                nonce,
                highest,
                trust,
            };
            view.out.notify(asker.0, &[tell]);
        }
    }

    /// The rules have changed, and a poll must not mix answers under the old and the new.
    pub fn ask_again(&mut self) {
        self.recovery = None;
    }

    /// `may_found` says whether blank watchers may take themselves for a new cluster.
    pub fn advance(&mut self, view: &mut View, now: Instant, may_found: bool) {
        let from = self.own.recover_from(&view.cluster.quorum());
        let Some(from) = from.filter(|_| self.may_recover(&view.cluster)) else {
            return;
        };
        if now < from {
            return view.out.wake_by(from);
        }
        if self
            .recovery
            .as_ref()
            .is_some_and(|it| it.poll.is_over(now))
        {
            if self.recover(view, now, may_found) {
                return;
            }
            self.recovery = None;
        }
        let recovery = (self.recovery).get_or_insert_with(|| Repeated::new(view, now));
        recovery.advance(view, now, |nonce| Record::FloorAsk { nonce });
    }

    pub fn handle_floor(
        &mut self,
        view: &mut View,
        now: Instant,
        (origin, may_found): ((HostIndex, u64), bool),
        floor: Floor,
    ) {
        if let Some(Repeated { poll, .. }) = &mut self.recovery
            && poll.add(now, origin, floor)
        {
            let complete = view.cluster.all_watchers().all(|it| poll.has_answered(it));
            self.recover(view, now, complete && may_found);
        }
    }

    /// A poll goes by the host's rules, which must be those of its ledger's base alone.
    fn may_recover(&self, cluster: &Cluster) -> bool {
        let (position, rules) = (&self.accepted().position, cluster.rules());
        let is_alone = rules.label.next == 0 && rules == cluster.rules_at(position);
        is_alone && cluster.is_seated(cluster.base_at(position))
    }

    fn recover(&mut self, view: &mut View, now: Instant, may_found: bool) -> bool {
        let base = view.cluster.base_at(&self.accepted().position).id();
        let (unix_millis, allowed) = (self.unix_millis(now), self.may_recover(&view.cluster));
        let enough = |it: &mut Repeated<_>| {
            allowed && self.own.recover((base, &it.poll), may_found, unix_millis)
        };
        let recovered = self.recovery.take_if(enough).is_some();
        if recovered {
            self.settle(view);
            view.out.wake_by(now);
        }
        recovered
    }
}
