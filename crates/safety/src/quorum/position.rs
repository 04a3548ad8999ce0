//! Which generation of the configuration a host's disk says is in force, and so which packets its
//! kernel may answer.

use serde::{Deserialize, Serialize};

/// The digest covers the number, the timing, and the watchers with their addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GenerationId {
    pub number: u32,
    pub digest: u64,
}

/// Says in each packet whose majorities its sender needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Label {
    pub base: u64,
    /// Part of the mark of the generation that it needs as well, or zero.
    pub next: u64,
}

impl Label {
    /// What the header has room for.
    pub const NEXT_BITS: u64 = (1 << 48) - 1;

    pub fn alone(base: u64) -> Self {
        Self { base, next: 0 }
    }

    pub fn joint(base: u64, next: u64) -> Self {
        let next = next & Self::NEXT_BITS;
        Self { base, next }
    }
}

/// The labels that a watcher answers. Each is one word, so that the kernel never sees half of one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ballot {
    /// Any with this base. Zero is none.
    pub open: u64,
    /// The joint one whose halves differ by these bits.
    pub joint: u64,
}

impl Ballot {
    fn new(open: Option<u64>, joint: Label) -> Self {
        let (open, joint) = (open.unwrap_or(0), joint.base ^ joint.next);
        Self { open, joint }
    }

    pub fn admits(self, label: Label) -> bool {
        (self.open != 0 && label.base == self.open)
            || (self.joint != 0 && label.next != 0 && label.base ^ label.next == self.joint)
    }
}

/// Only the survivor moves on from one of these to the next. The others copy it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ForceStage {
    /// The survivor is a majority by itself.
    Alone,
    /// Hosts need it, and a true majority too.
    Joint,
    /// It answers no host that needs only it.
    Closed,
    #[default]
    Over,
}

/// The latest `force-quorum`. A greater one is newer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Force {
    /// The floor that it gave the epochs, or zero if there has been none.
    pub stamp: u64,
    pub stage: ForceStage,
    /// The fingerprint of its name.
    pub survivor: u64,
}

impl Force {
    pub fn is_on(self) -> bool {
        self.stage != ForceStage::Over
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// The newest that is known to have been in force. A host that has no state knows of none.
    pub base: Option<GenerationId>,
    /// The one that this host has joined to it.
    pub next: Option<GenerationId>,
    /// This watcher answers only hosts that have joined `next` too. That is never undone.
    pub closed: bool,
    /// What it answered while it was last closed, and still does for hosts that are slow to move on.
    pub left: Label,
    pub force: Force,
}

impl Position {
    /// How labels name a generation. No vote from before a forced quorum counts after it.
    pub fn mark(&self, id: GenerationId) -> u64 {
        id.digest ^ self.force.stamp
    }

    /// That of a host at this position. One that knows of no generation tries its `file`.
    pub fn label(&self, file: GenerationId) -> Label {
        let base = self.mark(self.base.unwrap_or(file));
        let forced = base ^ self.force.survivor;
        match (self.force.stage, self.next) {
            (ForceStage::Alone, _) => Label::alone(forced),
            (ForceStage::Joint | ForceStage::Closed, _) => Label::joint(forced, base),
            (ForceStage::Over, Some(next)) => Label::joint(base, self.mark(next)),
            (ForceStage::Over, None) => Label::alone(base),
        }
    }

    /// The one label that it answers, if it has closed its base.
    pub fn closed_for(&self) -> Option<Label> {
        let closed = self.closed || self.force.stage == ForceStage::Closed;
        self.base.filter(|_| closed).map(|it| self.label(it))
    }

    /// For the host with the fingerprint `me`. One whose ledger is not `whole` may have forgotten that
    /// it closed its base.
    pub fn ballot(&self, whole: bool, me: u64) -> Ballot {
        let Some(base) = self.base.filter(|_| whole) else {
            return Ballot::new(None, self.left);
        };
        let label = self.label(base);
        if let Some(joint) = self.closed_for() {
            Ballot::new(None, joint)
        } else if self.force.is_on() {
            let forced = self.mark(base) ^ self.force.survivor;
            let open = Some(forced).filter(|_| self.force.survivor == me);
            Ballot::new(open, Label::joint(forced, self.mark(base)))
        } else {
            Ballot::new(Some(label.base), self.left)
        }
    }
}
