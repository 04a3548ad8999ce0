//! Which watchers hear which hosts. It is asked for only when someone wants to see it.

use std::time::Duration;

use crate::view::View;
use crate::wire::Entry;
use crate::{Hearing, HostIndex, Instant, Output};

/// A watcher that is down must not make `status` slow.
const MAX_WAIT: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, Default)]
pub(super) struct Survey {
    deadline: Option<Instant>,
    hearing: Hearing,
}

impl Survey {
    /// Returns false if one is under way.
    pub fn begin(&mut self, view: &mut View, now: Instant) -> bool {
        let is_new = self.deadline.is_none();
        let wait = view.cluster.timing.timeout.min(MAX_WAIT);
        view.out.wake_by(*self.deadline.get_or_insert(now + wait));
        is_new
    }

    /// A watcher's answer about a host.
    pub fn note(
        &mut self,
        view: &mut View,
        now: Instant,
        pair: (HostIndex, HostIndex),
        slot: &Entry,
    ) {
        if self.deadline.is_some() {
            (self.hearing).insert(pair, (slot.id != 0).then_some(slot.silence));
            self.advance(view, now);
        }
    }

    pub fn advance(&mut self, view: &mut View, now: Instant) {
        let lacks =
            self.hearing.len() < view.cluster.all_watchers().count() * view.cluster.hosts.len();
        match self.deadline {
            Some(deadline) if now < deadline && lacks => view.out.wake_by(deadline),
            Some(_) => view
                .out
                .push(Output::Surveyed(std::mem::take(self).hearing)),
            None => {}
        }
    }
}
