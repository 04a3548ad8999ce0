//! A connection through which an application stands for a role, and then holds it.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use safetimer_client::{Reply, Request};
use safetimer_kernel::clock;
use safetimer_protocol::{Candidacy, Command, Incarnation, Instant, Name};

use super::application::Own;
use super::{Client, Post, parse_name};
use crate::engine::Message;
use crate::mailbox::Mailbox;

/// A process's sockets close just before its exit shows, and the exit is the better cause.
const EXIT_GRACE: Duration = Duration::from_millis(20);
/// Each change of stand sends a heartbeat, so an application must not be able to flap quickly.
const STAND_GAP: Duration = Duration::from_millis(10);

/// Why the application no longer follows its role.
pub(super) enum Parting {
    Left,
    HungUp,
    /// It has been told that it is refused, or has ended.
    Over,
}

impl Client {
    pub(super) fn acquire(
        &mut self,
        Own { id, seat }: Own<'_>,
        role: &str,
        priority: Option<u8>,
    ) -> Result<()> {
        let role = parse_name("role", role)?;
        let feed = seat.follow(role)?;
        let parting = self.stand_by(Own { id, seat }, role, priority, &feed);
        self.part(Own { id, seat }, &feed, parting)
    }

    pub(super) fn part(
        &self,
        Own { id, seat }: Own<'_>,
        feed: &Mailbox<Reply>,
        parting: Result<Parting>,
    ) -> Result<()> {
        let withdraw = || {
            if !seat.joined_with_role {
                self.shared.engine.post(Message::Withdraw(id));
            }
        };
        let held = seat.unfollow(withdraw);
        // However the connection ends, nobody is left to serve the role.
        if let Some(cause) = held {
            if matches!(parting, Ok(Parting::HungUp)) {
                clock::wait([feed.bell.as_fd()], clock::now() + EXIT_GRACE);
                if seat.farewell.is_left_to_stop() {
                    return Ok(());
                }
            }
            if let Some(message) = seat.farewell.drain(|| seat.ended().is_some()) {
                seat.news.post(Reply::Note { message });
            }
            self.command(Command::End(id, cause));
        }
        match parting? {
            Parting::Left if held.is_some() => loop {
                feed.collect();
                if let Some(ended) = seat.ended() {
                    return self.write(&ended);
                }
                clock::wait([feed.bell.as_fd()], Instant::NEVER);
            },
            Parting::Left | Parting::HungUp | Parting::Over => Ok(()),
        }
    }

    fn stand_by(
        &mut self,
        Own { id, seat }: Own<'_>,
        role: Name,
        priority: Option<u8>,
        feed: &Arc<Mailbox<Reply>>,
    ) -> Result<Parting> {
        if !seat.joined_with_role {
            std::thread::sleep(STAND_GAP);
            let mut candidacy = Candidacy::new(role);
            candidacy.priority = priority.unwrap_or(candidacy.priority);
            if let Err(refusal) = self.ask_engine(|reply| Message::Stand(id, candidacy, reply))? {
                return (self.write(&Reply::Refused(refusal))).map(|()| Parting::Over);
            }
        }
        self.write(&Reply::Wait { millis: None })?;
        self.follow_role(id, feed)
    }

    pub(super) fn follow_role(
        &mut self,
        id: Incarnation,
        feed: &Arc<Mailbox<Reply>>,
    ) -> Result<Parting> {
        self.connection
            .set_post(Post::Standing(id, Arc::clone(feed)));
        while !self.connection.has_unread() {
            let sources = [feed.bell.as_fd(), self.connection.as_fd()];
            let [_, readable] = self.busy.rest(|| clock::wait(sources, Instant::NEVER));
            for news in feed.collect() {
                self.write(&news)?;
                if matches!(news, Reply::Ended { .. }) {
                    return Ok(Parting::Over);
                }
            }
            if readable {
                break;
            }
        }
        match self.read()? {
            None => Ok(Parting::HungUp),
            Some(Request::Leave { .. }) => Ok(Parting::Left),
            Some(_) => bail!("a role's connection takes only `leave`"),
        }
    }
}
