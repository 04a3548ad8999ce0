//! What counts as a majority.

use crate::Timing;

#[derive(Clone, Copy, Debug)]
pub struct Quorum {
    pub timing: Timing,
    pub watchers: usize,
}

impl Quorum {
    pub fn majority(&self) -> usize {
        self.watchers / 2 + 1
    }
}
