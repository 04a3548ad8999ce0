//! The old agent's pause: it sends the snapshot, lets go of the gates and offers the commit token.
//! This runs on the engine's thread, while the others are quiesced.

use std::os::fd::AsFd;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use nix::sys::signalfd::SignalFd;
use safetimer_kernel::clock;
use safetimer_member::GateRecord;
use safetimer_protocol::Instant;

use super::channel::{Channel, Message};
use super::commit_token::CommitToken;
use super::snapshot::{Kind, Member, Snapshot};
use crate::agent::Agent;
use crate::control::{Connection, Phase};
use crate::engine::Engine;
use crate::network::Programs;

/// Why this agent is still in charge.
pub enum Obstacle {
    /// Nothing has been sent, and this may soon pass.
    Busy(&'static str),
    Failed(anyhow::Error),
}

/// While `choosy`, it waits for a moment that costs nobody anything. After a success, the engine
/// must never run again.
pub fn pass_on(
    agent: &Agent,
    engine: &mut Engine,
    signals: &SignalFd,
    channel: &Channel,
    choosy: bool,
) -> Result<(), Obstacle> {
    let (snapshot, connections) = snapshot(agent, engine, choosy)?;
    let until = clock::now() + engine.leeway(choosy);
    let token = send(channel, snapshot, &connections, until).map_err(Obstacle::Failed)?;
    let committed = engine.park(until).and_then(|()| {
        // It would be lost with this process.
        let [signalled] = clock::wait([signals.as_fd()], Instant::ZERO);
        ensure!(!signalled, "the agent has been sent a signal");
        token.offer()?;
        // No lease is extended until one side has the token.
        let patience = agent.network.setup.timing().slack() / 4;
        clock::wait([channel.as_fd()], until.min(clock::now() + patience));
        ensure!(!token.take(), "the new agent did not take over in time");
        Ok(())
    });
    (committed.inspect_err(|_| engine.resume())).map_err(Obstacle::Failed)
}

fn send(
    channel: &Channel,
    snapshot: Snapshot,
    connections: &[Arc<Connection>],
    until: Instant,
) -> Result<CommitToken> {
    let token = CommitToken::new()?;
    let mut fds = vec![token.as_fd()];
    fds.extend(connections.iter().map(|it| it.as_fd()));
    channel.send(&Message::Snapshot(Box::new(snapshot)), &fds, until)?;
    channel.expect(&Message::Restored {}, until)?;
    Ok(token)
}

fn snapshot(
    agent: &Agent,
    engine: &Engine,
    choosy: bool,
) -> Result<(Snapshot, Vec<Arc<Connection>>), Obstacle> {
    const UNTOLD: Obstacle = Obstacle::Busy("a client has not been given its events");
    const ENDING: Obstacle = Obstacle::Busy("a member is ending");
    if engine.is_stopping() {
        return Err(Obstacle::Failed(anyhow!("the agent is stopping")));
    }
    let node = engine.snapshot(choosy).map_err(Obstacle::Busy)?;
    let (mut kinds, mut connections) = (Vec::new(), Vec::new());
    for connection in agent.control.connections.all() {
        let kind = match connection.phase() {
            Phase::Asking => Kind::Asking,
            Phase::Watching(feed) if feed.0.is_empty() => Kind::Watch,
            Phase::Watching(_) | Phase::Behind if choosy => return Err(UNTOLD),
            // A watch is ended rather than given a stream with a hole in it.
            Phase::Watching(_) | Phase::Behind | Phase::Reloading => continue,
            Phase::Supervising(id) | Phase::Standing(id, _) if engine.member(id).is_none() => {
                return Err(ENDING);
            }
            Phase::Supervising(id) => Kind::Member(id),
            Phase::Standing(id, feed) if feed.is_empty() => Kind::Role(id),
            Phase::Standing(..) => return Err(UNTOLD),
        };
        kinds.push((kind, connection.unread()));
        connections.push(connection);
    }
    let (fences, mut members) = (&agent.control.fences, Vec::new());
    let locals = node.locals.iter().map(|it| engine.member(it.birth.id));
    let locals = Option::<Vec<_>>::from_iter(locals).ok_or(ENDING)?;
    // This also shows that no grant's addresses are being added, under the lock that is taken below.
    if locals.iter().any(|(member, _)| !member.events.is_empty()) {
        return Err(UNTOLD);
    }
    for (member, deadlines) in locals {
        let cgroup = &member.gated.cgroup;
        members.push(Member {
            join: member.join.clone(),
            state: member.state(),
            deadlines,
            tokens: member.lease.tokens().collect(),
            pid: member.process.pid().as_raw(),
            gate: GateRecord::of(member.join.name, &member.lease.gate, cgroup),
            links: Vec::from_iter(
                fences
                    .holdings_of(member.lease.gate.token())
                    .iter()
                    .map(|it| it.link),
            ),
        });
    }
    let setup = &agent.network.setup;
    let snapshot = Snapshot {
        lost_at: match &agent.network.programs {
            Programs::Quorum(voter) => voter.lost_at(),
            Programs::Sent(_) => Instant::NEVER,
        },
        fence: fences.id().map_err(Obstacle::Failed)?,
        hosts: setup.hosts(),
        node,
        members,
        connections: kinds,
    };
    Ok((snapshot, connections))
}
