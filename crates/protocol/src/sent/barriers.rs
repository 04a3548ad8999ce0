//! Rounds of barriers, and the search for source ports that reach every receive queue.
//!
//! Remembered ports only make a round cheap, so a stale table can delay a verdict but cannot falsify
//! one.

use std::collections::BTreeMap;
use std::time::Duration;

use safetimer_safety::sent::{Coverage, Drained, Round, Watch};

use crate::{BarrierFault, Cluster, Instant, LossCause};

const FIRST_PORT: u16 = 49152;
/// A batch of trial ports stays well under any ring's size.
const TRIALS_PER_BATCH: usize = 32;
/// Enough trials to reach 128 queues in one round, nearly always.
const MAX_BATCHES: u32 = 40;
/// Rounds go on while all is well, so that an old drop is not first noticed during a failover,
/// and a broken way is known before it is needed.
const IDLE_ROUND_GAP: Duration = Duration::from_millis(500);
/// Each failed round adds this much to the pause before the next, up to half the idle gap.
const BACKOFF: Duration = Duration::from_millis(10);

/// A barrier that came back, reported once the poll that delivered it has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BarrierReturn {
    pub nonce: u64,
    pub port: u16,
    /// Any number that tells this queue from the NIC's others.
    pub queue: u32,
    /// How many receive queues the NIC had when the barrier came in.
    pub queues: u32,
    /// Which attachment of the hooks saw it leave its ring. If zero, none did, and its queue is unknown.
    pub watch: u32,
}

/// A round whose barriers have all come back.
pub(crate) struct Returned {
    /// `None` if the hooks were off. It then shows only that the way works.
    pub drained: Option<Drained>,
    pub loss: Option<LossCause>,
}

/// How the latest round went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BarrierState {
    Untried,
    Working {
        way: usize,
        queues: u32,
        round_trip: Duration,
    },
    Failing(BarrierFault),
}

#[derive(Clone, Debug)]
pub(crate) struct Barriers {
    state: BarrierState,
    ways: usize,
    way: usize,
    /// Rounds that have failed in a row.
    failures: usize,
    nonce: u64,
    round: Option<Round>,
    watch: Watch,
    /// Whether the hooks were off for the last round, so that the next is unlikely to prove more.
    unwatched: bool,
    /// The barriers of that round that have not come back, and its batches of trials.
    outstanding: usize,
    batches: u32,
    last_round: Option<Instant>,
    /// The queues of the last complete round, and their ports.
    known: BTreeMap<u32, u16>,
    next_trial: u16,
    to_send: Vec<u16>,
}

impl Barriers {
    pub fn new() -> Self {
        Self {
            state: BarrierState::Untried,
            ways: 0,
            way: 0,
            failures: 0,
            nonce: 0,
            round: None,
            watch: Watch::default(),
            unwatched: false,
            outstanding: 0,
            batches: 0,
            last_round: None,
            known: BTreeMap::new(),
            next_trial: FIRST_PORT,
            to_send: Vec::new(),
        }
    }

    pub fn state(&self) -> BarrierState {
        self.state
    }

    pub fn fault(&self) -> Option<BarrierFault> {
        match self.state {
            BarrierState::Failing(fault) => Some(fault),
            _ => None,
        }
    }

    pub fn set_ways(&mut self, ways: usize) {
        (self.ways, self.way, self.last_round) = (ways, 0, None);
    }

    /// Whether only a round that the hooks see can tell how barriers fare.
    pub fn needs_hooks(&self) -> bool {
        self.ways > 0 && (self.known.is_empty() || self.failures > 0)
    }

    /// The hooks have been attached. Silence counts from the next round, so it starts at once.
    pub fn hurry(&mut self) {
        self.last_round = None;
    }

    /// When the round in progress is given up.
    pub fn deadline(&self, cluster: &Cluster) -> Option<Instant> {
        let round = self.round.as_ref()?;
        Some(round.started() + cluster.timing.timeout / 2)
    }

    /// Starts a round if one is `due`, or it has been long enough. Returns when to call again.
    pub fn schedule(
        &mut self,
        cluster: &Cluster,
        now: Instant,
        due: Instant,
        overdue: bool,
    ) -> Instant {
        if let Some(deadline) = self.deadline(cluster) {
            return deadline;
        }
        let start = match self.last_round {
            None => now,
            Some(last) if self.failures > 0 => last + BACKOFF * self.failures.min(25) as u32,
            Some(last) if self.unwatched => {
                (due.max(last + cluster.timing.timeout / 8)).min(last + IDLE_ROUND_GAP)
            }
            // Probing all through the silence makes an outage on this host's own link show as a
            // missing barrier, even if the link is back when the timeout ends.
            Some(last) if overdue => due.min(last + cluster.timing.timeout / 8),
            Some(last) => due.min(last + IDLE_ROUND_GAP),
        };
        if now < start {
            return start;
        }
        self.start(now);
        self.deadline(cluster).unwrap_or(now)
    }

