//! Epochs. A watcher stores only greater ones and tells only what is on its disk, and a winner needs
//! a majority to tell it its own. A watcher that has lost its disk is blank, and abstains.

use super::ledger::{Epoch, Ledger};
use super::majority::{Quorum, Watchers};
use super::position::{Ballot, GenerationId, Label};
use crate::{Grant, HostIndex, Instant, MAX_WATCHERS, Name};

/// The answers of the watchers' agents to one question.
#[derive(Clone, Debug)]
pub struct Poll<T> {
    pub(super) quorum: Quorum,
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
        let counts =
            nonce == self.nonce && !self.is_over(now) && self.quorum.watchers().has(watcher);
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

    /// The watchers that have answered so.
    pub fn those(&self, agrees: impl Fn(T) -> bool) -> Watchers {
        (self.quorum.watchers()).those(|it| self.answers[it.0].is_some_and(&agrees))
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
        let is_enough = |watchers: Watchers| self.quorum.is_met(watchers);
        if is_enough(self.those(|told| told == ours)) {
            let (number, asked) = (ours.number, self.asked);
            Tally::Stored(Stored { number, asked })
        } else if is_enough(self.those(|_| true)) {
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
    /// A hold later, every poll that counted an answer from before the loss of the disk is over.
    started: Instant,
    /// The sessions that were blank when this one started afresh.
    founders: [Option<u64>; MAX_WATCHERS],
}

impl WatchersEpochs {
    /// A whole ledger that names no generation was kept under that of the `file`.
    pub fn new(file: GenerationId, started: Instant, mut stored: Ledger) -> Self {
        if stored.whole {
            stored.position.base.get_or_insert(file);
        }
        Self {
            accepted: stored.clone(),
            writing: None,
            stored,
            started,
            founders: [None; MAX_WATCHERS],
        }
    }

    pub fn stored(&self) -> &Ledger {
        &self.stored
    }

    /// What the disk is to have next.
    pub fn accepted(&self) -> &Ledger {
        &self.accepted
    }

    pub fn change(&mut self, step: impl FnOnce(&mut Ledger)) {
        step(&mut self.accepted);
    }

    /// The ledger that the kernel votes by. A restart must not take a watcher back to a generation
    /// that it has left, so that is the disk's. But one whose disk is blank comes back with no vote.
    pub fn voting(&self) -> &Ledger {
        match self.stored.whole {
            true => &self.stored,
            false => &self.accepted,
        }
    }

    /// `me` is this host's fingerprint. It gives way to a forced quorum without waiting for the disk.
    pub fn ballot(&self, me: u64) -> Ballot {
        let Ledger {
            whole, position, ..
        } = self.voting();
        match position.force.stamp == self.accepted.position.force.stamp {
            true => position.ballot(*whole, me),
            false => Ballot::default(),
        }
    }

    pub fn is_settled(&self) -> bool {
        self.writing.is_none() && self.accepted == self.stored
    }

    /// Takes the epoch if it is greater. Returns the number that the disk must have for the answer.
    /// The ledger that closes a generation is the last to take one under it alone.
    pub fn propose(&mut self, (label, me): (Label, u64), role: Name, epoch: Epoch) -> Option<u64> {
        let (whole, position) = (self.accepted.whole, self.accepted.position);
        (whole && position.ballot(whole, me).admits(label)).then(|| {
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

    /// The answer to a blank watcher's question, from an agent of this session. A whole watcher
    /// answers only while it is open under the asker's label, and so vouches for that too.
    pub fn trust_for(&self, (label, me): (Label, u64), asker: (HostIndex, u64)) -> Option<Trust> {
        let founded = self.founders.get(asker.0.0) == Some(&Some(asker.1));
        match self.stored.whole {
            false => (!self.accepted.position.force.is_on()).then_some(Trust::Blank),
            true if self.ballot(me).open != label.base => None,
            true if founded => Some(Trust::FoundedWithYou),
            true => Some(Trust::Whole),
        }
    }

    /// When to begin asking for a floor, if this watcher needs one.
    pub fn recover_from(&self, quorum: &Quorum) -> Option<Instant> {
        (!self.accepted.whole).then_some(self.started + quorum.timing.hold())
    }

    /// Takes a floor, and a vote under the generation `base`, if the answers allow it. `may_found`
    /// says that no more are coming, and that nothing points to another generation.
    pub fn recover(
        &mut self,
        (base, poll): (GenerationId, &Poll<Floor>),
        may_found: bool,
        unix_millis: u64,
    ) -> bool {
        let quorum = poll.quorum;
        if (self.recover_from(&quorum)).is_none_or(|from| poll.asked < from) {
            return false;
        }
        let those = |trust| poll.those(|it| it.trust == trust);
        let highest = poll.answers().map(|it| it.highest);
        let mut floor = highest.fold(self.accepted.highest(), u64::max);
        // So many whole ledgers include one from every majority that has stored an epoch, or closed.
        let covered = quorum.is_covered(those(Trust::Whole));
        if !covered && those(Trust::FoundedWithYou).count() == 0 {
            if !may_found || !quorum.is_met(those(Trust::Blank)) {
                return false;
            }
            // A new cluster looks just like one that has lost most of its disks. Epochs grow more
            // slowly than milliseconds pass, so the wall clock is ahead of any that was used.
            floor = floor.max(unix_millis);
            let blank = |answer: Option<Floor>| answer.filter(|it| it.trust == Trust::Blank);
            self.founders = poll.answers.map(|it| blank(it).map(|it| it.session));
        }
        let ledger = &mut self.accepted;
        (ledger.whole, ledger.floor, ledger.position.base) = (true, floor, Some(base));
        ledger.roles.clear();
        true
    }
}
