//! After the storm: the cluster must recover, and then handle one clean failure on time.

mod quorum;
mod sent;

use safetimer_weakened::{Answer, Candidacy, Cause, Incarnation, Node};

use crate::Property;
use crate::profile::{HOST_NAMES, Mismatch};
use crate::time::Nanos;
use crate::truth::Life;
use crate::world::{Happening, World};

#[derive(Clone, Copy, Debug)]
pub enum Stage {
    Heal,
    /// Under `quorum`, a watcher may go down for good.
    Handicap,
    /// Under `quorum`, the operator has been bringing the files into line since then.
    Reconcile(Nanos),
    Settled,
    Detected,
    Answered,
}

/// What befalls the holder of the role `db`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Failure {
    Exit,
    AgentRestart,
    AgentDeath,
    HostCrash,
    /// From here on, only under `quorum`.
    Isolation,
    Switchover(usize),
    Maintenance,
    /// It and this host stop hearing each other.
    Bridge(usize),
    /// This other host crashes.
    Bystander(usize),
    /// The agents of all other watchers freeze.
    OthersFrozen,
    /// It sends, but hears nothing.
    Deafness,
    /// For this long, no host reaches any other.
    Outage(Nanos),
    /// For this long, all agents freeze.
    AllFrozen(Nanos),
    /// Its agent freezes for as long as it can with no watcher finding it silent.
    Pause,
}

impl Failure {
    fn spares_holder(self) -> bool {
        use Failure::*;
        matches!(
            self,
            Bridge(_) | Bystander(_) | OthersFrozen | Outage(_) | AllFrozen(_) | Pause
        )
    }
}

#[derive(Clone, Copy)]
struct Victim {
    failure: Failure,
    host: usize,
    id: Incarnation,
    at: Nanos,
}

#[derive(Default)]
pub struct Calm {
    victim: Option<Victim>,
    /// From then on, no healthy member may be fenced.
    pub recovered_at: Nanos,
    pub over: bool,
}

impl World {
    pub fn enter(&mut self, stage: Stage) {
        if let Some(lines) = &mut self.trace {
            lines.push(format!("--- {stage:?}"));
        }
        let quorum = self.profile.is_quorum();
        match stage {
            Stage::Heal => self.heal(),
            Stage::Handicap => self.lose_watcher(),
            Stage::Reconcile(since) => self.reconcile(since),
            Stage::Settled => {
                self.check_verdicts(self.profile.storm_ends + 2 * self.profile.timeout());
                self.check_services();
                self.check_questions();
                if quorum {
                    self.begin_trial()
                } else {
                    self.fail_holder()
                }
            }
            Stage::Detected if quorum => self.check_quorum_failover(),
            Stage::Detected => self.check_failover(),
            Stage::Answered => {
                if quorum {
                    self.end_trial()
                } else {
                    self.check_last_answer()
                }
                self.calm.over = true;
            }
        }
    }

    fn heal(&mut self) {
        if self.profile.changes {
            self.calm.recovered_at = Nanos::MAX;
            return self.plan(self.now + 1, Happening::Calm(Stage::Reconcile(self.now)));
        }
        if let Some(mismatch) = self.profile.mismatch {
            let (Mismatch::Generation(host) | Mismatch::LongerTimeout(host)) = mismatch;
            self.kill_agent(host);
            self.start_agent(host);
        }
        let settling = if self.profile.is_quorum() {
            if self.rng.u8(..3) == 0 {
                self.plan(
                    self.now + 3 * self.profile.timeout(),
                    Happening::Calm(Stage::Handicap),
                );
            }
            self.quorum_settling()
        } else {
            self.sent_settling()
        };
        self.plan(self.now + settling, Happening::Calm(Stage::Settled));
    }

    fn check_last_answer(&mut self) {
        let victim = self.calm.victim.expect("a holder has failed");
        self.check_questions();
        let agent = self.hosts[self.survivor(victim)].agent.as_ref();
        let answer = agent.and_then(|agent| agent.core.last_answer);
        let dead = matches!(answer, Some(Answer::About(member)) if member.verdict.is_dead());
        if self.hosts[victim.host].agent.is_none() && !dead {
            self.fault(Property::Completeness, "the victim's name is not dead");
        }
    }

    fn survivor(&self, victim: Victim) -> usize {
        let judges = self.profile.judges();
        let mut others = (1..judges).map(|step| (victim.host + step) % judges);
        others
            .find(|host| self.in_touch(*host))
            .expect("one survives")
    }

