//! The engine's part in a takeover, on either side.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use safetimer_kernel::clock;
use safetimer_protocol::{Bequest, Command, Instant, Legacy};

use super::{Applicant, Engine, Feed};
use crate::control::{Connection, Post};
use crate::heartbeat::Order;
use crate::start::Programs;
use crate::store::GateRecord;
use crate::takeover::snapshot::{self, Kind, Snapshot};
use crate::takeover::{Baton, Channel, Setback, Word};

/// Leases are extended during a pause, but no verdict is given and no request read.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// Ample for a successor to read the snapshot.
const EASY_PAUSE: Duration = Duration::from_millis(50);

impl Engine {
    /// Half the time to the nearest deadline that only an unread request could move.
    pub(super) fn leeway(&self, choosy: bool) -> Duration {
        let locals = self.locals.all().values();
        let heeded = locals.filter(|it| choosy || !it.member.seat.unprivileged.load(SeqCst));
        let deadlines = heeded.map(|it| it.deadline.0.min(it.limit));
        let nearest = deadlines.min().unwrap_or(Instant::NEVER);
        LONGEST_PAUSE.min(nearest.since(clock::now()) / 2)
    }

    /// Returns only if this agent is still in charge.
    pub(super) fn hand_over(
        &mut self,
        channel: &Channel,
        choosy: bool,
        outcome: &mpsc::Sender<Result<(), Setback>>,
    ) {
        let handed = self.snapshot(choosy).and_then(|(snapshot, connections)| {
            Ok(self.pass_baton(
                channel,
                snapshot,
                &connections,
                clock::now() + self.leeway(choosy),
            )?)
        });
        let over = handed.is_ok();
        let _ = outcome.send(handed);
        if over {
            loop {
                std::thread::park();
            }
        }
    }

    fn snapshot(&self, choosy: bool) -> Result<(Snapshot, Vec<Arc<Connection>>), Setback> {
        const NEWS: Setback = Setback::Busy("a client has not been given its news");
        if self.stopping.has_begun() {
            return Err(anyhow::anyhow!("the agent is stopping").into());
        }
        if !self.orders.is_empty() || (choosy && self.leeway(choosy) < EASY_PAUSE) {
            return Err(Setback::Busy("a member's deadline is near"));
        }
        let bequest = self.node.bequeath().map_err(Setback::Busy)?;
        let (mut entries, mut connections) = (Vec::new(), Vec::new());
        for connection in self.shared.connections.all() {
            let kind = match connection.post() {
                Post::Asking => Kind::Asking,
                Post::Watching(feed) if feed.is_empty() => Kind::Watch,
                Post::Watching(_) | Post::Behind if choosy => return Err(NEWS),
                // A watch is ended rather than given a stream with a hole in it.
                Post::Watching(_) | Post::Behind | Post::Reloading => continue,
                Post::Supervising(id) | Post::Standing(id, _)
                    if self.locals.lease(id).is_none() =>
                {
                    return Err(Setback::Busy("a member is ending"));
                }
                Post::Supervising(id) => Kind::Member(id.0),
                Post::Standing(id, feed) if feed.is_empty() => Kind::Role(id.0),
                Post::Standing(..) => return Err(NEWS),
            };
            entries.push(snapshot::Connection {
                kind,
                unread: connection.unread(),
            });
            connections.push(connection);
        }
        let mut members = Vec::new();
        for resident in &bequest.residents {
            let local = &self.locals.all()[&resident.birth.id];
            let member = &local.member;
            members.push(snapshot::Member {
                gate: GateRecord::of(member.name, &member.lease.gate, &member.cgroup),
                pid: member.process.pid().as_raw(),
                role: member.role.map(|role| role.to_string()),
                terms: member.terms.clone(),
                links: self.shared.fences.links_of(&member.lease),
                deadline: (local.deadline.0.as_nanos(), local.deadline.1.key().into()),
                limit: local.limit.as_nanos(),
                seat: member.seat.memoir().ok_or(NEWS)?,
                life: resident.into(),
            });
        }
        let lost_at = match &self.shared.programs {
            Programs::Quorum(voter) => voter.lost_at(),
            Programs::Sent(_) => Instant::NEVER,
        };
        let snapshot = Snapshot {
            lost_at: lost_at.as_nanos(),
            fence: self.shared.fences.id()?,
            knowledge: snapshot::Knowledge::of(
                &self.shared.cluster,
                &self.shared.addresses,
                &bequest,
            ),
            members,
            connections: entries,
            needs: Default::default(),
        };
        Ok((snapshot, connections))
    }

