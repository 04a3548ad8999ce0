//! A watcher's part in epochs: it answers proposals once its disk has caught up, and asks the others
//! for a floor if it is blank.

use std::collections::VecDeque;

use safetimer_safety::quorum::{Floor, WatchersEpochs};

use super::retries::Repeated;
use crate::view::{Outbox, View};
use crate::wire::Record;
use crate::{Cluster, Epoch, HostIndex, Instant, Ledger, Name, Output};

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
    /// One moment, on this clock and in milliseconds of the wall clock.
    pub wall_clock: (Instant, u64),
}

impl Epochs {
    pub fn new(cluster: &Cluster, now: Instant) -> Self {
        Self {
            started: now,
            own: WatchersEpochs::new(&cluster.quorum(), now, Ledger::default()),
            waiting: VecDeque::new(),
            recovery: None,
            wall_clock: (now, 0),
        }
    }

    pub fn restore(&mut self, cluster: &Cluster, ledger: Ledger) {
        self.own = WatchersEpochs::new(&cluster.quorum(), self.started, ledger);
    }

    pub fn is_blank(&self) -> bool {
        !self.own.stored().whole
    }

    /// `None` while the disk is behind.
    pub fn settled(&self) -> Option<Ledger> {
        self.own.is_settled().then(|| self.own.stored().clone())
    }

    pub fn handle_stored(&mut self, out: &mut Outbox) {
        self.own.end_write();
        self.settle(out);
    }

    pub fn handle_proposal(
        &mut self,
        out: &mut Outbox,
        (host, nonce): (HostIndex, u64),
        role: Name,
        epoch: Epoch,
    ) {
        let Some(at_least) = self.own.propose(role, epoch) else {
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
        self.settle(out);
    }

    /// Answers those whom the disk has caught up with, and starts the next write.
    fn settle(&mut self, out: &mut Outbox) {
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

    pub fn tell_floor(&self, out: &mut Outbox, (host, session): (HostIndex, u64), nonce: u64) {
        let (highest, trust) = (
            self.own.stored().highest(),
            self.own.trust_for(host, session),
        );
        out.notify(
            host,
            &[Record::FloorTell {
                nonce,
                highest,
                trust,
            }],
        );
    }

    pub fn advance(&mut self, view: &mut View, now: Instant) {
        let Some(from) = self.own.recover_from().filter(|_| view.cluster.i_watch()) else {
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
            if self.recover(&mut view.out, now, true) {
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
        origin: (HostIndex, u64),
        floor: Floor,
    ) {
        if let Some(Repeated { poll, .. }) = &mut self.recovery
            && poll.add(now, origin, floor)
        {
            let complete = poll.answers().count() == view.cluster.watchers;
            self.recover(&mut view.out, now, complete);
        }
    }

    fn recover(&mut self, out: &mut Outbox, now: Instant, complete: bool) -> bool {
        let (then, unix_millis) = self.wall_clock;
        let unix_millis = unix_millis + now.since(then).as_millis() as u64;
        let enough = |it: &mut Repeated<_>| self.own.recover(&it.poll, complete, unix_millis);
        let recovered = self.recovery.take_if(enough).is_some();
        if recovered {
            self.settle(out);
        }
        recovered
    }
}