    fn in_touch(&self, host: usize) -> bool {
        let cut_off = [Failure::Isolation, Failure::Deafness].map(|it| self.suffers(host, it));
        self.hosts[host].agent.is_some() && !cut_off.contains(&true)
    }

    /// Whether the host can take a role.
    fn serves(&self, host: usize) -> bool {
        self.in_touch(host) && !self.suffers(host, Failure::Maintenance)
    }

    fn suffers(&self, host: usize, failure: Failure) -> bool {
        (self.calm.victim).is_some_and(|victim| (victim.host, victim.failure) == (host, failure))
    }

    /// Of the hosts that can give verdicts.
    fn nodes_in_touch(&self) -> impl Iterator<Item = (usize, &Node)> {
        let hosts = (0..self.profile.judges()).filter(|host| self.in_touch(*host));
        hosts.filter_map(|host| Some((host, &self.hosts[host].agent.as_ref()?.core.node)))
    }

    /// A lease or a watchdog that the storm starved takes a while to run out. Under `quorum`, so
    /// does one that a restarted watcher refused.
    fn recovered(&self) -> bool {
        let timeouts = if self.profile.is_quorum() { 4 } else { 2 };
        let usual = self.profile.storm_ends + timeouts * self.profile.timeout();
        self.now > usual.max(self.calm.recovered_at)
    }

    pub fn judge_mute(&mut self, id: Incarnation) {
        if self.files.is_clean && self.recovered() {
            self.fault(
                Property::Availability,
                &format!("a clean change mutes {id}"),
            );
        }
    }

    fn check_verdicts(&mut self, stopped_by: Nanos) {
        self.check_dead(|_, life| life.closes().unwrap_or(life.born) <= stopped_by);
    }

    /// No host that knows of a `stopped` incarnation, and can judge, may be undecided about it.
    fn check_dead(&mut self, stopped: impl Fn(Incarnation, &Life) -> bool) {
        let mut faults = Vec::new();
        for (host, node) in self.nodes_in_touch() {
            for member in node.members() {
                let (name, id, verdict) = (HOST_NAMES[host], member.id, member.verdict);
                if !verdict.is_dead() && stopped(id, &self.truth.lives[&id]) {
                    faults.push(format!("{name} still has {id} as {verdict:?}"));
                }
            }
        }
        for text in faults {
            self.fault(Property::Completeness, &text);
        }
    }

    fn check_services(&mut self) {
        let hosts = (0..self.hosts.len()).filter(|host| self.serves(*host));
        let services = hosts.flat_map(|host| &self.hosts[host].services);
        let mut faults = Vec::new();
        for service in services.filter(|service| !service.contested) {
            if self.truth.open_gates(self.now, service.name).is_empty() {
                faults.push(format!("{} does not run", service.name));
            }
            let vacant = |it: &Candidacy| !self.truth.is_served(self.now, it.role, &it.addresses);
            let vacant = service.candidacy.filter(vacant);
            faults.extend(vacant.map(|it| format!("{} is vacant", it.role)));
        }
        for text in faults {
            self.fault(Property::Availability, &text);
        }
    }

    fn check_questions(&mut self) {
        let mut agents = self.hosts.iter().filter_map(|host| host.agent.as_ref());
        if agents.any(|agent| !agent.core.unanswered.is_empty()) {
            self.fault(Property::Completeness, "a question has no answer");
        }
    }

    pub fn judge_ending(&mut self, host: usize, service: usize, cause: Cause) {
        let service = &self.hosts[host].services[service];
        // An agent that is frozen does not pass the watchdog's feed on.
        let failure = self.calm.victim.map(|it| it.failure);
        let starved = matches!(failure, Some(Failure::AllFrozen(_) | Failure::Pause));
        let excused = matches!(cause, Cause::Exited | Cause::HandedOver)
            || (starved && cause == Cause::Watchdog)
            || (service.contested && cause == Cause::NameTaken);
        let frozen = self
            .calm
            .victim
            .is_some_and(|victim| victim.failure == Failure::OthersFrozen && victim.host != host);
        if self.recovered()
            && self.in_touch(host)
            && !excused
            && !(frozen && host < self.profile.watchers)
        {
            let text = format!("{} is healthy, but was fenced: {cause:?}", service.name);
            self.fault(Property::Availability, &text);
        }
    }

    fn fault(&mut self, property: Property, text: &str) {
        self.truth.violate(self.now, property, text.to_owned());
    }
}
