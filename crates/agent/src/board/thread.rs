//! The loop of the `board` thread.

use std::os::fd::AsFd;
use std::sync::Arc;

use anyhow::Result;
use safetimer_client::Condition;
use safetimer_kernel::clock;
use safetimer_protocol::{Cluster, HostIndex, Instant};

use super::handle::{Board, Input, State};
use super::link::PULSE;
use super::notes::{Body, Key};
use crate::asides::{Aside, Outbox};
use crate::inbox::{Inbox, Message};
use crate::network::Network;
use crate::quiesce::Activity;
use crate::quorum::unix_millis;
use crate::threads::{lock, spawn};

/// This host can vote from `settled` on.
pub fn start(
    board: &Arc<Board>,
    network: &Arc<Network>,
    (engine, activity): (Inbox, Arc<Activity>),
    settled: Instant,
) -> Result<()> {
    let (setup, cluster) = (&network.setup, &network.setup.cluster);
    let is_watcher = cluster.generations().any(|it| cluster.is_seated(it));
    relink(&mut lock(&board.state), cluster);

    let (keeper, place, probes) = (
        Arc::clone(board),
        setup.state_dir.clone(),
        is_watcher && cluster.is_quorum(),
    );
    spawn("board-disk", move || {
        keeper.disk.keep(&place, probes, &activity)
    })?;
    let mut thread = Thread {
        board: Arc::clone(board),
        network: Arc::clone(network),
        cluster: cluster.clone(),
        outbox: Outbox::new(setup),
        engine,
        settled,
        next_report: Instant::ZERO,
        passed_on: (0, 0),
    };
    Ok(spawn("board", move || {
        let mut due = Instant::ZERO;
        loop {
            clock::wait([thread.board.inputs.waker.as_fd()], due);
            due = thread.turn();
        }
    })?)
}

/// A watcher has a link to every other host, and the rest to each watcher.
fn relink(state: &mut State, cluster: &Cluster) {
    let is_watcher = cluster.is_watcher(cluster.me);
    for host in (0..cluster.hosts.len()).map(HostIndex) {
        if host != cluster.me
            && (cluster.is_watcher(host) || (is_watcher && cluster.is_listed(host)))
        {
            state.links.entry(host).or_default();
        } else {
            state.links.remove(&host);
        }
    }
}

struct Thread {
    /// With the rules of the last turn.
    cluster: Cluster,
    board: Arc<Board>,
    network: Arc<Network>,
    outbox: Outbox,
    engine: Inbox,
    settled: Instant,
    next_report: Instant,
    /// The serials that the disk and the engine were last told of.
    passed_on: (u64, u64),
}

impl Thread {
    /// Returns when time alone next calls for one.
    fn turn(&mut self) -> Instant {
        let (old, rules) = (self.cluster.rules(), self.network.setup.rules());
        self.cluster.adopt(rules);
        if old.watchers != rules.watchers {
            relink(&mut lock(&self.board.state), &self.cluster);
        }
        let condition = (clock::now() >= self.next_report)
            .then(|| self.condition())
            .flatten();
        let (now, cluster) = (clock::now(), &self.cluster);
        let mut state = lock(&self.board.state);
        let State {
            notes,
            chronicle,
            links,
        } = &mut *state;
        for input in self.board.inputs.collect() {
            match input {
                Input::Observed(moment, what) => chronicle.note(cluster, notes, moment, what),
                // While a change goes round, the sender may be a watcher that this host's file lacks.
                Input::Batch(from, session, batch) => {
                    let sessions = (self.network.setup.session, session);
                    links
                        .entry(from)
                        .or_default()
                        .handle((now, cluster), sessions, batch, notes);
                }
            }
        }
        let host = cluster.name(cluster.me);
        if let Some(body) = condition.map(|condition| Body::Condition { host, condition }.fitted())
            && notes
                .get(Key::Condition(host))
                .is_none_or(|it| it.body != body)
        {
            notes.write(body, unix_millis());
        }
        let mut due = self.next_report;
        for (host, link) in links {
            if let Some(batch) = link.poll((now, cluster), notes, cluster.is_watcher(cluster.me)) {
                // Only the agent's own port is heard from a host that is fenced.
                self.network
                    .send(*host, &self.outbox.seal(&Aside::Board(batch)));
            }
            due = due.min(link.due(now, notes));
        }
        let serials = (notes.lasting_serial, notes.pause_serial);
        let (lasting, paused) = std::mem::replace(&mut self.passed_on, serials);
        if lasting != notes.lasting_serial {
            let kept = notes
                .all()
                .filter(|it| !matches!(it.body, Body::Condition { .. }));
            self.board
                .disk
                .wanted
                .set((notes.serial, kept.cloned().collect()));
        }
        let pauses = (paused != notes.pause_serial).then(|| notes.pauses());
        drop(state);
        pauses
            .into_iter()
            .for_each(|it| self.engine.post(Message::Pauses(it)));
        due
    }

    /// It waits for the engine, so that the others do not hear an agent that is stuck.
    fn condition(&mut self) -> Option<Condition> {
        let (now, cluster) = (clock::now(), &self.cluster);
        self.next_report = now + PULSE;
        let mut condition = self.engine.ask(Message::Condition).ok()?;
        if now < self.settled && cluster.is_watcher(cluster.me) {
            self.next_report = self.next_report.min(self.settled);
            condition.obstacle = Some("its agent has only just started".into());
        }
        condition.obstacle = self.board.disk.fault().or(condition.obstacle);
        Some(condition)
    }
}
