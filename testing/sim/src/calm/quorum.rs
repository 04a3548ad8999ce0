//! The calm under `quorum`: one trial of the role `db`, and then a while in which nothing happens.

use std::time::Duration;

use safetimer_weakened::{HostIndex, Incarnation, SwitchoverReason, Verdict};

use super::{Failure, Stage, Victim};
use crate::Property;
use crate::agent::Input;
use crate::profile::{HOST_NAMES, below, pick};
use crate::quorum::{Operation, Partition};
use crate::time::{Nanos, nanos};
use crate::truth::Grant;
use crate::workload::{Service, db};
use crate::world::{Happening, World};

/// Long enough for a host that has lost the role to stop deferring, and to take it back.
const QUIET_TIMEOUTS: Nanos = 5;
/// A round of questions and the allowance for its trip, the claim, and three rounds for the epoch.
const TRIPS: Nanos = 8;

impl World {
    /// Time for a blank ledger to recover, for the longest back-off, and for each preemption.
    pub(super) fn quorum_settling(&self) -> Nanos {
        10 * self.profile.timeout() + 8 * self.profile.sync_time
    }

    /// A blank watcher needs more than a bare majority to recover, so none may be blank.
    pub(super) fn lose_watcher(&mut self) {
        if !self.nodes_in_touch().any(|(_, node)| node.is_blank()) {
            let watcher = below(&mut self.rng, self.profile.watchers);
            self.crash_host(watcher);
        }
    }

    /// One that leaves a majority of watchers.
    fn draw_failure(&mut self, holder: usize, id: Incarnation) -> Failure {
        use Failure::*;
        let watchers = self.profile.watchers;
        let others = Vec::from_iter(self.standbys(holder).map(|(other, _)| other));
        let other = pick(&mut self.rng, &others);
        let up = (0..watchers).filter(|it| self.in_touch(*it)).count();
        let can_spare = |host: usize| host >= watchers || up > watchers / 2 + 1;
        let mut failures = vec![Exit, Switchover(other), Maintenance, OthersFrozen];
        if can_spare(holder) {
            failures.extend([AgentRestart, AgentDeath, HostCrash, Isolation, Deafness]);
        }
        if self.profile.patience == Duration::MAX {
            let length = self.rng.u64(..6 * self.profile.timeout());
            failures.extend([Outage(length), Outage(length)]);
            if self.service(id).watchdog.is_none() {
                failures.extend([AllFrozen(length), Pause]);
            }
        }
        if can_spare(holder) && can_spare(other) {
            failures.extend([Bridge(other), Bystander(other)]);
        }
        pick(&mut self.rng, &failures)
    }

    pub(super) fn begin_trial(&mut self) {
        use Failure::*;
        self.check_views();
        let Some(holder) = self.truth.holder(self.now, db()) else {
            self.calm.over = true;
            return;
        };
        let (id, host, at) = (holder.id, self.truth.life(holder.id).host, self.now);
        let failure = self.draw_failure(host, id);
        trace!(self, host, "the holder suffers {failure:?}");
        self.calm.victim = Some(Victim {
            failure,
            host,
            id,
            at,
        });
        match failure {
            Exit => self.exit(host, id),
            AgentRestart => {
                self.kill_agent(host);
                let down = self.rng.u64(..self.profile.timeout());
                let down = pick(&mut self.rng, &[0, down]);
                self.plan(at + down, Happening::StartAgent(host));
            }
            AgentDeath => self.kill_agent(host),
            HostCrash => self.crash_host(host),
            Isolation => self.partition(host, Partition::Isolated, Nanos::MAX),
            Deafness => self.partition(host, Partition::Deaf, Nanos::MAX),
            Outage(length) => self.partition(host, Partition::Total, at + length),
            AllFrozen(length) => (0..self.hosts.len()).for_each(|it| self.freeze(it, at + length)),
            Pause => {
                let timing = self.profile.timing;
                let length = nanos(timing.timeout) * 9 / 10
                    - self.profile.on_slowest_clock(nanos(timing.interval()));
                self.freeze(host, at + length);
            }
            Switchover(to) => {
                let hosts = Vec::from_iter(self.nodes_in_touch().map(|(host, _)| host));
                let asked = pick(&mut self.rng, &hosts);
                self.operate(asked, Operation::Switchover(Some(HostIndex(to))));
            }
            Maintenance => self.operate(host, Operation::Maintenance(true)),
            Bridge(other) => self.fabric.sever(host, other, Nanos::MAX),
            Bystander(other) => self.crash_host(other),
            OthersFrozen => {
                for other in (0..self.profile.watchers).filter(|other| *other != host) {
                    self.freeze(other, at + 2 * self.profile.timeout());
                }
            }
        }
        let detected = at + self.failover_time(failure);
        if matches!(failure, AgentDeath | HostCrash) && self.rng.bool() {
            self.echo(host, detected);
        }
        self.plan(detected, Happening::Calm(Stage::Detected));
    }

    fn failover_time(&self, failure: Failure) -> Nanos {
        let timing = self.profile.timing;
        // The standby's epoch may be stale, and its new one may wait behind another write.
        let work = TRIPS * 2 * self.profile.network_delay() + 3 * self.profile.sync_time;
        let wait = match failure {
            Failure::Exit | Failure::Switchover(_) | Failure::Maintenance => return work,
            Failure::Outage(length) | Failure::AllFrozen(length) => return length,
            // Its heartbeats are heard until its lease lapses.
            Failure::Deafness => timing.lease() + timing.hold() + timing.interval(),
            // The last heartbeat may be a repeat, and so may the claim that finds the slots free.
            _ => timing.hold() + timing.interval() / 4 + timing.timeout / 100,
        };
        work + self.profile.on_slowest_clock(nanos(wait))
    }

