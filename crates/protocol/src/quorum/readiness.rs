//! Whom the next step of a change waits for. A step that came sooner would be safe, but could mute
//! the members of a host that is not ready for it.

use std::collections::BTreeSet;

use safetimer_safety::quorum::{ForceStage, GenerationId, Position, Watchers};

use super::positions::{Positions, patience};
use crate::view::View;
use crate::wire::Stage;
use crate::{ChangeView, HostIndex, Instant, Progress};

pub(super) struct Readiness<'a> {
    pub view: &'a View,
    pub now: Instant,
    pub positions: &'a Positions,
    /// This host's.
    pub position: Position,
    /// Since when this host has been asking every other. `NEVER` if it asks only watchers.
    pub canvassing: Instant,
}

impl Readiness<'_> {
    fn fresh(&self, host: HostIndex) -> Option<Stage> {
        self.positions.fresh(&self.view.cluster, self.now, host)
    }

    fn hosts(&self) -> impl Iterator<Item = HostIndex> + use<> {
        (0..self.view.cluster.hosts.len()).map(HostIndex)
    }

    fn is_level(&self, stage: &Stage) -> bool {
        let (ours, theirs) = (self.position, stage.word.position);
        (theirs.base, theirs.force.stamp) == (ours.base, ours.force.stamp)
    }

    /// The watchers of this host's base that answer, vote under it, and agree.
    pub fn voters(&self, agrees: impl Fn(&Stage) -> bool) -> Watchers {
        let cluster = &self.view.cluster;
        let watchers = cluster
            .quorum_of(cluster.base_at(&self.position))
            .watchers();
        let votes = |it: Stage| self.is_level(&it) && it.word.whole && agrees(&it);
        watchers.those(|it| self.fresh(it).is_some_and(votes))
    }

    /// The hosts that are not `ready`, of these watchers and all that seem to run.
    fn laggards(&self, watchers: Watchers, ready: impl Fn(&Stage) -> bool) -> BTreeSet<HostIndex> {
        let (cluster, now) = (&self.view.cluster, self.now);
        let busy = BTreeSet::from_iter(self.view.directory.undecided().filter_map(|it| it.host));
        let early = self.canvassing != Instant::NEVER && now < self.canvassing + patience(cluster);
        let lags = |host: &HostIndex| {
            let (is_busy, stage) = (busy.contains(host), self.fresh(*host));
            let runs = early || self.positions.recent(cluster, now, *host).is_some();
            let matters = is_busy || watchers.has(*host) || (runs && cluster.is_listed(*host));
            // Its word may be that of the machine which is to replace the one with the members.
            matters && !stage.is_some_and(|it| ready(&it) && (!is_busy || self.is_level(&it)))
        };
        self.hosts().filter(lags).collect()
    }

    /// Those that must have the file of `next`, or with `joined` must also have joined it.
    pub fn for_change(&self, next: GenerationId, joined: bool) -> BTreeSet<HostIndex> {
        let cluster = &self.view.cluster;
        let has_file = |it: &Stage| it.file == next || it.word.position.next == Some(next);
        // One that is under another generation, or none, has no lease to lose.
        let ready = |it: &Stage| match joined && self.is_level(it) {
            true => it.word.position.next == Some(next),
            false => has_file(it),
        };
        let (old, new) = (cluster.base_at(&self.position), cluster.generation_of(next));
        let watchers = new.map(|it| cluster.quorum_of(it).watchers());
        // One that has closed for an edit which the rest gave up can never join. It follows afterwards.
        let is_stranded = |it: &Stage| {
            self.is_level(it) && it.word.position.closed && it.word.position.next != Some(next)
        };
        let is_done = |it: &Stage| ready(it) || (is_stranded(it) && it.file == next);
        let mut laggards = self.laggards(watchers.unwrap_or_default(), is_done);
        let voters = self.voters(|it| ready(it) && it.warm && !is_stranded(it));
        let needed = match new {
            Some(new) if old.can_change_live(new) => cluster.joint_quorum(old, new),
            // No lease could run meanwhile.
            Some(_) => {
                laggards.extend(self.view.directory.undecided().filter_map(|it| it.host));
                cluster.quorum_of(old)
            }
            None => cluster.quorum_of(old),
        };
        if !needed.is_met(voters) {
            // A watcher that is being removed is named only when it is needed.
            let missing = needed.watchers().those(|it| !voters.has(it));
            let staying = missing.those(|it| cluster.stays(old, new, it));
            let enough = needed.is_met(voters.iter().chain(staying.iter()).collect());
            laggards.extend(if enough { staying } else { missing }.iter());
        }
        laggards
    }

    /// The old watchers that have not closed, while too few have.
    fn for_retirement(&self) -> Watchers {
        let cluster = &self.view.cluster;
        let old = cluster.quorum_of(cluster.base_at(&self.position));
        let closed = self.voters(|it| it.word.position.closed_for() == self.position.closed_for());
        (old.watchers()).those(|it| !old.is_met(closed) && !closed.has(it))
    }

    /// Those that a forced quorum waits for, to take its next step towards the end.
    pub fn for_force(&self) -> BTreeSet<HostIndex> {
        let (cluster, force) = (&self.view.cluster, self.position.force);
        let quorum = cluster.quorum_of(cluster.base_at(&self.position));
        let voters = self.voters(|it| it.warm);
        if !quorum.is_met(voters) {
            let absent = quorum.watchers().iter().filter(|it| !voters.has(*it));
            return absent.collect();
        }
        let ready = |it: &Stage| !self.is_level(it) || it.word.position.force >= force;
        match force.stage {
            ForceStage::Joint => self.laggards(voters, ready),
            _ => BTreeSet::new(),
        }
    }

    /// Whether blank watchers may take themselves for a new cluster. Those of a later generation than
    /// the first may be newcomers to one that runs, so they need the word of every host.
    pub fn may_found(&self) -> bool {
        let cluster = &self.view.cluster;
        let id = cluster.base_at(&self.position).id();
        let recent = |host| self.positions.recent(cluster, self.now, host);
        let consents = |host| match recent(host) {
            Some(Stage { word, file, .. }) => match word.position.base {
                Some(base) => base == id && word.position.force == self.position.force,
                None => file == id || id.number <= 1,
            },
            None => id.number <= 1 || !cluster.is_listed(host),
        };
        // A watcher that has been removed may never hear of it.
        let is_outdated = |host| self.position.base.is_some() && !cluster.is_listed(host);
        !self.position.force.is_on() && self.hosts().all(|it| consents(it) || is_outdated(it))
    }

    pub fn progress(&self) -> Progress {
        let (cluster, position) = (&self.view.cluster, self.position);
        let others = || self.positions.all_recent(cluster, self.now);
        let number = |it: Option<GenerationId>| it.map(|it| it.number);
        let is_later = |it: &GenerationId| Some(it.number) > number(position.base);
        let heard_of = others().map(|(_, it)| it.file).filter(is_later);
        let heard_of = heard_of
            .max_by_key(|it| it.number)
            .filter(|_| position.base.is_some());
        let file = cluster.file_id();
        // An agent that has just been reloaded needs only time.
        let is_warming = |host, next| {
            let warms = |it: Stage| it.file == next && it.word.whole && !it.warm;
            (self.fresh(host)).is_some_and(|it| self.is_level(&it) && warms(it))
        };
        let change = |next: GenerationId| ChangeView {
            generation: next.number,
            joint: position.next.is_some(),
            waits_for: match position.closed {
                true => Vec::from_iter(self.for_retirement().iter()),
                false => (self.for_change(next, position.next.is_some()).into_iter())
                    .filter(|it| !is_warming(*it, next))
                    .collect(),
            },
        };
        let survivor = |it| cluster.name(it).fingerprint() == position.force.survivor;
        let forced = position.force.is_on().then(|| {
            let waits_for = Vec::from_iter(self.for_force());
            (self.hosts().find(|it| survivor(*it)), waits_for)
        });
        let elsewhere = |(host, it): (HostIndex, Stage)| {
            let base = it
                .word
                .position
                .base
                .filter(|it| Some(*it) != position.base)?;
            let unknown = is_later(&base) && cluster.generation_of(base).is_none();
            unknown.then_some((host, base.number))
        };
        let differs = |it: &Stage| it.file.number == file.number && it.file != file;
        let in_force_elsewhere = others().find_map(elsewhere);
        let heard_of = heard_of.filter(|_| in_force_elsewhere.is_none());
        Progress {
            in_force: number(position.base),
            file: file.number,
            file_is_void: position.base.is_some_and(|it| it != file) && !is_later(&file),
            change: (cluster.successor_at(&position).or(heard_of)).map(change),
            forced,
            in_force_elsewhere,
            other_files: (others().filter(|(_, it)| differs(it)).map(|it| it.0)).collect(),
        }
    }
}
