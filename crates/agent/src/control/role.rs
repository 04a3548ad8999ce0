//! A connection through which an application stands for a role, and then holds it.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::{Result, bail};
use nix::unistd::Pid;
use safetimer_client::{Reply, Request};
use safetimer_kernel::clock;
use safetimer_member::{Opening, Stop};
use safetimer_protocol::{Candidacy, Instant};

use super::client::{Client, parse_name};
use super::connection::Phase;
use crate::inbox::Message;
use crate::member::{LocalMember, RoleFeed};

/// A process's sockets close just before its exit shows, and the exit is the better cause.
const EXIT_GRACE: Duration = Duration::from_millis(20);
/// Each change of stand sends a heartbeat, so an application must not be able to flap quickly.
const STAND_GAP: Duration = Duration::from_millis(10);
/// The libraries wait 5 s for the answer to a release.
const LONGEST_DRAIN_MS: u64 = 2_000;

/// Why the application no longer follows its role.
enum Parting {
    Left,
    HungUp,
    /// It has been told that it is refused, or has ended.
    Over,
}

pub fn acquire(
    client: &Client,
    member: &LocalMember,
    role: &str,
    priority: Option<u8>,
) -> Result<()> {
    let mut candidacy = Candidacy::new(parse_name("role", role)?);
    candidacy.priority = priority.unwrap_or(candidacy.priority);
    let feed = member.follow(candidacy.role)?;
    let stand_by = || {
        if member.join.role.is_none() {
            std::thread::sleep(STAND_GAP);
            let stand = |answer| Message::Stand(member.id(), candidacy.into(), answer);
            if let Err(refusal) = client.engine().ask(stand)? {
                return client.write_refusal(refusal).map(|()| Parting::Over);
            }
        }
        client.write_wait(None)?;
        follow(client, member, &feed)
    };
    part(client, member, &feed, stand_by())
}

pub fn resume(client: &Client, member: &LocalMember, feed: &RoleFeed) -> Result<()> {
    part(client, member, feed, follow(client, member, feed))
}

fn follow(client: &Client, member: &LocalMember, feed: &RoleFeed) -> Result<Parting> {
    (client.connection).set_phase(Phase::Standing(member.id(), Arc::clone(feed)));
    while !client.connection.has_unread() {
        let sources = [feed.waker.as_fd(), client.connection.as_fd()];
        let [_, readable] = client.busy.rest(|| clock::wait(sources, Instant::NEVER));
        for reply in feed.collect() {
            client.write(&reply)?;
            if matches!(reply, Reply::Ended { .. }) {
                return Ok(Parting::Over);
            }
        }
        if readable {
            break;
        }
    }
    match client.read()? {
        None => Ok(Parting::HungUp),
        Some(Request::Leave { .. }) => Ok(Parting::Left),
        Some(_) => bail!("a role's connection takes only `leave`"),
    }
}

fn part(
    client: &Client,
    member: &LocalMember,
    feed: &RoleFeed,
    parting: Result<Parting>,
) -> Result<()> {
    let held = member.unfollow(|| {
        if member.join.role.is_none() {
            client.engine().post(Message::Withdraw(
                member.id(),
                safetimer_protocol::Rest::Stopping,
            ));
        }
    });
    // However the connection ends, nobody is left to serve the role.
    if let Some(cause) = held {
        if matches!(parting, Ok(Parting::HungUp)) {
            clock::wait([feed.waker.as_fd()], clock::now() + EXIT_GRACE);
            if member.winding_down.load(SeqCst) {
                return Ok(());
            }
        }
        drain(member);
        client.engine().end(member.id(), cause);
    }
    match parting? {
        Parting::Left if held.is_some() => loop {
            feed.collect();
            if let Some(ended) = member.ended() {
                return client.write(&ended);
            }
            clock::wait([feed.waker.as_fd()], Instant::NEVER);
        },
        Parting::Left | Parting::HungUp | Parting::Over => Ok(()),
    }
}

/// Waits until what the member has written is delivered, unless it ends first.
fn drain(member: &LocalMember) {
    let (cgroup, mut terms) = (&member.gated.cgroup, member.join.terms.clone());
    terms.stop_ms = terms.stop_ms.map(|it| it.min(LONGEST_DRAIN_MS));
    // A stop that opens so signals nobody.
    let (nobody, opening) = (Pid::this(), Opening::Finished);
    let mut stop = Stop::begin(cgroup, nobody, opening, (&terms, true), clock::now());
    while !stop.poll(cgroup, clock::now()) && member.ended().is_none() {
        clock::wait([], stop.wake(clock::now()));
    }
    if let Some(message) = stop.loss() {
        member.note(message);
    }
}
