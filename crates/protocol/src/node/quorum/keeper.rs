//! A watcher's part in epochs: it stores only greater ones, and tells only what is on its disk.
//! One that has lost them is blank, and abstains until it has a floor that covers them all.

use std::collections::VecDeque;

use super::Canvass;
use crate::node::{Node, Output};
use crate::wire::Record;
use crate::{Cluster, Epoch, HostIndex, Instant, Ledger, MAX_WATCHERS, Name, Safeguard, Trust};

/// Past this many questions that wait for the disk, the oldest is dropped. It is asked again.
const MAX_WAITING: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub(super) struct Tell {
    pub session: u64,
    pub highest: u64,
    pub trust: Trust,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Waiter {
    host: HostIndex,
    nonce: u64,
    role: Name,
    /// It is answered once the disk has this epoch or a greater one.
    epoch: u64,
}

#[derive(Clone, Debug)]
pub(super) struct Keeper {
    accepted: Ledger,
    writing: Option<Ledger>,
    stored: Ledger,
    waiting: VecDeque<Waiter>,
    /// By then, every canvass that counted an answer from before the loss is over.
    recover_from: Instant,
    recovery: Option<Canvass<Tell>>,
    /// The sessions that were blank when this one started afresh.
    founders: [Option<u64>; MAX_WATCHERS],
    /// One moment, on this clock and in milliseconds of the wall clock.
    wall_clock: (Instant, u64),
}

impl Keeper {
    pub fn new(cluster: &Cluster, now: Instant) -> Self {
        Self {
            accepted: Ledger::default(),
            writing: None,
            stored: Ledger::default(),
            waiting: VecDeque::new(),
            recover_from: now + cluster.timing.hold(),
            recovery: None,
            founders: [None; MAX_WATCHERS],
            wall_clock: (now, 0),
        }
    }
}

impl Node {
    /// Gives a watcher what its disk holds, before any packet.
    pub fn restore(&mut self, now: Instant, mut ledger: Ledger, unix_millis: u64) {
        ledger.whole |= !self.cluster.keeps(Safeguard::BlankAbstains);
        let keeper = &mut self.quorum.keeper;
        (keeper.accepted, keeper.stored) = (ledger.clone(), ledger);
        self.set_wall_clock(now, unix_millis);
    }

    /// A blank watcher needs it fresh, since the clock may be set some time after boot.
    pub fn set_wall_clock(&mut self, now: Instant, unix_millis: u64) {
        self.quorum.keeper.wall_clock = (now, unix_millis);
    }

    /// Whether this is a watcher that cannot vote on epochs yet.
    pub fn is_blank(&self) -> bool {
        self.cluster.is_quorum() && self.is_watcher() && !self.quorum.keeper.stored.whole
    }

    /// `None` while the disk is behind.
    pub(in crate::node) fn settled_ledger(&self) -> Option<Ledger> {
        let keeper = &self.quorum.keeper;
        (keeper.writing.is_none() && keeper.accepted == keeper.stored)
            .then(|| keeper.stored.clone())
    }

    /// The ledger of the last [`Output::Store`] is on the disk.
    pub fn handle_stored(&mut self) {
        let keeper = &mut self.quorum.keeper;
        if let Some(written) = keeper.writing.take() {
            keeper.stored = written;
            self.settle();
        }
    }

    pub(super) fn handle_epoch_ask(
        &mut self,
        host: HostIndex,
        nonce: u64,
        role: Name,
        epoch: Epoch,
    ) {
        let keeper = &mut self.quorum.keeper;
        if !keeper.accepted.whole {
            return;
        }
        keeper.accepted.accept(role, epoch);
        let epoch = keeper.accepted.epoch(role).number;
        let waiter = Waiter {
            host,
            nonce,
            role,
            epoch,
        };
        if !keeper.waiting.contains(&waiter) {
            keeper.waiting.push_back(waiter);
        }
        if keeper.waiting.len() > MAX_WAITING {
            keeper.waiting.pop_front();
        }
        self.settle();
    }

    /// Answers those whom the disk has caught up with, and starts the next write.
    fn settle(&mut self) {
        for waiter in std::mem::take(&mut self.quorum.keeper.waiting) {
            let (keeper, Waiter { nonce, role, .. }) = (&mut self.quorum.keeper, waiter);
            let careful = self.cluster.keeps(Safeguard::TellOnlyStored);
            let ledger = if careful {
                &keeper.stored
            } else {
                &keeper.accepted
            };
            let epoch = ledger.epoch(role);
            if ledger.whole && epoch.number >= waiter.epoch {
                self.notify(waiter.host, Record::EpochTell { nonce, epoch, role });
            } else {
                keeper.waiting.push_back(waiter);
            }
        }
        let keeper = &mut self.quorum.keeper;
        if keeper.writing.is_none() && keeper.accepted != keeper.stored {
            keeper.writing = Some(keeper.accepted.clone());
            self.outputs
                .push_back(Output::Store(keeper.accepted.clone()));
        }
    }

    pub(super) fn handle_floor_ask(&mut self, (host, session): (HostIndex, u64), nonce: u64) {
        let keeper = &self.quorum.keeper;
        let trust = match keeper.stored.whole {
            false => Trust::Blank,
            true if keeper.founders[host.0] == Some(session) => Trust::FoundedWithYou,
            true => Trust::Whole,
        };
        let highest = keeper.stored.highest();
        self.notify(
            host,
            Record::FloorTell {
                nonce,
                highest,
                trust,
            },
        );
    }

    pub(super) fn advance_recovery(&mut self, now: Instant) {
        let keeper = &self.quorum.keeper;
        if keeper.accepted.whole || !self.is_watcher() {
            return;
        }
        if now < keeper.recover_from {
            return self.wake_by(keeper.recover_from);
        }
        if (keeper.recovery.as_ref()).is_none_or(|it| it.is_over(&self.cluster, now)) {
            if self.recover(now, true) {
                return;
            }
            self.quorum.keeper.recovery = Some(Canvass::new(self.quorum.nonce(), now));
        }
        let canvass = self.quorum.keeper.recovery.as_mut().expect("it has begun");
        let (watchers, nonce) = (canvass.due(&self.cluster, now), canvass.nonce);
        let next_send = canvass.next_send;
        for watcher in watchers {
            self.notify(watcher, Record::FloorAsk { nonce });
        }
        self.wake_by(next_send);
    }

    pub(super) fn handle_floor_tell(
        &mut self,
        now: Instant,
        watcher: HostIndex,
        nonce: u64,
        tell: Tell,
    ) {
        if let Some(canvass) = &mut self.quorum.keeper.recovery
            && canvass.nonce == nonce
            && !canvass.is_over(&self.cluster, now)
        {
            canvass.answers[watcher.0] = Some(tell);
            let complete = canvass.answers().count() == self.cluster.watchers;
            self.recover(now, complete);
        }
    }

    /// Takes a floor if the answers allow it. `complete` says that no more are coming.
    fn recover(&mut self, now: Instant, complete: bool) -> bool {
        let (cluster, keeper) = (&self.cluster, &mut self.quorum.keeper);
        let Some(canvass) = &keeper.recovery else {
            return false;
        };
        let count = |trust| canvass.answers().filter(|it| it.trust == trust).count();
        let highest = canvass.answers().map(|tell| tell.highest);
        let mut floor = highest.fold(keeper.stored.highest(), u64::max);
        // So many whole ledgers include one from every majority that has stored an epoch.
        let covered = count(Trust::Whole) > cluster.watchers - cluster.majority();
        if !covered && count(Trust::FoundedWithYou) == 0 {
            if !complete || count(Trust::Blank) < cluster.majority() {
                return false;
            }
            // A new cluster looks just like one that has lost most of its disks. Epochs grow more
            // slowly than milliseconds pass, so the wall clock is ahead of any that was used.
            let (then, unix_millis) = keeper.wall_clock;
            floor = floor.max(unix_millis + now.since(then).as_millis() as u64);
            let blank = |tell: Option<Tell>| tell.filter(|it| it.trust == Trust::Blank);
            keeper.founders = canvass.answers.map(|tell| blank(tell).map(|it| it.session));
        }
        keeper.recovery = None;
        keeper.accepted = Ledger {
            whole: true,
            floor,
            ..Ledger::default()
        };
        self.settle();
        true
    }
}