    pub(super) fn check_quorum_failover(&mut self) {
        let victim = self.calm.victim.expect("the trial has begun");
        let end = self.now + QUIET_TIMEOUTS * self.profile.timeout() + 4 * self.profile.sync_time;
        self.plan(end, Happening::Calm(Stage::Answered));
        if victim.failure.spares_holder() {
            return;
        }
        self.check_dead(|id, _| id == victim.id);
        let name = self.truth.life(victim.id).name;
        self.request(self.survivor(victim), Input::Ask(name, None));
        let mut grants = self.truth.grants.iter();
        let Some(&next) = grants.find(|it| it.role == db() && it.at >= victim.at) else {
            return self.fault(Property::Availability, "no standby took over in time");
        };
        let (host, priority) = self.rank_of(next.id);
        let best = self
            .standbys(victim.host)
            .map(|(_, it)| it.priority())
            .max();
        match victim.failure {
            _ if host == victim.host => {
                self.fault(Property::Deference, "the same host took the role again");
            }
            Failure::Switchover(to) if host == to => {}
            Failure::Switchover(_) => self.fault(Property::Precedence, "another host took over"),
            _ if Some(priority) == best => {}
            _ => self.fault(Property::Precedence, "a lesser standby took over"),
        }
    }

    pub(super) fn end_trial(&mut self) {
        let victim = self.calm.victim.expect("the trial has begun");
        let stopped_by = victim.at + 2 * self.profile.timeout();
        if victim.failure.spares_holder() {
            let holder = self.truth.holder(self.now, db());
            if holder.is_none_or(|holder| holder.id != victim.id) {
                self.fault(Property::Stability, "the holder has lost its role");
            }
        } else {
            self.check_last_answer();
        }
        self.check_verdicts(stopped_by);
        self.check_services();
        // Across a bridge too few watchers may answer for a member to count as alive.
        if !matches!(victim.failure, Failure::Bridge(_)) {
            self.check_views();
        }
    }

    /// Every host knows who runs and who holds `db`, and nobody is entitled to replace the holder.
    fn check_views(&mut self) {
        let holder = self.truth.holder(self.now, db());
        let lives = self.truth.lives.iter();
        let running = Vec::from_iter(lives.filter(|(_, life)| life.passes(self.now)));
        let mut faults = Vec::new();
        for (host, node) in self.nodes_in_touch() {
            let (name, members) = (HOST_NAMES[host], node.members());
            for (id, life) in &running {
                let seen = members.iter().find(|member| member.id == **id);
                let seen = seen.map(|member| (member.verdict, member.host));
                if seen != Some((Verdict::Alive, Some(HostIndex(life.host)))) {
                    faults.push(format!("{name} has the running {id} as {seen:?}"));
                }
            }
            let view = node.roles().into_iter().find(|view| view.role == db());
            let seen = view.and_then(|view| Some((view.holder?.1, view.epoch)));
            if seen != holder.map(|Grant { id, epoch, .. }| (id, epoch)) {
                faults.push(format!("{name} has the holder as {seen:?}"));
            }
            faults.extend(node.is_blank().then(|| format!("{name} is still blank")));
        }
        for text in faults {
            self.fault(Property::Completeness, &text);
        }
        if let Some((host, priority)) = holder.map(|holder| self.rank_of(holder.id))
            && (self.standbys(host)).any(|(other, it)| it.preempts(priority) && self.serves(other))
        {
            self.fault(Property::Precedence, "a standby has not preempted");
        }
    }

    /// Once the cluster has recovered, a holder hands over only as it was told or configured to.
    pub fn judge_switchover(
        &mut self,
        host: usize,
        id: Incarnation,
        to: usize,
        reason: SwitchoverReason,
    ) {
        let (role, priority) = (self.service(id).role(), self.service(id).priority());
        let failure = self.calm.victim.filter(|it| it.host == host);
        let wanted = match (reason, failure.map(|it| it.failure)) {
            (SwitchoverReason::CutOff, _) => false,
            (SwitchoverReason::Preempted, _) => {
                let mut rivals = self.hosts[to].services.iter();
                rivals.any(|it| it.role() == role && it.preempts(priority))
            }
            (SwitchoverReason::Switchover, failure) => failure == Some(Failure::Switchover(to)),
            (SwitchoverReason::Maintenance, failure) => failure == Some(Failure::Maintenance),
        };
        if self.recovered() && !wanted {
            self.fault(Property::Stability, &format!("{id} yields: {reason:?}"));
        }
    }

    /// The services of other hosts that want `db`.
    fn standbys(&self, holder: usize) -> impl Iterator<Item = (usize, &Service)> {
        let hosts = self.hosts.iter().enumerate();
        (hosts.flat_map(|(host, it)| it.services.iter().map(move |service| (host, service))))
            .filter(move |(host, service)| {
                *host != holder && self.in_touch(*host) && service.role() == Some(db())
            })
    }

    fn rank_of(&self, id: Incarnation) -> (usize, u8) {
        (self.truth.lives[&id].host, self.service(id).priority())
    }

    fn service(&self, id: Incarnation) -> &Service {
        let life = &self.truth.lives[&id];
        let mut services = self.hosts[life.host].services.iter();
        services.find(|it| it.name == life.name).expect("it ran")
    }
}
