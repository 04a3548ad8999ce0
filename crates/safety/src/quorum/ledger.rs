//! What a watcher keeps on its disk: the greatest epoch of each role, and the generation in force.
//! Other hosts keep only the latter.

use std::collections::BTreeMap;

use super::position::Position;
use crate::{Incarnation, Name};

/// Past this many, the role with the least epoch is folded into the floor.
pub const MAX_LEDGER_ROLES: usize = 1024;

/// An epoch, and the one incarnation that may use it. Zero is nobody.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Epoch {
    pub number: u64,
    pub owner: Incarnation,
}

/// The default is that of a watcher with no file.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Ledger {
    /// Whether it holds every epoch that this watcher has told of. If not, it is called blank.
    pub whole: bool,
    /// Every role counts as having had this epoch.
    pub floor: u64,
    pub roles: BTreeMap<Name, Epoch>,
    #[serde(default)]
    pub position: Position,
}

impl Ledger {
    pub fn epoch(&self, role: Name) -> Epoch {
        let (number, owner) = (self.floor, Incarnation(0));
        let own = self.roles.get(&role).filter(|own| own.number > number);
        own.copied().unwrap_or(Epoch { number, owner })
    }

    pub fn highest(&self) -> u64 {
        let numbers = self.roles.values().map(|epoch| epoch.number);
        numbers.fold(self.floor, u64::max)
    }

    /// Takes the epoch if it is greater, and says whether it was.
    pub(super) fn accept(&mut self, role: Name, epoch: Epoch) -> bool {
        if epoch.number <= self.epoch(role).number {
            return false;
        }
        self.roles.insert(role, epoch);
        if self.roles.len() > MAX_LEDGER_ROLES {
            let others = self.roles.iter().filter(|(other, _)| **other != role);
            if let Some((number, least)) = others.map(|(name, it)| (it.number, *name)).min() {
                self.floor = self.floor.max(number);
                self.roles.remove(&least);
            }
        }
        true
    }
}
