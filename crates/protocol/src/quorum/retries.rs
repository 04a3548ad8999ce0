//! When to ask the watchers again.

use std::time::Duration;

use safetimer_safety::quorum::{Poll, Sighting, Sightings};

use crate::view::View;
use crate::wire::Record;
use crate::{Cluster, Instant};

/// The pause before a question is repeated.
pub(super) fn retry(cluster: &Cluster) -> Duration {
    cluster.timing.timeout / 8
}

/// The least pause, when an answer shows that the next will settle the matter.
pub(super) fn shortest_retry(cluster: &Cluster) -> Duration {
    cluster.timing.timeout / 200
}

/// The silence after which a member is asked about. It is a little under that of `suspect`, so
/// that one which only others can hear stays `alive`.
pub(super) fn unsettling(cluster: &Cluster) -> Duration {
    cluster.timing.overdue() * 4 / 5
}

/// How long it is until a majority can grant the slot, if it is not stamped again.
pub(super) fn time_until_free(cluster: &Cluster, sightings: &Sightings) -> Option<Duration> {
    let wait = |it: &Sighting| match it.slot.released {
        Some(_) => Duration::ZERO,
        None => cluster.timing.hold().saturating_sub(it.slot.silence),
    };
    sightings.least(|it| Some(wait(it)))
}

/// A question to the watchers' agents, which is repeated to those that have not answered.
#[derive(Clone, Debug)]
pub(super) struct Repeated<T> {
    pub poll: Poll<T>,
    pub next_send: Instant,
}

impl<T: Copy> Repeated<T> {
    pub fn new(view: &mut View, now: Instant) -> Self {
        Self {
            poll: Poll::new(view.cluster.quorum(), view.out.nonce(), now),
            next_send: now,
        }
    }

    /// `question` is given the nonce.
    pub fn advance(&mut self, view: &mut View, now: Instant, question: impl Fn(u64) -> Record) {
        if now >= self.next_send {
            self.next_send = now + retry(&view.cluster);
            let watchers = view.cluster.all_watchers();
            for watcher in watchers.filter(|it| !self.poll.has_answered(*it)) {
                view.out.notify(watcher, &[question(self.poll.nonce())]);
            }
        }
        view.out.wake_by(self.next_send);
    }
}
