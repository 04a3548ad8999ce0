//! An operator who edits the files, well or badly, and who forces a quorum.

use safetimer_weakened::{Cluster, Generation, HostIndex, Ledger, Position};

use super::Operation;
use crate::Property;
use crate::calm::Stage;
use crate::profile::{HOST_NAMES, KEY, below, one_in, pick};
use crate::time::Nanos;
use crate::world::{Happening, Host, World};

/// Any of them can follow any other with no member muted.
const LISTS: [&[usize]; 6] = [
    &[0, 1, 2],
    &[0, 1, 3],
    &[0, 2, 3],
    &[1, 2, 3],
    &[0, 1, 2, 3, 4],
    &[0, 1, 2, 3, 4],
];
/// In so many timeouts of the calm, the files must be reconciled, and as many again for a clean change.
const PATIENCE: Nanos = 80;

#[derive(Default)]
pub struct Files {
    /// Each that has been written, in order.
    written: Vec<Generation>,
    /// What each host has, once it has been given one.
    given: [Option<usize>; HOST_NAMES.len()],
    /// The watchers that the operator keeps off, and their survivor with its last stamp of force.
    pub held: Vec<usize>,
    survivor: Option<(usize, u64)>,
    pub has_lost_ledger: bool,
    /// Whether the change that follows the storm is under way, which must mute nobody.
    pub is_clean: bool,
}

impl World {
    /// That of an agent which has its host's file, and finds this ledger.
    pub fn cluster_for(&self, host: usize, ledger: &Ledger) -> Cluster {
        let mut cluster = self.profile.cluster(host, self.storm());
        let mut stored = self.files.written.clone();
        stored.push(self.profile.cluster(host, false).file().clone());
        if let Some(file) = self.files.given[host] {
            cluster = Cluster::new(stored[file].clone(), KEY, cluster.hosts, HostIndex(host));
        }
        let Position { base, next, .. } = ledger.position;
        stored.retain(|it| [base, next].contains(&Some(it.id())));
        cluster.resume((&ledger.position, stored), Vec::new(), Default::default());
        cluster
    }

    fn write_file(&mut self, file: Generation) -> usize {
        self.files.written.push(file);
        self.files.written.len() - 1
    }

    fn first_file(&self) -> Generation {
        self.profile.cluster(0, false).file().clone()
    }

    fn last_number(&self) -> u32 {
        self.files
            .written
            .iter()
            .fold(1, |most, it| most.max(it.number))
    }

    /// It may repeat a generation, put an old file back, or miss some hosts.
    pub fn edit_files(&mut self, until: Nanos) {
        let mut file = self.first_file();
        if !one_in(&mut self.rng, 8) {
            let (rng, timing) = (&mut self.rng, &mut file.timing);
            let quarters = pick(rng, &[1, 4, 4, 8]);
            timing.timeout = timing.timeout * quarters / 4;
            timing.drift = timing.drift * quarters / 4;
            let named = |it: &usize| (HOST_NAMES[*it].parse().expect("valid"), Vec::new());
            file.watchers = pick(rng, &LISTS).iter().map(named).collect();
            file.number = self.last_number() + u32::from(!one_in(&mut self.rng, 6));
        }
        let (file, careless) = (self.write_file(file), pick(&mut self.rng, &[0, 0, 4]));
        for host in 0..self.hosts.len() {
            if !one_in(&mut self.rng, careless) {
                let at = self.rng.u64(self.now..=until.max(self.now));
                self.plan(at, Happening::Edit(host, file));
            }
        }
    }

    pub fn give_file(&mut self, host: usize, file: usize) {
        let Generation { number, .. } = self.files.written[file];
        trace!(
            self,
            host, "gets {:?} as {number}", self.files.written[file]
        );
        self.files.given[host] = Some(file);
        self.reload(host);
    }

    /// It is tried until the agent has the file.
    pub fn reload(&mut self, host: usize) {
        let file = self.files.given[host].map(|it| &self.files.written[it]);
        let agent = self.hosts[host].agent.as_ref();
        if agent.is_none_or(|it| Some(it.core.node.cluster().file()) == file)
            || self.try_upgrade(host)
        {
            return;
        }
        // A muted member holds a reload up for as long as there is no majority.
        if self.clock(host) > self.hosts[host].kernel.maps.contact.until && !self.chance(2) {
            self.kill_agent(host);
            self.start_agent(host);
        } else {
            let again = self.now + self.profile.timeout() / 16;
            self.plan(again, Happening::Reload(host));
        }
    }

