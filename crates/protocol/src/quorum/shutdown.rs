//! When all agents are stopped together, a watcher that left at once would cost the others' members
//! their majority while they save. So it stays for as long as a stopping agent says that it has any.

use std::time::Duration;

use crate::view::View;
use crate::wire::Record;
use crate::{Instant, Verdict};

/// The signals to the agents do not come at quite the same time.
const SKEW: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default)]
pub(crate) struct Shutdown {
    /// Once this agent is stopping.
    next_notice: Option<Instant>,
    pub needed_until: Instant,
}

impl Shutdown {
    pub fn begin(&mut self, view: &mut View, now: Instant) {
        self.next_notice = Some(now);
        view.out.wake_by(now);
        if view.cluster.i_watch() && view.remote().any(|it| it.verdict == Verdict::Alive) {
            self.needed_until = self.needed_until.max(now + SKEW);
        }
    }

    pub fn advance(&mut self, view: &mut View, now: Instant) {
        let members = view.locals.len() as u64;
        let Some(next) = self.next_notice.as_mut().filter(|_| members > 0) else {
            return;
        };
        if now >= *next {
            *next = now + view.cluster.timing.interval();
            for watcher in view.cluster.other_watchers() {
                view.out.notify(watcher, &[Record::Stopping { members }]);
            }
        }
        view.out.wake_by(*next);
    }

    pub fn handle_notice(&mut self, view: &View, now: Instant) {
        self.needed_until = self.needed_until.max(now + view.cluster.timing.timeout);
    }
}
