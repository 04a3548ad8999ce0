//! The engine's state in the control protocol's terms.

use std::sync::Arc;
use std::time::Duration;

use safetimer_client::{self as client, Change, Reply};
use safetimer_kernel::clock;
use safetimer_protocol::{
    BarrierState, Event, Hearing, HostIndex, Instant, Kernel, MAX_MEMBERS, Member, Name, Refusal,
    RoleView, Stance, Verdict, YieldReason,
};

use super::{Engine, totals};
use crate::heartbeat::Delay;
use crate::log;

pub fn millis(span: Duration) -> f64 {
    span.as_micros() as f64 / 1e3
}

fn delay(delay: Delay) -> client::Delay {
    client::Delay {
        waking_ms: millis(delay.waking),
        sending_ms: millis(delay.sending),
        proving_ms: millis(delay.proving),
    }
}

impl Engine {
    pub(super) fn status(&self, hearing: Option<&Hearing>) -> client::Status {
        let cluster = &self.shared.cluster;
        let members = self.node.members().into_iter();
        client::Status {
            version: client::VERSION,
            host: self.host_name(cluster.me),
            rule: cluster.timing.rule.to_string(),
            timeout_ms: millis(cluster.timing.timeout),
            slack_ms: millis(cluster.timing.slack()),
            uptime_s: clock::now().since(self.started).as_secs(),
            worst_delay: delay(self.shared.delays.worst()),
            realtime: self.realtime,
            maintenance: self.node.in_maintenance(),
            barriers: (!cluster.is_quorum() && cluster.is_watcher(cluster.me))
                .then(|| self.barriers()),
            hosts: (0..cluster.hosts.len())
                .map(|host| self.host(HostIndex(host), hearing))
                .collect(),
            members: members.map(|member| self.member(member)).collect(),
            roles: self
                .node
                .roles()
                .into_iter()
                .map(|view| self.role(view))
                .collect(),
            fences: self.shared.fences.status(),
            warnings: self.warnings.recent(),
            totals: totals::read(&self.locals),
        }
    }

    pub(super) fn barriers(&self) -> client::Barriers {
        let (detail, working) = match self.node.barriers() {
            BarrierState::Untried => ("none has come back yet".into(), None),
            BarrierState::Failing(fault) => (fault.to_string(), None),
            BarrierState::Working {
                way,
                queues,
                round_trip,
            } => {
                let way = self.ways.get(way).map(ToString::to_string);
                let way = way.unwrap_or_else(|| "a way that has just gone".into());
                (way, Some((queues, millis(round_trip))))
            }
        };
        client::Barriers {
            working: working.is_some(),
            detail,
            queues: working.map(|(queues, _)| queues),
            round_trip_ms: working.map(|(_, round_trip)| round_trip),
        }
    }

    pub(super) fn member(&self, member: Member) -> client::Member {
        let own = self.locals.lease(member.id);
        let (verdict, cause, reason) = match member.verdict {
            Verdict::Alive if own.is_some() => {
                (client::Verdict::Alive, "leased", "it holds a lease".into())
            }
            Verdict::Alive => (
                client::Verdict::Alive,
                "heard",
                "its heartbeats arrive".into(),
            ),
            Verdict::Suspect(doubt) => (client::Verdict::Suspect, doubt.key(), doubt.to_string()),
            Verdict::Dead(cause) => (client::Verdict::Dead, cause.key(), cause.text().into()),
        };
        let lease = own.map(|lease| client::Lease {
            left_ms: millis(lease.gate.valid_until().since(clock::now())),
            least_slack_ms: millis(lease.least_slack()),
            worst_delay: delay(lease.delays.worst()),
            muted_packets: lease.gate.muted(),
        });
        let subject = client::Subject {
            member: member.name.to_string(),
            host: member.host.map(|host| self.host_name(host)),
            incarnation: member.id.to_string(),
            cause: cause.into(),
            reason,
        };
        client::Member {
            subject,
            verdict,
            lease,
            candidacy: self
                .node
                .stand_of(member.id)
                .map(|stand| client::Candidacy {
                    role: stand.role.to_string(),
                    priority: stand.priority,
                    state: match stand.stance {
                        Stance::Resting => "unready",
                        Stance::Deferring | Stance::Ready => "standby",
                        Stance::Holding if stand.successor != 0 => "handing-over",
                        Stance::Holding => "holder",
                    }
                    .into(),
                }),
        }
    }