    fn start(&mut self, now: Instant) {
        self.last_round = Some(now);
        if self.ways == 0 {
            return self.fail(BarrierFault::NoWay);
        }
        // The nonce need only be new: the packet's tag covers it and this agent's session.
        self.nonce += 1;
        self.to_send = self.known.values().copied().collect();
        // One retry with the known ports keeps a search from overflowing a ring that is stalled.
        if self.known.is_empty() || self.failures > 1 {
            self.add_trials();
        }
        self.round = Some(Round::new(self.nonce, now));
        (self.outstanding, self.batches) = (self.to_send.len(), 0);
    }

    /// The next barrier to send: its way, source port and nonce.
    pub fn poll_send(&mut self) -> Option<(usize, u16, u64)> {
        Some((self.way, self.to_send.pop()?, self.nonce))
    }

    pub fn handle_return(&mut self, now: Instant, barrier: BarrierReturn) -> Option<Returned> {
        let BarrierReturn {
            nonce,
            port,
            queue,
            queues,
            watch,
        } = barrier;
        if !self.watch.note(watch) {
            return self.handle_unwatched(nonce);
        }
        match self.round.as_mut()?.add(nonce, port, (queue, queues)) {
            Coverage::Stale => None,
            Coverage::Full(drained) => self.round.take().map(|it| Returned {
                drained: Some(drained),
                loss: self.complete(now, &it),
            }),
            Coverage::Partial => {
                self.outstanding = self.outstanding.saturating_sub(1);
                // Everything came back and some queue is still unreached, so the ports are at fault.
                if self.outstanding == 0 && self.batches < MAX_BATCHES.min(queues * 2) {
                    (self.batches, self.outstanding) = (self.batches + 1, TRIALS_PER_BATCH);
                    self.add_trials();
                }
                None
            }
        }
    }

    fn handle_unwatched(&mut self, nonce: u64) -> Option<Returned> {
        if nonce == self.nonce {
            self.outstanding = self.outstanding.saturating_sub(1);
        }
        self.round.take_if(|_| self.outstanding == 0)?;
        self.unwatched = true;
        let (drained, loss) = (None, None);
        Some(Returned { drained, loss })
    }

    pub fn give_up(&mut self) {
        let Some(round) = self.round.take() else {
            return;
        };
        self.to_send.clear();
        if round.reached().is_empty() {
            // After one retry, the ways are tried in their order of preference.
            if let Some(turn) = self.failures.checked_sub(1) {
                self.way = turn % self.ways.max(1);
            }
            self.fail(BarrierFault::NoReturn);
        } else {
            self.fail(BarrierFault::Uncovered {
                reached: round.reached().len() as u32,
                queues: round.queues(),
            });
        }
    }

    fn fail(&mut self, fault: BarrierFault) {
        self.failures += 1;
        self.state = BarrierState::Failing(fault);
    }

    fn complete(&mut self, now: Instant, round: &Round) -> Option<LossCause> {
        let was_unwatched = self.watch.take_break() && !self.known.is_empty();
        // Until a full set returns, nothing shows that this host could hear at all.
        let loss = if self.known.is_empty() {
            Some(LossCause::Start)
        } else if self.failures > 0 {
            Some(LossCause::BarrierMissed)
        } else if self.batches > 0 || !self.known.keys().eq(round.reached().keys()) {
            Some(LossCause::QueuesChanged)
        } else {
            was_unwatched.then_some(LossCause::Unwatched)
        };
        self.state = BarrierState::Working {
            way: self.way,
            queues: round.queues(),
            round_trip: now.since(round.started()),
        };
        (self.failures, self.unwatched) = (0, false);
        self.known = round.reached().clone();
        self.to_send.clear();
        loss
    }

    fn add_trials(&mut self) {
        for _ in 0..TRIALS_PER_BATCH {
            self.to_send.push(self.next_trial);
            self.next_trial = self.next_trial.checked_add(1).unwrap_or(FIRST_PORT);
        }
    }
}
