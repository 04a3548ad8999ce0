//! How other threads use the board. The engine only posts, and so never waits for it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use safetimer_client::{Failover, Overview, Status, Verdict};
use safetimer_kernel::clock;
use safetimer_protocol::{Cluster, HostIndex, Instant, Name, Pauses};

use super::chronicle::{Chronicle, Moment, Observation};
use super::disk::{self, Disk};
use super::history::{self, Story, timestamp};
use super::link::Link;
use super::notes::{Body, Key, Note, Notes};
use crate::asides::Batch;
use crate::assessment;
use crate::mailbox::Mailbox;
use crate::quorum::unix_millis;
use crate::threads::lock;

const MAX_WAITING: usize = 4096;

pub(super) enum Input {
    Observed(Moment, Observation),
    /// With the sender's session.
    Batch(HostIndex, u64, Batch),
}

#[derive(Default)]
pub(super) struct State {
    pub notes: Notes,
    pub chronicle: Chronicle,
    pub links: BTreeMap<HostIndex, Link>,
}

pub struct Board {
    pub(super) inputs: Mailbox<Input>,
    pub(super) state: Mutex<State>,
    pub(super) disk: Disk,
    crashes: AtomicU64,
}

/// How far an order has come.
pub struct Delivery {
    /// Whether this host's disk has it.
    pub is_stored: bool,
    /// The linked hosts that have it, and those that do not.
    pub reached: Vec<HostIndex>,
    pub missed: Vec<HostIndex>,
}

impl Board {
    pub fn load(state_dir: &Path) -> Result<Self> {
        let mut state = State::default();
        (disk::load(state_dir).into_iter()).for_each(|it| state.notes.merge(it, false));
        Ok(Self {
            inputs: Mailbox::new(MAX_WAITING)?,
            state: Mutex::new(state),
            disk: Disk::new()?,
            crashes: AtomicU64::new(0),
        })
    }

    pub fn observe(&self, what: Observation) {
        let (at, unix_millis) = (clock::now(), unix_millis());
        self.inputs
            .try_post(Input::Observed(Moment { at, unix_millis }, what));
    }

    pub fn deliver(&self, from: HostIndex, session: u64, batch: Batch) {
        self.inputs.try_post(Input::Batch(from, session, batch));
    }

    pub fn count_crash(&self) {
        self.crashes.fetch_add(1, Relaxed);
    }

    pub fn pauses(&self) -> Pauses {
        lock(&self.state).notes.pauses()
    }

    pub fn pause(&self, role: Option<Name>, on: bool) -> Delivery {
        self.order(Body::Pause { role, on })
    }

    pub fn forget(&self, role: Name) -> Delivery {
        let state = lock(&self.state);
        let ends = state.notes.all().filter_map(|it| it.body.tenure());
        let latest = ends.filter(|it| it.role == role).map(|it| it.at).max();
        drop(state);
        let at = latest.unwrap_or(0).max(unix_millis());
        self.order(Body::Forgotten { role, at })
    }

