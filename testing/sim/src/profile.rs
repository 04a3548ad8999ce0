//! What a seed decides before the run starts.
//!
//! Each seed switches on only some kinds of fault. With all of them at once, loss is always
//! suspected and no verdict is reached, so nothing is put to the test.

use std::time::Duration;

use fastrand::Rng;
use safetimer_weakened::{Cluster, Generation, HostIndex, Key, Rule, Timing};

use crate::faults::Fault;
use crate::time::{MICROSECOND, Nanos, TRUE_RATE, nanos};
use crate::world::Part;

pub const HOST_NAMES: [&str; 7] = ["a", "b", "c", "d", "e", "f", "g"];
pub const KEY: Key = Key([7; 16]);
const STORM_TIMEOUTS: u64 = 16;
/// How much longer a misconfigured host's timeout is.
pub const LONGER: u32 = 4;

/// One host's configuration differs until the storm ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mismatch {
    Generation(usize),
    LongerTimeout(usize),
}

/// A chance is given as "one in so many", and zero is never.
#[derive(Clone, Debug)]
pub struct Profile {
    pub timing: Timing,
    pub hosts: usize,
    pub watchers: usize,
    pub clock_rates: Vec<u64>,
    pub mismatch: Option<Mismatch>,
    pub storm_ends: Nanos,
    pub faults: Vec<Fault>,
    /// The longest pause between two bouts of faults.
    pub fault_gap: Nanos,
    /// The chance that a bout strikes every host at once.
    pub shared_fate: u32,
    /// The chance of a stall after any step of these parts.
    pub hiccups: Vec<(Part, u32)>,
    /// The chance that a stall between two steps brings a whole bout with it.
    pub ambush: u32,
    /// The chance that the network spoils a heartbeat when the assumption lets it.
    pub heartbeat_loss: u32,
    pub notice_loss: u32,
    pub barrier_loss: u32,
    pub duplication: u32,
    pub transmit_reordering: u32,
    /// Heartbeats reach the agent by a slower way than barriers, so names are not looked up.
    pub lagging_events: bool,
    pub crowded: bool,
    /// Hosts name the same addresses under different roles.
    pub shared_addresses: bool,
    /// From here on, only under `quorum`. The chance that a heartbeat or its answer comes late.
    pub heartbeat_delay: u32,
    pub notice_delay: u32,
    /// Whether standbys differ in priority, preempt, or start unready.
    pub priorities: bool,
    /// How long a member may be muted, and still resume.
    pub patience: Duration,
    /// How long a disk that is well takes to sync.
    pub sync_time: Nanos,
    /// Whether the files are edited or a quorum is forced, so that the calm begins by reconciling them.
    pub changes: bool,
}

impl Profile {
    pub fn draw_sent(rng: &mut Rng) -> Self {
        let timing = draw_timing(rng);
        let watchers = pick(rng, &[2, 2, 3]);
        let hosts = watchers + pick(rng, &[0, 0, 1]);
        let (faults, parts) = (Fault::under_sent(), &Part::UNDER_SENT);
        let mut profile = Self::draw_for(rng, timing, (watchers, hosts), faults, parts);
        if one_in(rng, 32) {
            profile.aim_at_claims();
        }
        profile
    }

    /// A standby listens for half a timeout before it claims. So two claim unawares only if the
    /// network is slower than that, and both hosts come back from a silence together.
    fn aim_at_claims(&mut self) {
        let timing = &mut self.timing;
        (timing.network_delay, timing.drift) = (timing.timeout * 3 / 4, timing.timeout / 1000);
        timing.max_lost = 1;
        self.clock_rates.fill(TRUE_RATE);
        self.faults = vec![Fault::Stall(Part::HeartbeatThread)];
        (self.shared_fate, self.fault_gap) = (1, 4 * self.timeout());
        (self.duplication, self.barrier_loss) = (0, 0);
        (self.mismatch, self.crowded) = (None, false);
        self.hiccups.clear();
    }

    pub fn stalls_between_steps(&self, part: Part) -> bool {
        self.hiccups.iter().any(|(kind, _)| *kind == part)
    }

