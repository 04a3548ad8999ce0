//! Whether this host is in touch with a majority. Only liveness rests on it: after an outage or a
//! stall, every member looks silent, and must be given time to be heard again.

use std::time::Duration;

use crate::{Cluster, HostIndex, Instant, MAX_WATCHERS};

/// The latest span in which a majority's answers never paused for [long](longest_pause).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Contact {
    pub since: Instant,
    pub until: Instant,
}

impl Contact {
    /// When it has lasted for a hold. `NEVER` if it is broken.
    pub(crate) fn settled(self, cluster: &Cluster, now: Instant) -> Instant {
        match now <= self.until {
            true => self.since + cluster.timing.hold(),
            false => Instant::NEVER,
        }
    }
}

/// After a longer outage, a member whose last heartbeat came an interval before it may be silent for
/// a hold before its next repeat is in.
fn longest_pause(cluster: &Cluster) -> Duration {
    let (timing, interval) = (&cluster.timing, cluster.timing.interval());
    (timing.hold() - interval * 3 / 2).clamp(interval * 5 / 4, timing.lease())
}

/// Each watcher's latest answer: when it came, and how long it took.
#[derive(Clone, Debug, Default)]
pub(super) struct Answers {
    each: [Option<(Instant, Duration)>; MAX_WATCHERS],
    contact: Contact,
}

impl Answers {
    /// Returns whether contact begins with it.
    pub fn add(
        &mut self,
        cluster: &Cluster,
        now: Instant,
        from: HostIndex,
        trip: Duration,
    ) -> bool {
        self.each[from.0] = Some((now, trip));
        let Some((latest, _)) = cluster.quorum().greatest(|it| self.each[it.0]) else {
            return false;
        };
        let until = latest + longest_pause(cluster);
        let begins = now > self.contact.until && now <= until;
        if begins {
            self.contact.since = now;
        }
        self.contact.until = until;
        begins
    }

    pub fn contact(&self) -> Contact {
        self.contact
    }

    /// How long a majority takes to answer.
    pub fn trip(&self, cluster: &Cluster) -> Duration {
        let lately = self.contact.until.earlier_by(longest_pause(cluster));
        let trips = self.each.map(|it| match it {
            Some((at, trip)) if at >= lately => trip,
            _ => cluster.timing.lease(),
        });
        let trip = cluster.quorum().least(|it| Some(trips[it.0]));
        trip.unwrap_or(cluster.timing.lease())
    }
}
