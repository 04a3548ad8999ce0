//! The control socket. Each connection has a thread, so a stuck client holds up only itself.

mod application;
mod connection;
mod farewell;
mod heir;
mod membership;
mod orders;
mod questions;
mod request;
mod roster;
mod seat;
mod tally;
mod tenure;

use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::socket::{UnixCredentials, getsockopt, sockopt};
use safetimer_client::{Refusal, Reply, Request, VERSION, Versioned, line};
use safetimer_kernel::clock;
use safetimer_protocol::{Instant, Name};

use crate::engine::{Feed, Message};
use crate::lull::Busy;
use crate::mailbox::Mailbox;
use crate::notify::notify;
use crate::start::Shared;
use crate::{log, spawn};
pub use connection::{Connection, Connections, Post};
pub use heir::{Duty, resume};
pub use membership::Tenant;
pub use roster::Roster;
pub use seat::{Memoir, Seat};
pub use tally::Tally;

/// How long a client may take to ask, or to read a reply.
const PATIENCE: Duration = Duration::from_secs(5);
/// With a long timeout, the agent answers before it is settled, and asks members to try again.
const MAX_SETTLING: Duration = Duration::from_secs(3);

/// Serves from `settled` on.
pub fn start(shared: Arc<Shared>, mut listener: UnixListener, settled: Instant) -> Result<()> {
    spawn("control", move || {
        std::thread::sleep(settled.since(clock::now()).min(MAX_SETTLING));
        log!("ready");
        notify("READY=1");
        loop {
            let sources = [listener.as_fd(), shared.listeners.bell.as_fd()];
            if let [_, true] = clock::wait(sources, Instant::NEVER) {
                listener = shared.listeners.collect().pop().unwrap_or(listener);
            }
            match accept(&shared, &listener) {
                // Most likely out of descriptors or threads, which an instant retry cannot mend.
                Err(error) if error.kind() != std::io::ErrorKind::WouldBlock => {
                    std::thread::sleep(Duration::from_millis(50))
                }
                _ => {}
            }
        }
    })?;
    Ok(())
}

fn accept(shared: &Arc<Shared>, listener: &UnixListener) -> std::io::Result<()> {
    let busy = shared.activity.begin();
    let (stream, _) = listener.accept()?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    let client = Client::new(shared, stream, Vec::new(), busy)?;
    if let Err(error) = shared.clients.open(client.peer.uid()) {
        client.refuse(&error);
        return Ok(());
    }
    client.spawn(Client::serve)
}

struct Client {
    shared: Arc<Shared>,
    peer: UnixCredentials,
    connection: Arc<Connection>,
    /// It is dropped last, so that no takeover finds the connection without its thread.
    busy: Busy,
}

impl Client {
    fn new(
        shared: &Arc<Shared>,
        stream: UnixStream,
        unread: Vec<u8>,
        busy: Busy,
    ) -> std::io::Result<Self> {
        Ok(Self {
            shared: Arc::clone(shared),
            peer: getsockopt(&stream, sockopt::PeerCredentials)?,
            connection: shared.connections.open(stream, unread),
            busy,
        })
    }

    /// The connection has been counted.
    fn spawn(
        mut self,
        work: impl FnOnce(&mut Self) -> Result<()> + Send + 'static,
    ) -> std::io::Result<()> {
        let (shared, uid) = (Arc::clone(&self.shared), self.peer.uid());
        let serve = move || {
            if let Err(error) = work(&mut self) {
                self.refuse(&error);
            }
            self.shared.clients.close(uid);
        };
        let spawned = spawn("client", serve).inspect_err(|_| shared.clients.close(uid));
        spawned.map(drop)
    }