    /// Keeps some of the `faults`, and lets some of the `parts` stall between steps.
    pub fn draw_for(
        rng: &mut Rng,
        timing: Timing,
        (watchers, hosts): (usize, usize),
        mut faults: Vec<Fault>,
        parts: &[Part],
    ) -> Self {
        timing.validate().expect("every combination is allowed");
        let timeout = nanos(timing.timeout);
        let error = nanos(timing.drift) * TRUE_RATE / timeout / 2;
        let clock_rates = (0..hosts).map(|_| {
            let any = rng.u64(..=2 * error);
            TRUE_RATE - error + pick(rng, &[0, 0, 2 * error, 2 * error, any])
        });
        let clock_rates = clock_rates.collect();
        let odd = below(rng, hosts);
        let mismatch = match rng.u8(..24) {
            0 => Some(Mismatch::Generation(odd)),
            1 => Some(Mismatch::LongerTimeout(odd)),
            _ => None,
        };
        let sparseness = pick(rng, &[2, 4, 6, 10]);
        // These two set the protocol in motion without raising any suspicion of loss.
        let staple = |fault: &Fault| matches!(fault, Fault::Freeze | Fault::Exit);
        faults.retain(|fault| one_in(rng, if staple(fault) { 2 } else { sparseness }));
        let hiccups = Vec::from_iter(
            parts
                .iter()
                .map(|part| (*part, pick(rng, &[0, 0, 0, 0, 300, 40]))),
        );
        Self {
            timing,
            hosts,
            watchers,
            clock_rates,
            mismatch,
            storm_ends: timeout * STORM_TIMEOUTS,
            faults,
            fault_gap: timeout * pick(rng, &[1, 2, 4]),
            shared_fate: pick(rng, &[0, 0, 4, 1]),
            hiccups: hiccups.into_iter().filter(|(_, odds)| *odds > 0).collect(),
            ambush: pick(rng, &[0, 2]),
            heartbeat_loss: pick(rng, &[0, 4, 1, 1]),
            notice_loss: pick(rng, &[0, 0, 4, 2]),
            barrier_loss: pick(rng, &[0, 0, 0, 30]),
            duplication: pick(rng, &[0, 0, 10, 2]),
            transmit_reordering: pick(rng, &[0, 0, 3]),
            lagging_events: one_in(rng, 5),
            crowded: one_in(rng, 40),
            shared_addresses: one_in(rng, 4),
            heartbeat_delay: 0,
            notice_delay: 0,
            priorities: false,
            patience: Duration::ZERO,
            sync_time: 0,
            changes: false,
        }
    }

    pub fn is_quorum(&self) -> bool {
        self.timing.rule == Rule::Quorum
    }

    /// So many hosts, counted from the first, give verdicts and may hold roles.
    pub fn judges(&self) -> usize {
        if self.is_quorum() {
            self.hosts
        } else {
            self.watchers
        }
    }

    /// The true time that a host may take to count this span.
    pub fn on_slowest_clock(&self, span: Nanos) -> Nanos {
        span * TRUE_RATE / self.clock_rates.iter().min().expect("there are hosts")
    }

    pub fn timeout(&self) -> Nanos {
        nanos(self.timing.timeout)
    }

    pub fn network_delay(&self) -> Nanos {
        nanos(self.timing.network_delay)
    }

    pub fn cluster(&self, me: usize, storm: bool) -> Cluster {
        let names = HOST_NAMES[..self.hosts].iter();
        let names = Vec::from_iter(names.map(|name| name.parse().expect("valid")));
        let watchers = names[..self.watchers].iter().map(|it| (*it, Vec::new()));
        let mut file = Generation {
            number: 1,
            timing: self.timing,
            watchers: watchers.collect(),
        };
        if storm && self.mismatch == Some(Mismatch::Generation(me)) {
            file.number += 1;
        }
        if storm && self.mismatch == Some(Mismatch::LongerTimeout(me)) {
            file.timing.timeout *= LONGER;
            file.timing.drift *= LONGER;
        }
        Cluster::new(file, KEY, names, HostIndex(me))
    }

    /// A delay of any size, but most often one near a time at which the protocol changes its mind.
    pub fn span(&self, rng: &mut Rng) -> Nanos {
        let (timing, timeout) = (self.timing, self.timeout());
        match rng.u8(..8) {
            0 => rng.u64(..timeout / 50),
            1 | 2 => rng.u64(..timeout),
            3 | 4 => rng.u64(timeout..4 * timeout),
            _ => {
                let marks = [
                    timing.network_delay,
                    timing.slack(),
                    timing.lease(),
                    timing.overdue(),
                    timing.timeout,
                ];
                let blur = pick(rng, &[MICROSECOND, nanos(timing.interval())]);
                (nanos(pick(rng, &marks)) + rng.u64(..2 * blur)).saturating_sub(blur)
            }
        }
    }
}

/// A generous allowance hides the lack of another, so each is often next to nothing.
fn draw_timing(rng: &mut Rng) -> Timing {
    let timeout = Duration::from_millis(pick(rng, &[100, 200, 200, 1000]));
    Timing {
        rule: Rule::Sent,
        timeout,
        drift: timeout / pick(rng, &[1000, 1000, 5, 3]),
        network_delay: timeout / pick(rng, &[500, 500, 10, 3, 2]),
        max_lost: pick(rng, &[1, 1, 1, 2, 3]),
    }
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[below(rng, choices.len())]
}

pub fn one_in(rng: &mut Rng, odds: u32) -> bool {
    odds > 0 && rng.u32(..odds) == 0
}

/// Unlike `Rng::usize`, this draws the same on 32-bit and 64-bit machines.
pub fn below(rng: &mut Rng, limit: usize) -> usize {
    rng.u32(..limit as u32) as usize
}
