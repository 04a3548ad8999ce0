//! The hosts, the agenda, and the scheduler that can stall any part between any two steps.

use std::collections::{BTreeMap, VecDeque};
use std::mem::discriminant;

use fastrand::Rng;
use safetimer_weakened::{Incarnation, Instant, Rule};

use crate::agent::{Agent, Order, RunDir};
use crate::calm::{Calm, Stage};
use crate::faults::Fault;
use crate::kernel::HostKernel;
use crate::network::{Frame, Network};
use crate::nic::{MAX_RINGS, Nic};
use crate::profile::{HOST_NAMES, KEY, Profile, one_in};
use crate::quorum::{Disk, Fabric, Files, Operation};
use crate::time::{Clock, Nanos};
use crate::truth::Truth;
use crate::workload::{self, Service};
use crate::{Options, Outcome, Property, Removal};

/// Steps take no time, so this many in one instant is a loop that would never end. Draining a
/// crowded host's backlog can take a tenth of it.
const MAX_STEPS_AT_ONCE: u32 = 4_000_000;
/// Many times what the busiest seed needs.
const MAX_STEPS: u64 = 20_000_000;

/// Something on a host that takes one step at a time, and can stall on its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    HeartbeatThread,
    CoreThread,
    CounterThread,
    LedgerThread,
    /// Hands proofs from the kernel to the heartbeat thread.
    Proofs,
    /// Hands heartbeats from the kernel to the core thread, when they lag behind barriers.
    Lag,
    /// Attaches and detaches hooks.
    Tracepoints,
    /// The transmit queue towards one host.
    Transmit(usize),
    Ring(usize),
}

const PARTS: usize = 7 + HOST_NAMES.len() + MAX_RINGS;

impl Part {
    pub const UNDER_SENT: [Self; 8] = [
        Self::HeartbeatThread,
        Self::CoreThread,
        Self::CounterThread,
        Self::Proofs,
        Self::Lag,
        Self::Tracepoints,
        Self::Transmit(0),
        Self::Ring(0),
    ];