    fn pass_baton(
        &mut self,
        channel: &Channel,
        snapshot: Snapshot,
        connections: &[Arc<Connection>],
        until: Instant,
    ) -> Result<()> {
        let baton = Baton::new()?;
        let mut fds = vec![baton.as_fd()];
        fds.extend(connections.iter().map(|it| it.as_fd()));
        channel.send(&Word::Snapshot(Box::new(snapshot)), &fds, until)?;
        channel.expect(&Word::Restored {}, until)?;
        let passed = self.park(until).and_then(|()| {
            baton.offer()?;
            // No lease is extended until one side has the baton.
            let patience = self.shared.cluster.timing.slack() / 4;
            clock::wait([channel.as_fd()], until.min(clock::now() + patience));
            ensure!(!baton.take(), "the new agent did not take over in time");
            Ok(())
        });
        if passed.is_err() {
            self.orders.push_back(Order::Resume);
            self.send_orders();
        }
        passed
    }

    /// Stops the heartbeat thread, and checks that the snapshot is still true.
    fn park(&mut self, until: Instant) -> Result<()> {
        let ticket = clock::now().as_nanos();
        self.orders.push_back(Order::Park(ticket));
        self.send_orders();
        let bell = &self.shared.engine.bell;
        while self.shared.parking.ticket() != ticket && clock::now() < until {
            clock::wait([bell.as_fd()], until);
            bell.silence();
        }
        // It may have rung for mail as well.
        bell.ring();
        (self.shared.parking.ticket() == ticket)
            .then_some(())
            .context("the time for the pause ran out")?;
        let signalled = |fd: &OwnedFd| clock::wait([fd.as_fd()], Instant::ZERO)[0];
        ensure!(
            !self.signals.as_ref().is_some_and(signalled),
            "the agent has been sent a signal"
        );
        // This also shows that the successor has opened the right processes. It cannot know of one
        // that left its cgroup before it looked.
        let exited = self
            .locals
            .all()
            .values()
            .any(|it| it.member.process.has_exited() || it.has_escaped(&self.shared));
        ensure!(
            !exited && self.heartbeat.reports.is_empty(),
            "a member ended meanwhile; try again"
        );
        Ok(())
    }

    /// Starts to extend the leases of these members. The caller has the baton.
    pub fn inherit(&mut self, bequest: Bequest, members: Vec<(Legacy, Applicant)>) {
        for (legacy, member) in &members {
            (self.orders).push_back(Order::Inherit(*legacy, Arc::clone(&member.lease)));
        }
        self.orders.push_back(Order::Resume);
        self.send_orders();
        for (legacy, member) in members {
            let (id, (until, cause)) = (legacy.birth.id, legacy.deadline);
            self.locals.admit(id, member);
            self.locals.note(Command::Deadline(id, until, cause));
            self.locals.note(Command::Limit(id, legacy.limit));
        }
        self.node
            .inherit(clock::now(), bequest, crate::quorum::unix_millis());
    }

    /// For a watch that has had every event so far.
    pub fn feed(&mut self, feed: &Arc<Feed>) {
        self.feeds.push(Arc::downgrade(feed));
    }

    pub fn node(&mut self) -> &mut safetimer_protocol::Node {
        &mut self.node
    }
}
