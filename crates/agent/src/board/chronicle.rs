//! Turns what this host sees of roles into notes.

use std::collections::BTreeMap;
use std::time::Duration;

use safetimer_client::{Delay, FailedCheck};
use safetimer_protocol::{
    Cause, Cluster, Event, HostIndex, Incarnation, Instant, Member, Name, RoleView, Verdict,
};

use super::notes::{Began, Body, Ended, Key, Lost, Note, Notes, Tenure};
use crate::delays::millis;

pub enum Observation {
    Event(Event),
    /// This was so before an upgrade.
    Holder(RoleView),
    /// This host's holder has passed its check.
    Serving(Incarnation),
    Ending(Box<Ending>),
}

/// That of one of this host's holders.
pub struct Ending {
    pub role: Name,
    pub id: Incarnation,
    pub cause: Cause,
    pub detail: Option<String>,
    pub check: Option<FailedCheck>,
    /// How long an orderly stop took.
    pub stopping: Option<Duration>,
    pub delay: Delay,
}

/// A role's latest holder.
struct Holder {
    host: HostIndex,
    id: Incarnation,
    granted: Option<Instant>,
    /// When it was last heard, if it is overdue.
    silent_since: Option<Instant>,
    dead: Option<Instant>,
}

#[derive(Default)]
pub struct Chronicle {
    holders: BTreeMap<Name, Holder>,
}

/// When an observation was made, by both clocks.
#[derive(Clone, Copy)]
pub struct Moment {
    pub at: Instant,
    pub unix_millis: u64,
}

impl Chronicle {
    /// Past this many, roles that are vacant are forgotten.
    const MAX_ROLES: usize = 4096;

    pub fn silent_since(&self, role: Name) -> Option<Instant> {
        self.holders.get(&role)?.silent_since
    }

    pub fn note(&mut self, cluster: &Cluster, notes: &mut Notes, now: Moment, what: Observation) {
        match what {
            Observation::Event(Event::Member(member)) => self.judge(cluster, notes, now, member),
            Observation::Event(Event::Role(view)) => {
                let last = self.follow(view, Some(now.at));
                if let Some((last, (host, id))) = last.zip(view.holder)
                    && host == cluster.me
                    && notes.get(Key::Began(id)).is_none()
                {
                    let tenure = tenure(cluster, view.role, (host, id), now);
                    notes.write(began(tenure, view.epoch, last, now.at), now.unix_millis);
                }
            }
            Observation::Holder(view) => drop(self.follow(view, None)),
            Observation::Serving(id) => {
                let granted = self
                    .holders
                    .values()
                    .find(|it| it.id == id)
                    .and_then(|it| it.granted);
                let note = notes.get(Key::Began(id)).map(|it| it.body.clone());
                if let Some(Body::Began(mut began)) = note
                    && began.starting_ms.is_none()
                {
                    // Across an upgrade, only the time of day is left.
                    let since = now.unix_millis.saturating_sub(began.tenure.at) as f64;
                    began.starting_ms = Some(granted.map_or(since, |it| millis(now.at.since(it))));
                    notes.write(Body::Began(began), now.unix_millis);
                }
            }
            Observation::Ending(it) => {
                let failing = it.check.as_ref().map(|it| Duration::from_millis(it.for_ms));
                let ended = Ended {
                    tenure: tenure(cluster, it.role, (cluster.me, it.id), now),
                    cause: it.cause.key().into(),
                    detail: it.detail,
                    check_output: it.check.map(|it| it.output),
                    stopping_ms: failing.max(it.stopping).map(millis),
                    delay: it.delay,
                };
                notes.write(Body::Ended(ended), now.unix_millis);
            }
        }
    }

    /// For a new holder, returns the last one, if there was any.
    fn follow(&mut self, view: RoleView, granted: Option<Instant>) -> Option<Option<Holder>> {
        let (host, id) = view.holder?;
        if self.holders.get(&view.role).is_some_and(|it| it.id == id) {
            return None;
        }
        if self.holders.len() >= Self::MAX_ROLES {
            self.holders.retain(|_, it| it.dead.is_none());
        }
        let (silent_since, dead) = (None, None);
        Some(self.holders.insert(
            view.role,
            Holder {
                host,
                id,
                granted,
                silent_since,
                dead,
            },
        ))
    }

    fn judge(&mut self, cluster: &Cluster, notes: &mut Notes, now: Moment, member: Member) {
        let Some((role, holder)) = self.holders.iter_mut().find(|(_, it)| it.id == member.id)
        else {
            return;
        };
        // Only a watcher hears each heartbeat.
        let heard = match cluster.is_watcher(cluster.me) && holder.host != cluster.me {
            true => member.heard,
            false => now.at.earlier_by(cluster.timing.overdue()),
        };
        match member.verdict {
            // Under `sent`, a verdict can be withdrawn.
            Verdict::Alive => (holder.silent_since, holder.dead) = (None, None),
            Verdict::Suspect(_) => _ = holder.silent_since.get_or_insert(heard),
            Verdict::Dead(cause) => {
                if matches!(cause, Cause::Silent | Cause::Unheard) {
                    holder.silent_since.get_or_insert(heard);
                }
                holder.dead = Some(now.at);
                if cluster.is_watcher(cluster.me) {
                    let body = Body::Lost(Lost {
                        tenure: tenure(cluster, *role, (holder.host, holder.id), now),
                        cause: cause.key().into(),
                        detecting_ms: millis(now.at.since(holder.silent_since.unwrap_or(now.at))),
                    });
                    // The first to give its verdict wins.
                    let version = u64::MAX - now.unix_millis;
                    notes.merge(Note { version, body }, false);
                }
            }
        }
    }
}

fn tenure(
    cluster: &Cluster,
    role: Name,
    (host, id): (HostIndex, Incarnation),
    now: Moment,
) -> Tenure {
    let (host, at) = (cluster.name(host), now.unix_millis);
    Tenure { role, host, id, at }
}

/// A claim can win before its host has given a verdict on the last holder.
fn began(tenure: Tenure, epoch: Option<u64>, last: Option<Holder>, now: Instant) -> Body {
    let spans = last.as_ref().map(|it| {
        let dead = it.dead.unwrap_or(now);
        (dead.since(it.silent_since.unwrap_or(dead)), now.since(dead))
    });
    Body::Began(Began {
        tenure,
        epoch,
        predecessor: last.map(|it| it.id),
        detecting_ms: spans.map(|it| millis(it.0)),
        electing_ms: spans.map(|it| millis(it.1)),
        starting_ms: None,
    })
}
