//! The control socket. Each connection has a thread, so a stuck client holds up only itself.

mod application;
mod membership;
mod orders;
mod roster;
mod seat;
mod tally;
mod tenure;

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::socket::{UnixCredentials, getsockopt, sockopt};
use safetimer_client::{MAX_REQUEST, Refusal, Reply, Request, VERSION, line};
use safetimer_kernel::clock;
use safetimer_protocol::{Incarnation, Instant, Name};

use crate::engine::Message;
use crate::mailbox::Mailbox;
use crate::start::Shared;
use crate::{log, spawn};
use roster::Roster;
pub use seat::Seat;
pub use tally::Tally;

/// How long a client may take to ask, or to read a reply.
const PATIENCE: Duration = Duration::from_secs(5);
/// With a long timeout, the agent answers before it is settled, and asks members to try again.
const MAX_SETTLING: Duration = Duration::from_secs(3);

/// Serves from `settled` on. Returns the socket's path.
pub fn start(shared: Arc<Shared>, run_dir: &Path, settled: Instant) -> Result<PathBuf> {
    let path = safetimer_client::socket_path(run_dir);
    let _none_left_over = fs::remove_file(&path);
    let listener = UnixListener::bind(&path)
        .with_context(|| format!("cannot listen on {}", path.display()))?;
    fs::set_permissions(&path, fs::Permissions::from_mode(0o666))?;
    spawn("control", move || {
        std::thread::sleep(settled.since(clock::now()).min(MAX_SETTLING));
        log!("ready");
        let roster = Arc::default();
        for stream in listener.incoming() {
            if stream
                .and_then(|stream| accept(&shared, &roster, stream))
                .is_err()
            {
                // Most likely out of descriptors or threads, which an instant retry cannot mend.
                std::thread::sleep(Duration::from_millis(50));
            }
        }
    })?;
    Ok(path)
}

fn accept(shared: &Arc<Shared>, roster: &Arc<Roster>, stream: UnixStream) -> std::io::Result<()> {
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    let mut client = Client {
        shared: Arc::clone(shared),
        roster: Arc::clone(roster),
        peer: getsockopt(&stream, sockopt::PeerCredentials)?,
        stream: BufReader::with_capacity(512, stream),
    };
    let uid = client.peer.uid();
    if let Err(error) = shared.clients.open(uid) {
        client.refuse(&error);
        return Ok(());
    }
    let serve = move || {
        if let Err(error) = client.serve() {
            client.refuse(&error);
        }
        client.shared.clients.close(uid);
    };
    let spawned = spawn("client", serve).inspect_err(|_| shared.clients.close(uid));
    spawned.map(drop)
}

struct Client {
    shared: Arc<Shared>,
    roster: Arc<Roster>,
    peer: UnixCredentials,
    stream: BufReader<UnixStream>,
}

impl Client {
    fn serve(&mut self) -> Result<()> {
        match self.read()? {
            None => Ok(()),
            Some(Request::Status) => {
                let status = self.ask_engine(Message::Status)?;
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
            }) => self.join(member, role, pid, terms),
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
            Some(Request::Ready | Request::Beat { .. } | Request::Leave { .. }) => bail!(
                "this connection has no member; only the connection that joined one can touch it"
            ),
        }
    }

    fn is_dead(&self, member: &str, incarnation: Option<&str>) -> Result<()> {
        let name = parse_name("member", member)?;
        let about = match incarnation.map(Incarnation::parse) {
            Some(None) => None,
            id => {
                let millis = Some(2 * self.shared.cluster.timing.timeout.as_millis() as u64);
                self.write(&Reply::Wait { millis })?;
                self.ask_engine(|reply| Message::Ask(name, id.flatten(), reply))?
            }
        };
        self.write(&Reply::Answer { about })
    }

    fn watch(&self) -> Result<()> {
        let feed = Arc::new(Mailbox::new()?);
        // Waiting for the engine lets the limit on connections bound its work.
        self.ask_engine(|done| Message::Watch(Arc::downgrade(&feed), done))?;
        self.write(&Reply::Wait { millis: None })?;
        let mut stream = self.stream.get_ref();
        // A reader may pause, as under a pager. The engine drops it if it falls too far behind.
        stream.set_write_timeout(None)?;
        loop {
            let [_, hung_up] = clock::wait([feed.bell.as_fd(), stream.as_fd()], Instant::NEVER);
            if hung_up {
                return Ok(());
            }
            for event in feed.collect() {
                let event = event.context("this watch fell too far behind; start it again")?;
                stream.write_all(&event)?;
            }
        }
    }

    fn ask_engine<T>(&self, message: impl FnOnce(mpsc::Sender<T>) -> Message) -> Result<T> {
        let (reply, answer) = mpsc::channel();
        self.shared.engine.post(message(reply));
        answer.recv().context("the agent is stopping")
    }

    fn read(&mut self) -> Result<Option<Request>> {
        let mut text = Vec::new();
        let mut limited = (&mut self.stream).take(MAX_REQUEST as u64 + 1);
        (limited.read_until(b'\n', &mut text)).context("no whole request came in time")?;
        ensure!(
            text.len() <= MAX_REQUEST,
            "a request is at most {MAX_REQUEST} bytes"
        );
        if text.is_empty() {
            return Ok(None);
        }
        let request: serde_json::Value =
            serde_json::from_slice(&text).context("a request is one line of JSON")?;
        ensure!(
            request["version"] == VERSION,
            "this agent speaks version {VERSION} of the control protocol, and the request has {}",
            request["version"]
        );
        Ok(Some(
            serde_json::from_value(request).context("bad request")?,
        ))
    }

    fn write(&self, reply: &Reply) -> Result<()> {
        Ok(self.stream.get_ref().write_all(&line(reply))?)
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