    pub(super) fn change(&self, event: Event) -> Change {
        match event {
            Event::Member(member) => self.member(member).into(),
            Event::Role(view) => Change::Role(self.role(view)),
        }
    }

    /// Counts and logs a change.
    pub(super) fn record(&self, event: Event) {
        let change = self.change(event);
        totals::count(&change);
        log::change(&change);
    }

    pub(super) fn event_line(&self, event: Event) -> Arc<[u8]> {
        let (change, time) = (self.change(event), log::timestamp());
        client::line(&Reply::Event(client::Event { change, time })).into()
    }

    pub(super) fn refusal(&self, name: Name, refusal: Refusal) -> client::Refusal {
        let timeout = self.shared.cluster.timing.timeout;
        let (message, may_pass) = match refusal {
            Refusal::NameInUse(member) => {
                let host = member
                    .host
                    .map_or("a host".into(), |host| self.host_name(host));
                let state = match member.verdict {
                    Verdict::Suspect(doubt) => format!("not proven dead: {doubt}"),
                    _ => "alive; choose another --name".into(),
                };
                let message =
                    format!("the name {name} is taken by a member on {host} that is {state}");
                (message, true)
            }
            Refusal::NameBusy => (format!("the name {name} is taken on this host"), true),
            Refusal::Full => (format!("a host runs at most {MAX_MEMBERS} members"), false),
            Refusal::NotAWatcher => {
                let message = "under the `sent` rule only watchers hold roles; add this host to \
                               `watchers`";
                (message.into(), false)
            }
        };
        // A member that has only just stopped is proven dead within about a timeout.
        let retry_ms = may_pass.then_some(timeout.as_millis() as u64 * 2);
        client::Refusal {
            message,
            retry_ms,
            lasting: false,
        }
    }

    pub(super) fn lack_of_majority(&self, backers: usize) -> client::Refusal {
        let cluster = &self.shared.cluster;
        client::Refusal {
            message: format!(
                "this host has no majority: it is acknowledged by {backers} of {} watchers, and \
                 needs {}; `safetimer status` shows which hear it",
                cluster.watchers,
                cluster.majority()
            ),
            // The other watchers may have only just started.
            retry_ms: Some(cluster.timing.timeout.as_millis() as u64 * 2 + 1000),
            lasting: true,
        }
    }

    pub(super) fn reason_to_yield(&self, to: HostIndex, reason: YieldReason) -> String {
        let to = self.host_name(to);
        match reason {
            YieldReason::Switchover => format!("a switchover to {to} was asked for"),
            YieldReason::Maintenance => format!("this host is in maintenance, and {to} stands by"),
            YieldReason::Preempted => format!("{to} has a higher priority, and preempts"),
        }
    }

    fn role(&self, view: RoleView) -> client::Role {
        client::Role {
            role: view.role.to_string(),
            host: view.holder.map(|(host, _)| self.host_name(host)),
            incarnation: view.holder.map(|(_, id)| id.to_string()),
            epoch: view.epoch,
        }
    }

    fn host(&self, host: HostIndex, hearing: Option<&Hearing>) -> client::Host {
        let cluster = &self.shared.cluster;
        let silence_at = |watcher| hearing?.get(&(watcher, host)).copied()?;
        let seen = Some(self.locals.host_last_seen(host)).filter(|at| *at != Instant::ZERO);
        let silence = (seen.map(|seen| clock::now().since(seen))).or(silence_at(cluster.me));
        let hears =
            |watcher: &_| silence_at(*watcher).is_some_and(|it| it < cluster.timing.lease());
        let hearers = cluster.all_watchers().filter(hears);
        client::Host {
            host: self.host_name(host),
            address: self.shared.addresses[host.0].to_string(),
            watcher: cluster.is_watcher(host),
            heard_ms_ago: silence.filter(|_| host != cluster.me).map(millis),
            heard_by: hearing.map(|_| hearers.map(|watcher| self.host_name(watcher)).collect()),
            answers: (hearing.filter(|_| cluster.is_watcher(host)))
                .map(|hearing| hearing.keys().any(|(watcher, _)| *watcher == host)),
        }
    }

    fn host_name(&self, host: HostIndex) -> String {
        self.shared.cluster.name(host).to_string()
    }
}