    /// Waits for a moment, until the order is stored and every host that answers has it.
    fn order(&self, body: Body) -> Delivery {
        let until = clock::now() + Duration::from_secs(2);
        let mut state = lock(&self.state);
        state.notes.write(body, unix_millis());
        let serial = state.notes.serial;
        drop(state);
        self.inputs.waker.wake();
        loop {
            let (now, state) = (clock::now(), lock(&self.state));
            let has_it = |host: &HostIndex| state.links[host].acknowledged >= serial;
            let (reached, missed): (_, Vec<_>) = state.links.keys().partition(|it| has_it(it));
            let is_stored = self.disk.stored() >= serial;
            if now >= until || (is_stored && missed.iter().all(|it| !state.links[it].is_up(now))) {
                return Delivery {
                    is_stored,
                    reached,
                    missed,
                };
            }
            drop(state);
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// Waits for a moment, until the latest notes have been stored. It is for an agent that stops.
    pub fn flush(&self) {
        let until = clock::now() + Duration::from_millis(500);
        let is_behind = || {
            !self.inputs.is_empty() || lock(&self.state).notes.lasting_serial > self.disk.stored()
        };
        while is_behind() && clock::now() < until {
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// The oldest first.
    pub fn history(&self, status: &Status, role: Option<Name>) -> Vec<Failover> {
        let state = lock(&self.state);
        let mut found = Vec::new();
        for (name, stories) in history::stories(&state.notes) {
            let is_held =
                (status.roles.iter()).any(|it| it.role == name.as_str() && it.host.is_some());
            if role.is_none_or(|it| it == name) {
                found.extend(history::failovers(&stories, is_held));
            }
        }
        if role.is_none() {
            found.sort_by(|one, other| one.time.cmp(&other.time));
        }
        found
    }

    /// Adds what the other hosts have said, and what follows from it all.
    pub fn complete(&self, cluster: &Cluster, status: &mut Status) {
        let (now, state) = (clock::now(), lock(&self.state));
        for host in &mut status.hosts {
            let Some(place) = cluster.find(&host.host) else {
                continue;
            };
            let link = state.links.get(&place).map(|it| it.is_up(now));
            host.agent_answers = link.or((place == cluster.me).then_some(true));
            let is_heard = host.heard_by.as_ref().is_some_and(|it| !it.is_empty());
            if let Some(Note {
                body: Body::Condition { condition, .. },
                ..
            }) = state.notes.get(Key::Condition(cluster.name(place)))
                && host.agent_answers.unwrap_or(is_heard)
            {
                host.condition = Some(condition.clone());
            }
        }
        let (pauses, mut stories) = (state.notes.pauses(), history::stories(&state.notes));
        let wanted = status
            .members
            .iter()
            .filter_map(|it| Some(&it.candidacy.as_ref()?.role));
        for role in wanted.chain(status.roles.iter().map(|it| &it.role)) {
            stories.extend(
                role.parse()
                    .ok()
                    .filter(|it| !stories.contains_key(it))
                    .map(|it| (it, Vec::new())),
            );
        }
        for (role, stories) in stories {
            if state.is_forgotten(status, role, &stories) {
                status.roles.retain(|it| it.role != role.as_str());
                continue;
            }
            let overview = state.overview(status, role, &stories, now);
            status.overview.push(Overview {
                paused: pauses.covers(Some(role)),
                ..overview
            });
        }
        drop(state);
        (status.paused, status.totals.crashes) = (pauses.all, self.crashes.load(Relaxed));
        assessment::assess(status);
    }
}

impl State {
    fn is_forgotten(&self, status: &Status, role: Name, stories: &[Story]) -> bool {
        let mut candidacies = status.members.iter().filter_map(|it| it.candidacy.as_ref());
        let Some(Note {
            body: Body::Forgotten { at, .. },
            ..
        }) = self.notes.get(Key::Forgotten(role))
        else {
            return false;
        };
        stories.iter().all(|it| it.tenure().at <= *at)
            && candidacies.all(|it| it.role != role.as_str())
    }

    fn overview(&self, status: &Status, role: Name, stories: &[Story], now: Instant) -> Overview {
        let view = status.roles.iter().find(|it| it.role == role.as_str());
        let id = view.and_then(|it| it.incarnation.as_ref());
        let holder = status
            .members
            .iter()
            .find(|it| Some(&it.subject.incarnation) == id);
        let silent_since = (self.chronicle.silent_since(role))
            .map(|it| unix_millis().saturating_sub(now.since(it).as_millis() as u64));
        let (state, since) = match holder {
            Some(it) if it.verdict == Verdict::Alive => {
                match stories
                    .iter()
                    .find(|it| Some(&it.tenure().id.to_string()) == id)
                {
                    Some(it) if it.is_unproven() => ("starting", history::unserved_since(stories)),
                    story => ("held", story.map(|it| it.tenure().at)),
                }
            }
            Some(it) if it.lease.is_some() => ("muted", silent_since),
            Some(it) if it.verdict == Verdict::Suspect => ("suspect", silent_since),
            _ => ("vacant", history::unserved_since(stories)),
        };
        let mut moves = history::failovers(stories, state != "vacant");
        // A status is for any user.
        moves.iter_mut().for_each(|it| it.check_output = None);
        let lately = timestamp(unix_millis().saturating_sub(10 * 60 * 1000));
        let recent = moves
            .iter()
            .filter(|it| it.kind == "failover" && it.time > lately);
        let last_host = stories.last().map(|it| it.tenure().host.to_string());
        Overview {
            role: role.to_string(),
            state: state.into(),
            host: view.and_then(|it| it.host.clone()).or(last_host),
            since: since.map(timestamp),
            recent_failovers: recent.count(),
            last_failover: moves.iter().rfind(|it| it.kind == "failover").cloned(),
            last_move: moves.pop(),
            ..Overview::default()
        }
    }
}
