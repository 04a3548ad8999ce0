//! The steps from one generation to the next. A successor is in force only a hold after a majority
//! of the old watchers has closed for it, and the news of that carries the floor of their epochs.

use super::epochs::Poll;
use super::ledger::Ledger;
use super::position::{Force, ForceStage, GenerationId, Label, Position};
use crate::{HostIndex, Instant};

/// What a host's disk says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Word {
    pub position: Position,
    pub whole: bool,
    /// The greatest epoch of any role.
    pub highest: u64,
}

/// Asks the old watchers whether they have closed for one label. The answers must all come to one
/// poll, or a watcher could lose its disk and open again between two of them.
#[derive(Clone, Debug)]
pub struct Closing {
    label: Label,
    pub poll: Poll<u64>,
}

/// Proof that from a certain time, no lease runs that only the old watchers have backed.
#[derive(Clone, Copy, Debug)]
pub struct Retirement {
    label: Label,
    pub from: Instant,
    floor: u64,
}

impl Closing {
    /// The poll's quorum is that of the label's base alone.
    pub fn new(label: Label, poll: Poll<u64>) -> Self {
        Self { label, poll }
    }

    pub fn label(&self) -> Label {
        self.label
    }

    /// `now` is read after the answer is in hand.
    pub fn add(&mut self, now: Instant, from: (HostIndex, u64), word: Word) -> Option<Retirement> {
        if word.whole && word.position.closed_for() == Some(self.label) {
            self.poll.add(now, from, word.highest);
        }
        let (quorum, closed) = (self.poll.quorum, self.poll.those(|_| true));
        quorum.is_met(closed).then(|| Retirement {
            label: self.label,
            from: now + quorum.timing.hold(),
            floor: self.poll.answers().fold(0, u64::max),
        })
    }
}

impl Ledger {
    pub fn word(&self) -> Word {
        Word {
            position: self.position,
            whole: self.whole,
            highest: self.highest(),
        }
    }

    /// A host may join any later generation, or leave it again, until it has closed.
    pub fn join(&mut self, next: Option<GenerationId>) {
        let position = &mut self.position;
        if let Some(base) = position.base.filter(|_| !position.closed) {
            position.next = next.filter(|it| it.number > base.number && !position.force.is_on());
        }
    }

    pub fn close(&mut self) {
        self.position.closed |= self.whole && self.position.next.is_some();
    }

    /// `seated` says whether the successor lists this machine as a watcher.
    pub fn retire(&mut self, now: Instant, proof: Retirement, seated: bool) {
        let position = self.position;
        if now < proof.from || position.base.map(|it| position.label(it)) != Some(proof.label) {
            return;
        }
        let force = Force {
            stage: ForceStage::Over,
            ..position.force
        };
        self.move_to(
            (position.next.or(position.base), force),
            proof.floor,
            seated,
        );
    }

    /// Takes another host's word that a later generation is in force, or that the quorum was forced.
    /// `seated` is as above, or `None` if this host does not have that generation.
    pub fn learn(&mut self, word: Word, seated: Option<bool>) {
        let (ours, theirs) = (self.position, word.position);
        let rank = |it: Position| (it.force, it.base.map(|it| it.number));
        if theirs.base.is_none() || rank(theirs) <= rank(ours) {
            return;
        }
        if let Some(seated) = seated {
            self.move_to((theirs.base, theirs.force), word.highest, seated);
        } else if theirs.force.stamp > ours.force.stamp {
            // Its own generation is void, and it waits for the survivor's.
            let stage = ForceStage::Alone;
            let force = Force {
                stage,
                ..theirs.force
            };
            self.move_to((None, force), word.highest, false);
        }
    }

    /// Rests on the operator's word that no other watcher has run for a hold, and that they will not
    /// form a majority again before they hear of this. Their epochs are behind the wall clock.
    pub fn force(&mut self, base: GenerationId, me: u64, unix_millis: u64) {
        let force = Force {
            stamp: unix_millis.max(self.highest().saturating_add(1)),
            stage: ForceStage::Alone,
            survivor: me,
        };
        self.move_to((Some(base), force), force.stamp, true);
        self.whole = true;
    }

    /// The survivor's next step towards a true majority. The last needs a [`Retirement`].
    pub fn wind_down(&mut self) {
        let stage = &mut self.position.force.stage;
        *stage = match *stage {
            ForceStage::Alone => ForceStage::Joint,
            ForceStage::Joint => ForceStage::Closed,
            later => later,
        };
    }

    fn move_to(&mut self, (base, force): (Option<GenerationId>, Force), floor: u64, seated: bool) {
        let old = std::mem::take(&mut self.position);
        let new = &mut self.position;
        (new.base, new.force) = (base, force);
        let stays = old.force.stamp == force.stamp && !force.is_on() && self.whole;
        new.left = match old.base.filter(|_| stays) {
            Some(_) if old.closed && old.next == base => old.closed_for().unwrap_or_default(),
            Some(id) if old.force.is_on() && old.base == base => {
                Label::joint(old.label(id).base, new.mark(id))
            }
            _ => Label::default(),
        };
        self.floor = self.floor.max(floor);
        self.whole &= seated;
    }
}
