//! Epochs. A watcher stores only greater ones and tells only what is on its disk, and a winner needs
//! a majority to tell it its own. A watcher that has lost its disk is blank, and abstains.

use super::ledger::{Epoch, Ledger};
use super::majority::Quorum;
use crate::{Grant, HostIndex, Instant, MAX_WATCHERS, Name};

/// The answers of the watchers' agents to one question.
#[derive(Clone, Debug)]
pub struct Poll<T> {
    quorum: Quorum,
    nonce: u64,
    asked: Instant,
    answers: [Option<T>; MAX_WATCHERS],
}

impl<T: Copy> Poll<T> {
    /// `nonce` is new, and `asked` is read before the question is first sent.
    pub fn new(quorum: Quorum, nonce: u64, asked: Instant) -> Self {
        let answers = [None; MAX_WATCHERS];
        Self {
            quorum,
            nonce,
            asked,
            answers,
        }
    }

    pub fn nonce(&self) -> u64 {
        self.nonce
    }

    /// A blank watcher waits this out before it takes a floor.
    pub fn is_over(&self, now: Instant) -> bool {
        now > self.asked + self.quorum.timing.longest_trip()
    }

    /// Returns whether the answer counts.
    pub fn add(&mut self, now: Instant, (watcher, nonce): (HostIndex, u64), answer: T) -> bool {
        let counts = nonce == self.nonce && !self.is_over(now);
        if counts {
            self.answers[watcher.0] = Some(answer);
        }
        counts
    }

    pub fn has_answered(&self, watcher: HostIndex) -> bool {
        self.answers[watcher.0].is_some()
    }

    pub fn answers(&self) -> impl Iterator<Item = T> {
        self.answers.iter().flatten().copied()
    }
}

pub enum Tally {
    Open,
    /// A majority has answered otherwise, and this is the greatest number so far.
    Beaten(u64),
    Stored(Stored),
}

/// A majority's disks had this as the greatest epoch, at some time after the question.
pub struct Stored {
    number: u64,
    asked: Instant,
}

impl Poll<Epoch> {
    pub fn tally(&self, ours: Epoch) -> Tally {
        let needed = self.quorum.majority();
        if self.answers().filter(|told| *told == ours).count() >= needed {
            let (number, asked) = (ours.number, self.asked);
            Tally::Stored(Stored { number, asked })
        } else if self.answers().count() >= needed {
            Tally::Beaten(
                self.answers()
                    .map(|it| it.number)
                    .fold(ours.number, u64::max),
            )
        } else {
            Tally::Open
        }
    }
}

impl Stored {
    /// The claim had won by `won`. An answer from before then can lack the last holder's epoch.
    pub fn grant(self, won: Instant, now: Instant, valid_until: Instant) -> Option<Grant> {
        Grant::under_lease(now, valid_until, Some(self.number)).filter(|_| won <= self.asked)
    }
}

/// What a watcher's word on the greatest epoch is worth to one that has lost its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    Blank = 0,
    Whole = 1,
    /// It started afresh from a majority of blank watchers, of which the asker was one.
    FoundedWithYou = 2,
}

/// A watcher's answer to a blank one.
#[derive(Clone, Copy, Debug)]
pub struct Floor {
    pub session: u64,
    pub highest: u64,
    pub trust: Trust,
}

#[derive(Clone, Debug)]
pub struct WatchersEpochs {
    accepted: Ledger,
    writing: Option<Ledger>,
    stored: Ledger,
    /// By then, every poll that counted an answer from before the loss of the disk is over.
    recover_from: Instant,
    /// The sessions that were blank when this one started afresh.
    founders: [Option<u64>; MAX_WATCHERS],
}

impl WatchersEpochs {
    pub fn new(quorum: &Quorum, started: Instant, stored: Ledger) -> Self {
        Self {
            accepted: stored.clone(),
            writing: None,
            stored,
            recover_from: started + quorum.timing.hold(),
            founders: [None; MAX_WATCHERS],
        }
    }

    pub fn stored(&self) -> &Ledger {
        &self.stored
    }

    pub fn is_settled(&self) -> bool {
        self.writing.is_none() && self.accepted == self.stored
    }

    /// Takes the epoch if it is greater. Returns the number that the disk must have for the answer.
    pub fn propose(&mut self, role: Name, epoch: Epoch) -> Option<u64> {
        self.accepted.whole.then(|| {
            self.accepted.accept(role, epoch);
            self.accepted.epoch(role).number
        })
    }

    /// `None` until the disk has that number or a greater one.
    pub fn tell(&self, role: Name, at_least: u64) -> Option<Epoch> {
        let ledger = &self.stored;
        Some(ledger.epoch(role)).filter(|it| ledger.whole && it.number >= at_least)
    }

    /// What to write next, if the disk is behind and idle.
    pub fn begin_write(&mut self) -> Option<Ledger> {
        let due = self.writing.is_none() && self.accepted != self.stored;
        due.then(|| self.writing.insert(self.accepted.clone()).clone())
    }

    /// That write has been synced.
    pub fn end_write(&mut self) {
        if let Some(written) = self.writing.take() {
            self.stored = written;
        }
    }

    /// The answer to a blank watcher's question, from an agent of this session.
    pub fn trust_for(&self, watcher: HostIndex, session: u64) -> Trust {
        match self.stored.whole {
            false => Trust::Blank,
            true if self.founders[watcher.0] == Some(session) => Trust::FoundedWithYou,
            true => Trust::Whole,
        }
    }

    /// When to begin asking for a floor, if this watcher needs one.
    pub fn recover_from(&self) -> Option<Instant> {
        (!self.accepted.whole).then_some(self.recover_from)
    }

    /// Takes a floor if the answers allow it. `complete` says that no more are coming.
    pub fn recover(&mut self, poll: &Poll<Floor>, complete: bool, unix_millis: u64) -> bool {
        if self.recover_from().is_none_or(|from| poll.asked < from) {
            return false;
        }
        let quorum = poll.quorum;
        let count = |trust| poll.answers().filter(|it| it.trust == trust).count();
        let highest = poll.answers().map(|it| it.highest);
        let mut floor = highest.fold(self.stored.highest(), u64::max);
        // So many whole ledgers include one from every majority that has stored an epoch.
        let covered = count(Trust::Whole) > quorum.watchers - quorum.majority();
        if !covered && count(Trust::FoundedWithYou) == 0 {
            if !complete || count(Trust::Blank) < quorum.majority() {
                return false;
            }
            // A new cluster looks just like one that has lost most of its disks. Epochs grow more
            // slowly than milliseconds pass, so the wall clock is ahead of any that was used.
            floor = floor.max(unix_millis);
            let blank = |answer: Option<Floor>| answer.filter(|it| it.trust == Trust::Blank);
            self.founders = poll.answers.map(|it| blank(it).map(|it| it.session));
        }
        self.accepted = Ledger {
            whole: true,
            floor,
            ..Ledger::default()
        };
        true
    }
}