    fn index(self) -> usize {
        match self {
            Self::HeartbeatThread => 0,
            Self::CoreThread => 1,
            Self::CounterThread => 2,
            Self::Proofs => 3,
            Self::Lag => 4,
            Self::LedgerThread => 5,
            Self::Tracepoints => 6,
            Self::Transmit(to) => 7 + to,
            Self::Ring(ring) => 7 + HOST_NAMES.len() + ring,
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Schedule {
    stalled_until: Nanos,
    next_run: Option<Nanos>,
}

pub enum Happening {
    Run(usize, Part),
    Arrive(usize, Frame),
    StartAgent(usize),
    /// The host, the session of its agent, and the service.
    Join(usize, u64, usize),
    Feed(usize, Incarnation),
    Order(usize, Order),
    Operate(usize, Operation),
    /// The host is given the file of this place.
    Edit(usize, usize),
    Reload(usize),
    TendForce,
    Question,
    Bout,
    Strike(usize, Fault, Nanos),
    LinkUp(usize),
    Calm(Stage),
}

pub struct Host {
    pub clock: Clock,
    pub kernel: HostKernel,
    pub nic: Nic,
    pub disk: Disk,
    pub agent: Option<Agent>,
    pub run_dir: RunDir,
    pub services: Vec<Service>,
    schedules: [Schedule; PARTS],
}

pub struct World {
    pub now: Nanos,
    pub rng: Rng,
    pub profile: Profile,
    pub without: Option<Removal>,
    pub hosts: Vec<Host>,
    pub network: Network,
    pub fabric: Fabric,
    pub files: Files,
    pub truth: Truth,
    pub calm: Calm,
    pub trace: Option<Vec<String>>,
    /// By time, and then in the order of planning.
    agenda: BTreeMap<(Nanos, u64), Happening>,
    /// What is planned for this very instant, which is most things.
    ready: VecDeque<Happening>,
    planned: u64,
    steps_at_once: u32,
}

impl World {
    pub fn new(seed: u64, options: Options) -> Self {
        safetimer_weakened::remove(match options.without {
            Some(Removal::Core(safeguard)) => Some(safeguard),
            _ => None,
        });
        safetimer_weakened::IS_HASTY.set(!seed.is_multiple_of(3));
        // Hashed, so that neighbouring seeds have nothing in common.
        let mut rng = Rng::with_seed(KEY.tag(&seed.to_le_bytes()));
        let profile = match options.rule {
            Rule::Sent => Profile::draw_sent(&mut rng),
            Rule::Quorum => Profile::draw_quorum(&mut rng),
        };
        let hosts = (0..profile.hosts).map(|host| Host {
            clock: Clock {
                boot: 0,
                rate: profile.clock_rates[host],
            },
            kernel: HostKernel::default(),
            nic: Nic::new(&mut rng),
            disk: Disk::default(),
            agent: None,
            run_dir: RunDir::default(),
            services: workload::services(&mut rng, &profile, host),
            schedules: Default::default(),
        });
        Self {
            now: 0,
            hosts: hosts.collect(),
            network: Network::new(&mut rng, &profile),
            fabric: Fabric::default(),
            files: Files::default(),
            truth: Truth::default(),
            calm: Calm::default(),
            trace: (options.trace).then(|| vec![format!("seed {seed}: {profile:?}")]),
            without: options.without,
            agenda: BTreeMap::new(),
            ready: VecDeque::new(),
            planned: 0,
            steps_at_once: 0,
            profile,
            rng,
        }
    }

    pub fn run(mut self, enough: impl Fn(&Self) -> bool) -> Outcome {
        let together = self.rng.bool();
        for host in 0..self.hosts.len() {
            let delay = if together { 0 } else { self.span() };
            self.plan(delay, Happening::StartAgent(host));
        }
        self.plan(self.profile.timeout(), Happening::Bout);
        self.plan(0, Happening::Question);
        self.plan(self.profile.storm_ends, Happening::Calm(Stage::Heal));
        while let Some(happening) = self.next_happening() {
            self.dispatch(happening);
            self.trace_violations();
            if self.calm.over || enough(&self) {
                break;
            }
        }
        Outcome {
            violations: self.truth.violations,
            tally: self.truth.tally,
            trace: self.trace.unwrap_or_default(),
        }
    }

    fn next_happening(&mut self) -> Option<Happening> {
        self.ready.pop_front().or_else(|| {
            let ((at, _), happening) = self.agenda.pop_first()?;
            if at > self.now {
                (self.now, self.steps_at_once) = (at, 0);
            }
            Some(happening)
        })
    }

    fn dispatch(&mut self, happening: Happening) {
        match happening {
            Happening::Run(host, part) => self.run_part(host, part),
            Happening::Arrive(host, frame) if self.profile.is_quorum() => self.vote(host, &frame),
            Happening::Arrive(host, frame) => self.receive(host, frame),
            Happening::StartAgent(host) => self.start_agent(host),
            Happening::Join(host, session, service) => self.request_join(host, session, service),
            Happening::Feed(host, id) => self.feed_watchdog(host, id),
            Happening::Order(host, order) => self.order(host, order),
            Happening::Operate(host, operation) => self.operate(host, operation),
            Happening::Edit(host, file) => self.give_file(host, file),
            Happening::Reload(host) => self.reload(host),
            Happening::TendForce => self.tend_force(),
            Happening::Question => self.ask_something(),
            Happening::Bout => self.next_bout(),
            Happening::Strike(host, fault, until) => self.strike(host, fault, until),
            Happening::LinkUp(host) => self.hosts[host].nic.link_up(),
            Happening::Calm(stage) => self.enter(stage),
        }
    }

    fn run_part(&mut self, host: usize, part: Part) {
        let now = self.now;
        let schedule = self.schedule(host, part);
        if schedule.next_run.take_if(|at| *at == now).is_none() {
            return;
        }
        while now >= self.schedule(host, part).stalled_until {
            let stepped = match part {
                Part::HeartbeatThread => self.step_heartbeat_thread(host),
                Part::CoreThread => self.step_core_thread(host),
                Part::CounterThread => self.step_counter_thread(host),
                Part::LedgerThread => self.step_ledger_thread(host),
                Part::Proofs => self.step_proofs(host),
                Part::Tracepoints => self.step_tracepoints(host),
                Part::Lag => self.step_lag(host),
                Part::Transmit(to) => self.step_transmit(host, to),
                Part::Ring(ring) => self.step_ring(host, ring),
            };
            if !stepped || self.spinning(part) {
                return;
            }
            self.maybe_hiccup(host, part);
        }
        self.wake(host, part);
    }

    fn spinning(&mut self, part: Part) -> bool {
        self.steps_at_once += 1;
        self.truth.tally.steps += 1;
        if self.steps_at_once > MAX_STEPS_AT_ONCE || self.truth.tally.steps > MAX_STEPS {
            let text = format!("{part:?} never comes to rest");
            self.truth.violate(self.now, Property::Rest, text);
            self.calm.over = true;
        }
        self.calm.over
    }

    fn maybe_hiccup(&mut self, host: usize, part: Part) {
        let mut hiccups = self.profile.hiccups.iter();
        let found = hiccups.find(|(kind, _)| discriminant(kind) == discriminant(&part));
        if found.copied().is_some_and(|(_, odds)| self.chance(odds)) {
            let until = self.now + self.span();
            self.stall(host, part, until);
            if self.chance(self.profile.ambush) {
                self.bout(host..host + 1, until - self.now);
            }
        }
    }

    fn trace_violations(&mut self) {
        if let Some(lines) = &mut self.trace {
            let new = &self.truth.violations[self.truth.traced..];
            lines.extend(new.iter().map(|violation| format!("VIOLATION {violation}")));
            self.truth.traced = self.truth.violations.len();
        }
    }

    fn schedule(&mut self, host: usize, part: Part) -> &mut Schedule {
        &mut self.hosts[host].schedules[part.index()]
    }

    pub fn plan(&mut self, at: Nanos, happening: Happening) {
        if at <= self.now {
            return self.ready.push_back(happening);
        }
        self.planned += 1;
        self.agenda.insert((at, self.planned), happening);
    }

    pub fn wake(&mut self, host: usize, part: Part) {
        self.wake_at(host, part, self.now);
    }

    pub fn wake_at(&mut self, host: usize, part: Part, at: Nanos) {
        let now = self.now;
        let schedule = self.schedule(host, part);
        let at = at.max(now).max(schedule.stalled_until);
        if schedule.next_run.is_none_or(|planned| at < planned) {
            schedule.next_run = Some(at);
            self.plan(at, Happening::Run(host, part));
        }
    }

    pub fn stall(&mut self, host: usize, part: Part, until: Nanos) {
        let millis = (until - self.now) as f64 / 1e6;
        trace!(self, host, "{part:?} stalls for {millis:.3} ms");
        let schedule = self.schedule(host, part);
        schedule.stalled_until = schedule.stalled_until.max(until);
    }

    pub fn storm(&self) -> bool {
        self.now < self.profile.storm_ends
    }

    /// A fault's chance, which is none after the storm.
    pub fn chance(&mut self, odds: u32) -> bool {
        self.storm() && one_in(&mut self.rng, odds)
    }

    /// A delay that ends with the storm at the latest.
    pub fn span(&mut self) -> Nanos {
        let left = self.profile.storm_ends.saturating_sub(self.now);
        self.profile.span(&mut self.rng).min(left)
    }

    pub fn clock(&self, host: usize) -> Instant {
        self.hosts[host].clock.read(self.now)
    }

    pub fn keeps(&self, rule: Removal) -> bool {
        self.without != Some(rule)
    }
}
