//! The loop of the `resets` thread.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use safetimer_client::Connections;
use safetimer_kernel::fence::{Segment, Segments};
use safetimer_kernel::{clock, realtime};
use safetimer_protocol::{HostIndex, Instant};

use super::archive::Archive;
use super::audience::Audience;
use super::census::Census;
use super::handle::{Order, Resets};
use super::list::MAX_CONNECTIONS;
use super::rounds::Rounds;
use super::tenure::Tenure;
use crate::asides::{Aside, Outbox};
use crate::inbox::Inbox;
use crate::quiesce::Activity;
use crate::setup::Setup;
use crate::threads::{lock, priority, spawn};

/// Segments and asides gather for this long, so that a busy service wakes the thread no more often.
const GATHER: Duration = Duration::from_millis(25);
const PRUNE_GAP: Duration = Duration::from_secs(5);

pub fn start(
    resets: &Arc<Resets>,
    setup: &Arc<Setup>,
    engine: Inbox,
    activity: Arc<Activity>,
) -> Result<()> {
    let (resets, outbox, timeout) = (
        Arc::clone(resets),
        Outbox::new(setup),
        setup.cluster.timing.timeout,
    );
    Ok(spawn("resets", move || {
        let _warned_of_elsewhere = realtime::raise_thread(priority::RESETS);
        let mut thread = Thread {
            resets,
            engine,
            outbox,
            timeout,
            segments: None,
            tenures: BTreeMap::new(),
            archive: Archive::default(),
            census: Census::default(),
            audience: Audience::default(),
        };
        thread.run(&activity)
    })?)
}

struct Thread {
    resets: Arc<Resets>,
    engine: Inbox,
    outbox: Outbox,
    timeout: Duration,
    /// With the id of the maps that they come from.
    segments: Option<(u32, Segments)>,
    /// By the tokens of their gates.
    tenures: BTreeMap<u64, Tenure>,
    archive: Archive,
    census: Census,
    audience: Audience,
}

impl Thread {
    fn run(&mut self, activity: &Arc<Activity>) -> ! {
        let (mut gather_until, mut due) = (Instant::ZERO, Instant::NEVER);
        loop {
            let resets = &self.resets;
            let (orders, candidates) =
                (resets.orders.waker.as_fd(), resets.candidates.waker.as_fd());
            let batch = self
                .tenures
                .values()
                .filter_map(|it| Some(it.rounds.as_ref()?.due()))
                .min();
            let batch = batch.unwrap_or(Instant::NEVER);
            if clock::wait([orders, candidates], gather_until.min(batch)) == [false; 2] {
                let segments = self.segments.as_ref().map_or(orders, |(_, it)| it.as_fd());
                let sources = [orders, candidates, resets.asides.waker.as_fd(), segments];
                clock::wait(sources, due.min(batch));
            }
            // Two agents must not both read the segments.
            let _busy = activity.begin();
            due = self.turn(clock::now());
            gather_until = clock::now() + GATHER;
        }
    }

    /// Returns when time alone next calls for a turn, rounds apart.
    fn turn(&mut self, now: Instant) -> Instant {
        // A tenure is ordered before it has segments, and its segments come before its end.
        let segments = self.read_segments();
        let orders = self.resets.orders.collect().into_iter();
        let (beginnings, orders): (Vec<_>, Vec<_>) =
            orders.partition(|it| matches!(it, Order::Begin { .. }));
        beginnings.into_iter().for_each(|it| self.obey(now, it));
        for segment in segments {
            if let Some(tenure) = self.tenures.get_mut(&segment.holder) {
                tenure.handle_segment(now, segment);
            }
        }
        for (from, aside) in self.resets.asides.collect() {
            self.handle_aside(now, from, aside);
        }
        orders.into_iter().for_each(|it| self.obey(now, it));
        if let Some(candidates) = self.resets.candidates.take() {
            for host in self.audience.follow(now, &candidates) {
                self.outbox.send(host, &Aside::Follow);
            }
        }

        self.tenures.retain(|_, it| !it.is_over(now));
        let mut due = Instant::NEVER;
        for tenure in self.tenures.values_mut() {
            (tenure.rounds).take_if(|it| !it.advance(now, &mut self.archive));
            tenure.set_peers(self.audience.of(now, tenure.role));
            due = due.min(tenure.send_updates(now, &mut self.outbox));
        }
        for (host, receipt) in self.archive.take_receipts() {
            self.outbox.send(host, &Aside::Receipt(receipt));
        }
        due.min(self.tend(now))
    }