    /// Powers the other watchers off, and keeps them so until they can be started as promised.
    pub fn force_quorum(&mut self, host: usize) {
        let watchers = self.profile.watchers;
        let is_founded = (0..watchers).all(|it| self.hosts[it].disk.stored().whole);
        let is_on = |it: &Host| it.disk.stored().position.force.is_on();
        if host >= watchers
            || self.hosts.iter().any(is_on)
            || self.files.survivor.is_some()
            || !is_founded
        {
            return;
        }
        self.files.survivor = Some((host, self.stamp_of(host)));
        self.files.held = Vec::from_iter((0..watchers).filter(|it| *it != host));
        for other in self.files.held.clone() {
            self.crash_host(other);
        }
        self.tend_force();
    }

    fn stamp_of(&self, host: usize) -> u64 {
        self.hosts[host].disk.stored().position.force.stamp
    }

    /// Starts one more watcher if those that run have all heard of the force.
    pub fn tend_force(&mut self) {
        let Some((survivor, before)) = self.files.survivor else {
            return;
        };
        let stamp = self.stamp_of(survivor);
        let mut running = (0..self.profile.watchers).filter(|it| !self.files.held.contains(it));
        if stamp == before {
            self.operate(survivor, Operation::Force);
        } else if running.all(|it| self.stamp_of(it) == stamp) && !self.chance(2) {
            if self.files.held.is_empty() {
                self.truth.tally.forced_quorums += 1;
                return self.files.survivor = None;
            }
            let next = below(&mut self.rng, self.files.held.len());
            let next = self.files.held.swap_remove(next);
            self.start_agent(next);
        }
        self.plan(self.now + self.profile.timeout(), Happening::TendForce);
    }

    /// Gives every host the newest file that any is committed to, until all have settled on it. Then
    /// it changes to the first file's settings, in which the rest of the calm is judged.
    pub fn reconcile(&mut self, since: Nanos) {
        let (timeout, first) = (self.profile.timeout(), self.first_file());
        let positions = Vec::from_iter(self.hosts.iter().map(|it| it.disk.stored().position));
        let committed = |it: &Position| it.next.filter(|_| it.closed).or(it.base);
        let newest = positions
            .iter()
            .filter_map(committed)
            .max_by_key(|it| it.number);
        let newest = newest.unwrap_or(first.id());
        let known = self.files.written.iter().position(|it| it.id() == newest);
        let file = known.unwrap_or_else(|| self.write_file(first.clone()));
        let is_settled = |host: &Host| {
            let node = host.agent.as_ref().map(|it| &it.core.node);
            node.is_some_and(|node| {
                let (cluster, position) = (node.cluster(), node.position());
                let is_there = position.base == Some(newest) && cluster.file().id() == newest;
                is_there
                    && cluster.rules().label.next == 0
                    && !position.force.is_on()
                    && !node.is_blank()
            })
        };
        let last = self.files.written.len() - 1;
        if self.hosts.iter().all(is_settled) && self.files.survivor.is_none() {
            if !self.files.is_clean {
                // Time for every member to run again, at the longest timeout.
                let (start, number) = (self.now + 24 * timeout, self.last_number() + 1);
                self.calm.recovered_at = start;
                let file = self.write_file(Generation { number, ..first });
                for host in 0..self.hosts.len() {
                    let at = start + self.rng.u64(..2 * timeout);
                    self.plan(at, Happening::Edit(host, file));
                }
                self.files.is_clean = true;
                return self.plan(start, Happening::Calm(Stage::Reconcile(start)));
            } else if file == last {
                self.files.is_clean = false;
                return self.plan(self.now + 2 * timeout, Happening::Calm(Stage::Settled));
            }
        } else if !self.files.is_clean {
            (0..self.hosts.len()).for_each(|host| self.give_file(host, file));
        }
        if self.now > since + PATIENCE * timeout {
            let text = format!("the hosts do not settle on one generation: {positions:?}");
            self.truth.violate(self.now, Property::Availability, text);
            self.calm.over = true;
        }
        self.plan(self.now + timeout, Happening::Calm(Stage::Reconcile(since)));
    }
}
