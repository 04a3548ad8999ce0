//! Services that join, feed their watchdogs and start again, and clients that ask about them.

use std::net::IpAddr;
use std::time::Duration;

use fastrand::Rng;
use safetimer_weakened::{
    Addresses, Birth, Candidacy, Cause, Command, HostIndex, Incarnation, Name, Refusal,
};

use crate::agent::{Input, Order};
use crate::profile::{HOST_NAMES, Mismatch, Profile, below, one_in, pick};
use crate::quorum::{Operation, draw_candidacy};
use crate::time::{Nanos, nanos};
use crate::world::{Happening, World};

const CROWD: usize = 30;

pub struct Service {
    pub name: Name,
    pub candidacy: Option<Candidacy>,
    /// Other hosts run it under the same name, so it may be refused or stopped at any time.
    pub contested: bool,
    pub watchdog: Option<Duration>,
    pub patience: Duration,
    /// Its latest incarnation, until the agent has seen that end.
    pub current: Option<Incarnation>,
}

impl Service {
    pub fn role(&self) -> Option<Name> {
        self.candidacy.map(|it| it.role)
    }

    pub fn priority(&self) -> u8 {
        self.candidacy.map_or(0, |it| it.priority)
    }

    pub fn preempts(&self, priority: u8) -> bool {
        (self.candidacy).is_some_and(|it| it.preempt_after.is_some() && it.priority > priority)
    }
}

/// The role that every host wants, if it may hold one.
pub fn db() -> Name {
    "db".parse().expect("valid")
}

pub fn services(rng: &mut Rng, profile: &Profile, host: usize) -> Vec<Service> {
    let parse = |text: &str| text.parse::<Name>().expect("valid");
    let mut services = Vec::new();
    let patience = profile.patience;
    let mut add = |rng: &mut Rng, name: &str, role: Option<&str>| {
        services.push(Service {
            name: parse(name),
            candidacy: role.map(|role| draw_candidacy(rng, profile, parse(role))),
            contested: name == "roamer",
            watchdog: one_in(rng, 5).then(|| profile.timing.timeout / pick(rng, &[1, 2])),
            patience,
            current: None,
        });
    };
    let here = HOST_NAMES[host];
    if host < profile.judges() {
        for (name, role, odds) in [("db", "db", 1), ("spare", "db", 8), ("mq", "mq", 4)] {
            if one_in(rng, odds) {
                add(rng, &format!("{name}-{here}"), Some(role));
            }
        }
    }
    if host >= profile.watchers || rng.bool() {
        add(rng, &format!("web-{here}"), None);
    }
    if one_in(rng, 4) {
        add(rng, "roamer", None);
    }
    // Long names, so that a heartbeat takes several packets.
    for number in (0..CROWD).filter(|_| profile.crowded && host == 0) {
        add(rng, &format!("crowd-{number:050}"), None);
    }
    // Hosts that give the same addresses different roles, and list them in different orders.
    if profile.shared_addresses && host < profile.judges() && !one_in(rng, 4) {
        let mut numbers = Vec::from_iter(0..pick(rng, &[1, 2, 32]));
        rng.shuffle(&mut numbers);
        let addresses = numbers.into_iter().map(|it| IpAddr::from([192, 0, 2, it]));
        let role = parse(pick(rng, &["vip", "ip"]));
        services.push(Service {
            name: parse(&format!("vip-{here}")),
            candidacy: Some(Candidacy {
                addresses: Addresses::new(addresses).expect("few enough"),
                ..draw_candidacy(rng, profile, role)
            }),
            contested: false,
            watchdog: None,
            patience,
            current: None,
        });
    }
    services
}

impl World {
    pub fn start_service(&mut self, host: usize, service: usize, least_pause: Nanos) {
        let Some(session) = self.hosts[host].agent.as_ref().map(|agent| agent.session) else {
            return;
        };
        self.hosts[host].services[service].current = None;
        let pause = if self.chance(3) { self.span() } else { 0 };
        let at = self.now + pause.max(least_pause);
        self.plan(at, Happening::Join(host, session, service));
    }

    pub fn request_join(&mut self, host: usize, session: u64, service: usize) {
        if (self.hosts[host].agent.as_ref()).is_none_or(|agent| agent.session != session) {
            return;
        }
        if self.has_secret_timeout(host) {
            return self.start_service(host, service, self.profile.timeout() / 2);
        }
        self.request(host, Input::Join(service));
    }

