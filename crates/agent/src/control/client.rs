//! What a connection's thread works with.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::unistd::Pid;
use safetimer_client::{Refusal, Reply, Request, Status};
use safetimer_kernel::clock;
use safetimer_protocol::{Cluster, Name, Timing};

use super::connection::{Connection, Connections};
use super::naming::Naming;
use super::request;
use super::roster::Roster;
use crate::board::Board;
use crate::cgroups::Cgroups;
use crate::fence::Fences;
use crate::inbox::{Answer, Inbox, Message};
use crate::mailbox::Mailbox;
use crate::names::Names;
use crate::quiesce::{Activity, Busy};
use crate::setup::Setup;
use crate::threads::spawn;

/// How long a client may take to ask, or to read a reply.
pub const PATIENCE: Duration = Duration::from_secs(5);
/// Limits a member to 2,000 requests a second.
pub const REQUEST_GAP: Duration = Duration::from_micros(500);

/// Those of the control socket's threads.
pub struct Handles {
    pub setup: Arc<Setup>,
    pub engine: Inbox,
    pub cgroups: Arc<Cgroups>,
    pub fences: Arc<Fences>,
    pub names: Arc<Names>,
    pub board: Arc<Board>,
    pub naming: Naming,
    pub roster: Arc<Roster>,
    pub connections: Connections,
    pub activity: Arc<Activity>,
    /// Clients that have asked for a reload.
    pub reloads: Arc<Mailbox<Arc<Connection>>>,
}

pub struct Client {
    pub handles: Arc<Handles>,
    pub connection: Arc<Connection>,
    /// It is dropped last, so that no upgrade finds the connection without its thread.
    pub busy: Busy,
}

impl Client {
    pub fn new(
        handles: &Arc<Handles>,
        stream: UnixStream,
        unread: Vec<u8>,
        busy: Busy,
    ) -> std::io::Result<Self> {
        Ok(Self {
            handles: Arc::clone(handles),
            connection: handles.connections.open(stream, unread)?,
            busy,
        })
    }

    /// The client is told of any error.
    pub fn spawn(
        self,
        work: impl FnOnce(&Self) -> Result<()> + Send + 'static,
    ) -> std::io::Result<()> {
        spawn("client", move || {
            if let Err(error) = work(&self) {
                self.connection.refuse(format!("{error:#}"));
            }
        })
    }

    pub fn uid(&self) -> u32 {
        self.connection.peer.uid()
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.connection.peer.pid())
    }

    pub fn cluster(&self) -> &Cluster {
        &self.handles.setup.cluster
    }

    /// As it is now. That of the [`cluster`](Self::cluster) may have been changed since.
    pub fn timing(&self) -> Timing {
        self.handles.setup.timing()
    }

    pub fn engine(&self) -> &Inbox {
        &self.handles.engine
    }

    /// For a request that a new agent can answer from the start, so that no upgrade waits for it.
    pub fn ask_at_rest<T>(&self, message: impl FnOnce(Answer<T>) -> Message) -> Result<T> {
        self.busy.rest(|| self.engine().ask(message))
    }

    pub fn status(&self) -> Result<Box<Status>> {
        let mut status = self.ask_at_rest(Message::Status)?;
        self.handles.board.complete(self.cluster(), &mut status);
        Ok(status)
    }

    /// `None` if the client has hung up.
    pub fn read(&self) -> Result<Option<Request>> {
        const LATE: &str = "no whole request came in time";
        let (deadline, mut end) = (clock::now() + PATIENCE, false);
        loop {
            if let Some(line) = self.connection.take_line(end)? {
                return (!line.is_empty())
                    .then(|| request::parse(&line))
                    .transpose();
            }
            let wait = || clock::wait([self.connection.as_fd()], deadline);
            match self.busy.rest(wait) {
                [true] => end = self.connection.fill().context(LATE)?,
                [false] => ensure!(clock::now() < deadline, LATE),
            }
        }
    }

    pub fn write(&self, reply: &Reply) -> Result<()> {
        Ok(self.connection.write(reply)?)
    }

    /// Says how long the next reply may take.
    pub fn write_wait(&self, longest: Option<Duration>) -> Result<()> {
        let millis = longest.map(|it| it.as_millis() as u64);
        self.write(&Reply::Wait { millis })
    }

    pub fn write_refusal(&self, refusal: Refusal) -> Result<()> {
        self.write(&Reply::Refused(refusal))
    }
}

pub fn parse_name(what: &str, text: &str) -> Result<Name> {
    text.parse().with_context(|| format!("the {what} {text:?}"))
}
