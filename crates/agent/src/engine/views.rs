//! The engine's state in the control protocol's terms.

use std::cell::LazyCell;
use std::sync::Arc;

use safetimer_client::{self as client, Change, Reply};
use safetimer_kernel::clock;
use safetimer_protocol::{
    Event, Hearing, HostIndex, Incarnation, Instant, Kernel, MAX_MEMBERS, Member, Name, Node,
    Refusal, Rest, RoleView, Stance, SwitchoverReason, Verdict,
};

use super::locals::{Locals, Tracked};
use crate::candidates::Candidate;
use crate::delays::millis;
use crate::member::Join;
use crate::setup::Setup;

pub fn event_line(change: Change) -> Arc<[u8]> {
    let time = crate::log::timestamp();
    client::line(&Reply::Event(client::Event { change, time })).into()
}

pub fn stopping() -> client::Refusal {
    client::Refusal {
        message: "the agent is stopping, and takes no new member; start it again when it has"
            .into(),
        retry_ms: Some(1000),
        lasting: true,
    }
}

pub struct View<'a> {
    pub setup: &'a Setup,
    pub node: &'a Node,
    pub locals: &'a Locals,
}

impl View<'_> {
    pub fn member(&self, member: Member) -> client::Member {
        let own = self.locals.get(member.id).map(|it| &it.lease);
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
            worst_delay: lease.delays.worst().into(),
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
                    promoting: stand.promoting && stand.stance == Stance::Holding,
                    cut_off: stand.cut_off,
                    why_unready: (stand.stance == Stance::Resting
                        || stand.rest == Rest::CheckFailing)
                        .then(|| stand.rest.key().into()),
                    addresses_digest: Some(stand.addresses).filter(|it| *it != 0),
                    preempts: stand.may_preempt,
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

    pub fn members(&self) -> Vec<client::Member> {
        Vec::from_iter(self.node.members().into_iter().map(|it| self.member(it)))
    }

    pub fn change(&self, event: Event) -> Change {
        match event {
            Event::Member(member) => self.member(member).into(),
            Event::Role(view) => Change::Role(self.role(view)),
        }
    }

    pub fn refusal(&self, name: Name, refusal: Refusal) -> client::Refusal {
        let timeout = self.node.cluster().timing.timeout;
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

    pub fn lack_of_majority(&self, acknowledgers: usize) -> client::Refusal {
        let cluster = self.node.cluster();
        client::Refusal {
            message: format!(
                "this host has no majority: it is acknowledged by {acknowledgers} of {} watchers, and \
                 needs {}; `safetimer status` shows which hear it",
                cluster.all_watchers().count(),
                cluster.majority()
            ),
            // The other watchers may have only just started.
            retry_ms: Some(cluster.timing.timeout.as_millis() as u64 * 2 + 1000),
            lasting: true,
        }
    }

    pub fn switchover_reason(&self, to: HostIndex, reason: SwitchoverReason) -> String {
        let to = self.host_name(to);
        match reason {
            SwitchoverReason::Switchover => format!("a switchover to {to} was asked for"),
            SwitchoverReason::Maintenance => {
                format!("this host is in maintenance, and {to} stands by")
            }
            SwitchoverReason::Preempted => format!("{to} has a higher priority, and preempts"),
            SwitchoverReason::CutOff => {
                format!("this host is cut off from the network of its address, and {to} is not")
            }
        }
    }

    pub fn role(&self, view: RoleView) -> client::Role {
        client::Role {
            role: view.role.to_string(),
            host: view.holder.map(|(host, _)| self.host_name(host)),
            incarnation: view.holder.map(|(_, id)| id.to_string()),
            epoch: view.epoch,
        }
    }

    pub fn host(&self, host: HostIndex, hearing: Option<&Hearing>) -> client::Host {
        let cluster = self.node.cluster();
        let silence_at = |watcher| hearing?.get(&(watcher, host)).copied()?;
        let seen = Some(self.locals.host_last_seen(host)).filter(|at| *at != Instant::ZERO);
        let silence = (seen.map(|seen| clock::now().since(seen))).or(silence_at(cluster.me));
        let hears =
            |watcher: &_| silence_at(*watcher).is_some_and(|it| it < cluster.timing.lease());
        let hearers = cluster.all_watchers().filter(hears);
        client::Host {
            host: self.host_name(host),
            address: (self.setup.listed[host.0]
                .first()
                .unwrap_or(&self.setup.addresses[host.0]))
            .to_string(),
            paths: Vec::new(),
            watcher: cluster.is_watcher(host),
            agent_answers: None,
            condition: None,
            heard_ms_ago: silence.filter(|_| host != cluster.me).map(millis),
            heard_by: hearing.map(|_| hearers.map(|watcher| self.host_name(watcher)).collect()),
            answers: (hearing.filter(|_| cluster.is_watcher(host)))
                .map(|hearing| hearing.keys().any(|(watcher, _)| *watcher == host)),
        }
    }

    pub fn candidates(&self) -> Vec<Candidate> {
        let roles = LazyCell::new(|| self.node.roles());
        let candidate = |(id, local): (&Incarnation, &Tracked)| {
            let Join { role, terms, .. } = &local.member.join;
            let role = role.filter(|_| !terms.addresses.is_empty())?;
            let holder = roles
                .iter()
                .find(|it| it.role == role)
                .and_then(|it| it.holder);
            let mut peers = self.node.candidates(role);
            peers.remove(&self.setup.cluster.me);
            Some(Candidate {
                token: local.member.lease.gate.token(),
                role,
                holds: holder.is_some_and(|(_, it)| it == *id),
                holder: holder.map(|(host, _)| host),
                peers,
            })
        };
        self.locals.all().iter().filter_map(candidate).collect()
    }

    pub fn host_name(&self, host: HostIndex) -> String {
        self.setup.cluster.name(host).to_string()
    }
}
