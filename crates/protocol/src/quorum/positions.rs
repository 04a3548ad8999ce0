//! What the other hosts have lately said of their generations. It only times the steps of a change:
//! a word that is stale or missing can cost a wait, but no step takes its proof from here.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::wire::Stage;
use crate::{Cluster, HostIndex, Instant};

/// Keeps a large cluster from swamping its watchers while a change waits.
const PER_HOST: Duration = Duration::from_millis(1);

/// The time between a host's questions. It does not depend on the step, or a step could undo itself.
pub(super) fn gap(cluster: &Cluster) -> Duration {
    let shortest = cluster.generations().map(|it| it.timing.lease()).min();
    (shortest.unwrap_or_default() / 4).max(PER_HOST * cluster.hosts.len() as u32)
}

/// A host that has not answered for so long is taken to be off.
pub(super) fn patience(cluster: &Cluster) -> Duration {
    gap(cluster) * 8
}

#[derive(Clone, Debug, Default)]
pub(super) struct Positions(BTreeMap<HostIndex, (Instant, Stage)>);

impl Positions {
    /// Returns whether it is news.
    pub fn note(&mut self, now: Instant, host: HostIndex, stage: Stage) -> bool {
        let gist = |it: Stage| (it.word.position, it.word.whole, it.file, it.warm);
        let old = self.0.insert(host, (now, stage));
        old.is_none_or(|(_, old)| gist(old) != gist(stage))
    }

    /// The word of a host that answers now.
    pub fn fresh(&self, cluster: &Cluster, now: Instant, host: HostIndex) -> Option<Stage> {
        self.since(now.earlier_by(gap(cluster) * 5 / 2), host)
    }

    /// That of one which is probably running.
    pub fn recent(&self, cluster: &Cluster, now: Instant, host: HostIndex) -> Option<Stage> {
        self.since(now.earlier_by(patience(cluster)), host)
    }

    pub fn all_recent(
        &self,
        cluster: &Cluster,
        now: Instant,
    ) -> impl Iterator<Item = (HostIndex, Stage)> {
        (self.0.keys()).filter_map(move |host| Some((*host, self.recent(cluster, now, *host)?)))
    }

    fn since(&self, time: Instant, host: HostIndex) -> Option<Stage> {
        (self.0.get(&host).filter(|(at, _)| *at >= time)).map(|(_, stage)| *stage)
    }
}
