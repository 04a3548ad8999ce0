//! Questions about names whose known incarnations are all dead. Each waits for proof that its name
//! has no newer one.

use std::time::Duration;

use crate::{Instant, Name, Timing};

/// Added to the two timeouts that a lookup may take, for hosts with a very short one.
const PATIENCE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Lookup {
    pub question: u64,
    pub name: Name,
    /// Only a round that starts then or later can show every incarnation that was running when
    /// the question was asked.
    pub settled: Instant,
    pub deadline: Instant,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Lookups(Vec<Lookup>);

impl Lookups {
    pub fn add(
        &mut self,
        timing: &Timing,
        (question, name): (u64, Name),
        now: Instant,
        settled: Instant,
    ) {
        let deadline = now + timing.timeout * 2 + PATIENCE;
        self.0.push(Lookup {
            question,
            name,
            settled,
            deadline,
        });
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Lookup> {
        self.0.iter()
    }

    pub fn take(&mut self, ready: impl Fn(&Lookup) -> bool) -> Vec<Lookup> {
        self.0.extract_if(.., |it| ready(it)).collect()
    }
}