    fn read_segments(&mut self) -> Vec<Segment> {
        let all = (self.segments.iter()).flat_map(|(_, it)| std::iter::from_fn(|| it.pop()));
        let segments = Vec::from_iter(all.take(Segments::CAPACITY));
        if segments.len() == Segments::CAPACITY {
            self.census.doubt();
        }
        segments
    }

    fn obey(&mut self, now: Instant, order: Order) {
        match order {
            Order::Begin {
                token,
                role,
                holdings,
                tables,
                restored,
            } => {
                let id = tables.id().unwrap_or_default();
                if self.segments.as_ref().is_none_or(|(open, _)| *open != id) {
                    let warn = |error: &_| {
                        self.engine
                            .warn(format!("{error:#}; clients may not be reset"))
                    };
                    self.segments = Segments::open(&tables)
                        .inspect_err(warn)
                        .ok()
                        .map(|it| (id, it));
                    // The ring may have filled up while nobody read it.
                    self.census.doubt();
                }
                if restored {
                    self.census.doubt();
                }
                self.tenures
                    .insert(token, Tenure::new(role, holdings, self.timeout));
            }
            Order::Reset(token) => {
                let Some(holdings) = self.tenures.get(&token).map(|it| it.holdings.clone()) else {
                    return;
                };
                for (other, tenure) in &mut self.tenures {
                    if *other == token {
                        tenure.rounds = tenure.is_live().then(|| Rounds::new(&holdings));
                    } else if tenure.holdings.iter().any(|it| holdings.contains(it)) {
                        // Its session is late to say so.
                        tenure.end(now, &mut self.archive);
                    }
                }
            }
            Order::Freeze(token) => self
                .tenures
                .get_mut(&token)
                .into_iter()
                .for_each(|it| it.list.freeze()),
            Order::End(token) => {
                (self.tenures.get_mut(&token).into_iter())
                    .for_each(|it| it.end(now, &mut self.archive));
            }
            Order::Leftovers(connections) => self.archive.keep(now, None, connections),
            Order::Census(found, cost) => {
                self.census.end(found.as_ref().map_or(0, Vec::len), cost);
                for tenure in self.tenures.values_mut().filter(|it| it.is_live()) {
                    found.iter().for_each(|it| tenure.handle_census(it));
                    if tenure.list.len() == MAX_CONNECTIONS {
                        self.engine.warn(format!(
                            "the role {} has over {MAX_CONNECTIONS} connections, and a failover resets only that many",
                            tenure.role
                        ));
                    }
                }
            }
            Order::Collect(answer) => drop(answer.send(self.archive.connections().collect())),
        }
    }

    fn handle_aside(&mut self, now: Instant, from: HostIndex, aside: Aside) {
        let streams =
            (self.tenures.values_mut()).filter_map(|it| Some((it.id, it.streams.get_mut(&from)?)));
        match aside {
            Aside::Update(update) => self.archive.update(now, from, &update),
            Aside::Receipt(receipt) => {
                (streams.filter(|(id, _)| *id == receipt.list))
                    .for_each(|(_, it)| it.handle_receipt(&receipt));
            }
            Aside::Follow => streams.for_each(|(_, it)| it.ask_soon()),
            Aside::Report(..) | Aside::Beacon(_) | Aside::Board(_) => {}
        }
    }

    /// Work that no client waits for. Returns when there is more.
    fn tend(&mut self, now: Instant) -> Instant {
        self.archive.prune(now);
        let live = || self.tenures.values().filter(|it| it.is_live());
        let listed = live().map(|it| it.list.len()).sum();
        *lock(&self.resets.counts) = Connections {
            listed: listed as u64,
            to_reset: self.archive.len() as u64,
        };
        let prune = if self.archive.is_empty() {
            Instant::NEVER
        } else {
            now + PRUNE_GAP
        };
        if self.tenures.is_empty() {
            self.segments = None;
        }
        // A census would slow a failover down.
        if live().next().is_none()
            || live().any(|it| it.rounds.as_ref().is_some_and(Rounds::is_fresh))
        {
            return prune;
        }
        if now >= self.census.due(listed) {
            self.census
                .begin(&self.resets, live().flat_map(Tenure::addresses).collect());
        }
        prune.min(self.census.due(listed))
    }
}
