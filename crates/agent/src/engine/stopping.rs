//! A planned stop of the agent. Each member keeps its lease for as long as it may take to stop.

use std::collections::BTreeMap;
use std::time::Duration;

use safetimer_protocol::{Incarnation, Instant};

/// Lets `run` say that it has had to kill its command, before the agent ends the member.
const MARGIN: Duration = Duration::from_secs(1);
const LONGEST_STOP: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Default)]
pub struct Stopping {
    /// `None` while the agent serves.
    deadlines: Option<BTreeMap<Incarnation, Instant>>,
    /// After a second signal, it does not stay to vote for other hosts' members.
    pub is_urgent: bool,
    /// The end of its stay, as systemd was last told.
    announced: Instant,
}

impl Stopping {
    pub fn has_begun(&self) -> bool {
        self.deadlines.is_some()
    }

    /// Takes each member's own time to stop, and returns the longest wait.
    pub fn begin(
        &mut self,
        now: Instant,
        members: impl Iterator<Item = (Incarnation, Option<Duration>)>,
    ) -> Duration {
        let wait = |span: Duration| span.min(LONGEST_STOP) + MARGIN;
        let deadlines = members.map(|(id, span)| (id, now + span.map_or(Duration::ZERO, wait)));
        let deadlines = self.deadlines.insert(deadlines.collect());
        (deadlines.values().max()).map_or(Duration::ZERO, |last| last.since(now))
    }

    /// Whether that is so much later than last time that systemd should be told.
    pub fn needs_more_time(&mut self, until: Instant) -> bool {
        let is_later = until > self.announced + MARGIN;
        if is_later {
            self.announced = until;
        }
        is_later
    }

    pub fn next_deadline(&self) -> Instant {
        let deadlines = self.deadlines.iter().flat_map(BTreeMap::values);
        deadlines.copied().min().unwrap_or(Instant::NEVER)
    }

    /// The members whose time has run out since the last call.
    pub fn overdue(&mut self, now: Instant) -> Vec<Incarnation> {
        let mut overdue = Vec::new();
        if let Some(deadlines) = &mut self.deadlines {
            deadlines.retain(|id, deadline| {
                overdue.extend((*deadline <= now).then_some(*id));
                *deadline > now
            });
        }
        overdue
    }
}
