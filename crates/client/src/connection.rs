//! One request and its replies.

use std::io::{ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use socket2::{Domain, SockAddr, SockRef, Socket, Type};

use crate::error::Error;
use crate::messages::{Reply, Request, VERSION, Versioned, line};

/// Longer than any wait on the agent's side, but for those whose time the agent announces.
const PATIENCE: Duration = Duration::from_secs(5);
const MAX_ANNOUNCED: Duration = Duration::from_secs(60 * 60);
const MAX_REPLY: usize = 1 << 16;
/// A status lists every member of the cluster.
const MAX_STATUS: usize = 1 << 30;

pub fn socket_path(run_dir: &Path) -> PathBuf {
    run_dir.join("control.sock")
}

/// Opens a connection and makes its first request.
pub fn open(run_dir: &Path, request: Request) -> Result<UnixStream, Error> {
    open_within(run_dir, PATIENCE, request)
}

fn open_within(run_dir: &Path, patience: Duration, request: Request) -> Result<UnixStream, Error> {
    let path = socket_path(run_dir);
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.set_read_timeout(Some(patience))?;
    // This also bounds the wait for room in the backlog of a stopped agent.
    socket.set_write_timeout(Some(patience))?;
    match SockAddr::unix(&path).and_then(|address| socket.connect(&address)) {
        Ok(()) => {}
        Err(cause) if cause.kind() == ErrorKind::WouldBlock => return Err(Error::Slow),
        Err(cause) => return Err(Error::NoAgent { path, cause }),
    }
    let stream = UnixStream::from(OwnedFd::from(socket));
    match send(&stream, request) {
        // An agent that turns a connection away says why before it closes it.
        Ok(()) | Err(Error::Closed) => Ok(stream),
        Err(error) => Err(error),
    }
}

pub fn send(stream: &UnixStream, request: Request) -> Result<(), Error> {
    let version = VERSION;
    let mut rest = &line(&Versioned { version, request })[..];
    while !rest.is_empty() {
        // A C program may not ignore SIGPIPE.
        match SockRef::from(stream).send_with_flags(rest, libc::MSG_NOSIGNAL) {
            Ok(sent) => rest = &rest[sent..],
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// Parses one line from the agent. A refusal is an error.
pub fn parse(line: &[u8]) -> Result<Reply, Error> {
    // Serde would take an array for an enum, too.
    if !line.trim_ascii_start().starts_with(b"{") {
        return Err(Error::Garbled("a reply is not a JSON object".into()));
    }
    match serde_json::from_slice(line) {
        Ok(Reply::Refused(refusal)) => Err(Error::Refused(refusal)),
        Ok(reply) => Ok(reply),
        Err(error) => Err(Error::Garbled(error.to_string())),
    }
}

/// Where an agent listens, and how long to wait for it.
#[derive(Clone, Debug)]
pub(crate) struct Endpoint {
    run_dir: PathBuf,
    pub patience: Duration,
}

impl Endpoint {
    pub fn new(run_dir: impl Into<PathBuf>) -> Self {
        Self {
            run_dir: run_dir.into(),
            patience: PATIENCE,
        }
    }

    pub fn connect(&self, request: Request) -> Result<Connection, Error> {
        let longest = match request {
            Request::Status | Request::History { .. } => MAX_STATUS,
            _ => MAX_REPLY,
        };
        Ok(Connection {
            stream: open_within(&self.run_dir, self.patience, request)?,
            unread: Vec::new(),
            searched: 0,
            longest,
            received: Instant::now(),
        })
    }

    pub fn call<T>(&self, request: Request, pick: impl Fn(Reply) -> Option<T>) -> Result<T, Error> {
        self.connect(request)?.find(self.patience, pick)
    }

    /// Returns once the agent has accepted a request whose replies may take any time.
    pub fn stream(&self, request: Request) -> Result<Connection, Error> {
        let mut connection = self.connect(request)?;
        let accepted = |reply| matches!(reply, Reply::Wait { .. }).then_some(());
        connection.find(self.patience, accepted)?;
        Ok(connection)
    }
}

#[derive(Debug)]
pub(crate) struct Connection {
    stream: UnixStream,
    unread: Vec<u8>,
    /// How much of `unread` is known to have no newline.
    searched: usize,
    longest: usize,
    /// A time after the latest reply arrived.
    pub received: Instant,
}

impl Connection {
    pub fn send(&self, request: Request) -> Result<(), Error> {
        send(&self.stream, request)
    }

    /// Makes the agent see the end of the connection, whoever else has inherited it.
    pub fn hang_up(&self) {
        let _already_closed = self.stream.shutdown(std::net::Shutdown::Both);
    }

    /// Skips replies until `pick` takes one, so that a later agent can add kinds. It waits for
    /// `limit` plus the time that the agent announces.
    pub fn find<T>(
        &mut self,
        limit: Duration,
        pick: impl Fn(Reply) -> Option<T>,
    ) -> Result<T, Error> {
        let (began, mut allowed, mut overdue) = (Instant::now(), limit, false);
        loop {
            let Some(reply) = self.take_reply()? else {
                if overdue {
                    return Err(Error::Slow);
                }
                let left = allowed.saturating_sub(began.elapsed());
                overdue = left.is_zero();
                self.fill(left)?;
                continue;
            };
            match reply {
                Reply::Ungated { message } => return Err(Error::NotGated(message)),
                Reply::Ended { cause, reason } => return Err(Error::Ended { cause, reason }),
                Reply::Wait { millis } => {
                    let announced = Duration::from_millis(millis.unwrap_or(0));
                    allowed = limit.saturating_add(announced.min(MAX_ANNOUNCED));
                }
                _ => {}
            }
            if let Some(picked) = pick(reply) {
                return Ok(picked);
            }
        }
    }

    fn take_reply(&mut self) -> Result<Option<Reply>, Error> {
        let mut fresh = self.unread[self.searched..].iter();
        let found = fresh.position(|byte| *byte == b'\n');
        self.searched = found.map_or(self.unread.len(), |at| self.searched + at);
        if self.searched >= self.longest {
            let why = format!("a reply is longer than {} bytes", self.longest);
            return Err(Error::Garbled(why));
        }
        if found.is_none() {
            return Ok(None);
        }
        let end = std::mem::take(&mut self.searched);
        parse(self.unread.drain(..=end).as_slice()).map(Some)
    }

    /// It may return early, with nothing read.
    fn fill(&mut self, patience: Duration) -> Result<(), Error> {
        self.stream.set_nonblocking(patience.is_zero())?;
        let timeout = patience.clamp(Duration::from_micros(1), MAX_ANNOUNCED);
        self.stream.set_read_timeout(Some(timeout))?;
        let mut buffer = [0; 8192];
        match self.stream.read(&mut buffer) {
            Ok(0) => return Err(Error::Closed),
            Ok(len) => {
                self.received = Instant::now();
                self.unread.extend_from_slice(&buffer[..len]);
            }
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }
}