    fn serve(&mut self) -> Result<()> {
        let request = self.read()?;
        // A successor can answer these from the start, so a takeover need not wait for them.
        if let Some(request @ (Request::Status | Request::IsDead { .. } | Request::Reload)) =
            request.clone()
        {
            let version = VERSION;
            self.connection
                .put_back(line(&Versioned { version, request }));
        }
        match request {
            None => Ok(()),
            Some(Request::Status) => {
                let status = self.ask_at_rest(Message::Status)?;
                self.write(&Reply::Status(status))
            }
            Some(Request::Watch) => self.watch(),
            Some(Request::IsDead {
                member,
                incarnation,
            }) => self.is_dead(&member, incarnation.as_deref()),
            Some(Request::Join {
                member,
                role,
                pid,
                terms,
            }) => {
                (self.shared.allow).check(self.peer.uid().into(), self.peer.gid().into())?;
                self.join(member, role, pid, terms)
            }
            Some(Request::Attach) => self.as_member(Self::attach),
            Some(Request::Heartbeat) => self.as_member(Self::heartbeat),
            Some(Request::Extend { from_us, millis }) => {
                self.as_member(|client, seat| client.extend(seat, from_us, millis))
            }
            Some(Request::Acquire { role, priority }) => {
                self.as_member(|client, seat| client.acquire(seat, &role, priority))
            }
            Some(
                order @ (Request::Switchover { .. }
                | Request::Maintenance { .. }
                | Request::Unfence),
            ) => self.obey(order),
            Some(Request::Reload) => self.reload(),
            Some(Request::Ready | Request::Beat { .. } | Request::Leave { .. }) => bail!(
                "this connection has no member; only the connection that joined one can touch it"
            ),
        }
    }

    fn watch(&self) -> Result<()> {
        let feed = Arc::new(Mailbox::new()?);
        // Waiting for the engine lets the limit on connections bound its work.
        self.ask_engine(|done| Message::Watch(Arc::downgrade(&feed), done))?;
        self.write(&Reply::Wait { millis: None })?;
        self.send_events(&feed)
    }

    fn send_events(&self, feed: &Arc<Feed>) -> Result<()> {
        let mut stream = &self.connection.stream;
        // A reader may pause, as under a pager. The engine drops it if it falls too far behind.
        stream.set_write_timeout(None)?;
        loop {
            self.connection.set_post(Post::Watching(Arc::clone(feed)));
            let [_, hung_up] = self
                .busy
                .rest(|| clock::wait([feed.bell.as_fd(), stream.as_fd()], Instant::NEVER));
            if hung_up {
                return Ok(());
            }
            self.connection.set_post(Post::Behind);
            let events = feed.collect();
            self.busy.rest(|| {
                events.into_iter().try_for_each(|event| {
                    let event = event.context("this watch fell too far behind; start it again")?;
                    anyhow::Ok(stream.write_all(&event)?)
                })
            })?;
        }
    }

    fn ask_engine<T>(&self, message: impl FnOnce(mpsc::Sender<T>) -> Message) -> Result<T> {
        let (reply, answer) = mpsc::channel();
        self.shared.engine.post(message(reply));
        answer.recv().context("the agent is stopping")
    }

    fn ask_at_rest<T>(&self, message: impl FnOnce(mpsc::Sender<T>) -> Message) -> Result<T> {
        self.busy.rest(|| self.ask_engine(message))
    }

    fn read_line(&self) -> Result<Vec<u8>> {
        const LATE: &str = "no whole request came in time";
        let (deadline, mut end) = (clock::now() + PATIENCE, false);
        loop {
            if let Some(line) = self.connection.take_line(end)? {
                return Ok(line);
            }
            match self
                .busy
                .rest(|| clock::wait([self.connection.as_fd()], deadline))
            {
                [true] => end = self.connection.fill().context(LATE)?,
                [false] => ensure!(clock::now() < deadline, LATE),
            }
        }
    }

    fn read(&mut self) -> Result<Option<Request>> {
        let text = self.read_line()?;
        if text.is_empty() {
            return Ok(None);
        }
        request::parse(&text).map(Some)
    }

    fn write(&self, reply: &Reply) -> Result<()> {
        Ok(self.connection.write(reply)?)
    }

    fn refuse(&self, error: &anyhow::Error) {
        let refusal = Refusal {
            message: format!("{error:#}"),
            ..Refusal::default()
        };
        let _client_has_gone = self.write(&Reply::Refused(refusal));
    }
}

fn parse_name(what: &str, text: &str) -> Result<Name> {
    text.parse().with_context(|| format!("the {what} {text:?}"))
}