    /// No watcher can allow for a longer timeout that it has not yet heard of.
    fn has_secret_timeout(&self, host: usize) -> bool {
        let mut watchers = (0..self.profile.watchers).filter(|watcher| *watcher != host);
        let knows = |watcher: usize| {
            let agent = self.hosts[watcher].agent.as_ref();
            agent.is_some_and(|agent| agent.core.met.contains(&HostIndex(host)))
        };
        self.storm()
            && !self.profile.is_quorum()
            && self.profile.mismatch == Some(Mismatch::LongerTimeout(host))
            && !watchers.all(knows)
    }

    pub fn member_joined(&mut self, host: usize, service: usize, outcome: Result<Birth, Refusal>) {
        let Ok(birth @ Birth { id, name, .. }) = outcome else {
            return self.start_service(host, service, self.profile.timeout() / 4);
        };
        trace!(self, host, "{name} is born as {id}");
        self.truth.birth(self.now, &birth, host);
        self.hosts[host].run_dir.gates.insert(id);
        self.hosts[host].services[service].current = Some(id);
        let deadline = self.next_deadline(host, id);
        self.order(host, Order::Admit(birth.into(), deadline));
        if (self.hosts[host].services[service].candidacy).is_some_and(|it| !it.ready) {
            let ready = self.now + self.rng.u64(..self.profile.timeout());
            self.plan(ready, Happening::Operate(host, Operation::Ready(id)));
        }
        // The questions that are hardest to answer come just after a birth.
        if self.chance(2) {
            let watcher = below(&mut self.rng, self.profile.judges());
            self.request(watcher, Input::Ask(name, Some(id)));
        }
    }

    pub fn member_opened(&mut self, id: Incarnation) {
        if !self.profile.lagging_events && self.chance(2) {
            let watcher = below(&mut self.rng, self.profile.judges());
            let name = self.truth.life(id).name;
            self.request(watcher, Input::Ask(name, None));
        }
    }

    pub fn member_ended(&mut self, host: usize, id: Incarnation, cause: Cause) {
        self.hosts[host].run_dir.gates.remove(&id);
        if let Some(service) = self.service_of(host, id) {
            self.judge_ending(host, service, cause);
            // A member whose gate never opened must not start again in the same instant.
            let opened = self.truth.life(id).closes().is_some();
            let contested = self.hosts[host].services[service].contested;
            let pause = u64::from(!opened || contested) * self.profile.timeout() / 8;
            self.start_service(host, service, pause);
        }
    }

    pub fn exit(&mut self, host: usize, id: Incarnation) {
        trace!(self, host, "the process of {id} exits");
        self.order(host, Order::Command(Command::End(id, Cause::Exited)));
    }

    pub fn feed_watchdog(&mut self, host: usize, id: Incarnation) {
        let hangs = self.chance(30);
        if !hangs && let Some(deadline) = self.next_deadline(host, id) {
            self.order(host, Order::Command(deadline));
        }
    }

    fn next_deadline(&mut self, host: usize, id: Incarnation) -> Option<Command> {
        let watchdog = self.hosts[host].services[self.service_of(host, id)?].watchdog?;
        let now = self.clock(host);
        let until = self.hosts[host].kernel.own_clock(id).at(now) + watchdog;
        self.hosts[host].agent.as_ref()?;
        self.truth.life(id).deadline = self.closing_time(host, now + watchdog);
        self.plan(self.now + nanos(watchdog) / 2, Happening::Feed(host, id));
        Some(Command::Deadline(id, until, Cause::Watchdog))
    }

    fn service_of(&self, host: usize, id: Incarnation) -> Option<usize> {
        (self.hosts[host].services.iter()).position(|service| service.current == Some(id))
    }

    /// Asks any host about an incarnation, most often a recent one, or about its name.
    pub fn ask_something(&mut self) {
        if !self.storm() {
            return;
        }
        let births = &self.truth.births;
        let reach = pick(&mut self.rng, &[2, 8, usize::MAX]).min(births.len());
        if reach > 0 {
            let id = births[births.len() - 1 - below(&mut self.rng, reach)];
            let by_id = self.profile.lagging_events || self.rng.bool();
            let host = below(&mut self.rng, self.hosts.len());
            let name = self.truth.life(id).name;
            self.request(host, Input::Ask(name, by_id.then_some(id)));
        }
        let pause = self.rng.u64(..self.profile.timeout());
        self.plan(self.now + pause, Happening::Question);
    }
}
