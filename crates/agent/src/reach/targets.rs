//! Whom to ask on a link, and how well that goes. Switches limit ARP, and some shut a port that sends
//! 15 frames in a second, so a round asks very few.

use std::net::IpAddr;

use crate::asides::{Level, Target};

/// A witness that leaves so many questions in a row unanswered is one no longer.
const UNANSWERED: u32 = 3;
const PER_ROUND: usize = 2;

#[derive(Default)]
pub struct Targets {
    /// The best come first.
    known: Vec<Target>,
    /// The best that answers, and how often it has been asked since it did.
    witness: Option<(Target, u32)>,
    turn: usize,
}

impl Targets {
    pub fn witness(&self) -> Option<Target> {
        self.witness.map(|(it, _)| it)
    }

    pub fn level(&self) -> Level {
        self.witness().map_or(Level::Nobody, |it| it.level)
    }

    /// Whether the witness has failed to answer the last question.
    pub fn is_faltering(&self) -> bool {
        self.witness.is_some_and(|(_, asked)| asked > 0)
    }

    pub fn set_known(&mut self, mut known: Vec<Target>) {
        known.sort_by_key(|it| std::cmp::Reverse(it.level));
        self.known.clear();
        for target in known {
            if self.known.iter().all(|it| it.address != target.address) {
                self.known.push(target);
            }
        }
    }

    /// Returns whether the answer bears out the present level.
    pub fn handle_answer(&mut self, from: IpAddr) -> bool {
        let mut known = self.known.iter().copied().chain(self.witness());
        let found = known
            .find(|it| it.address == from)
            .filter(|it| it.level >= self.level());
        self.witness = found.map(|it| (it, 0)).or(self.witness);
        found.is_some()
    }

    pub fn ask(&mut self) -> Vec<IpAddr> {
        self.witness.take_if(|(_, asked)| *asked >= UNANSWERED);
        let mut asked = Vec::from_iter(self.witness().map(|it| it.address));
        let is_wanted = |it: &&Target| {
            !asked.contains(&it.address) && (it.level > self.level() || self.is_faltering())
        };
        let others = Vec::from_iter(self.known.iter().filter(is_wanted).map(|it| it.address));
        for _ in 0..others.len().min(PER_ROUND - asked.len()) {
            asked.push(others[self.turn % others.len()]);
            self.turn += 1;
        }
        self.witness.iter_mut().for_each(|(_, asked)| *asked += 1);
        asked
    }
}
