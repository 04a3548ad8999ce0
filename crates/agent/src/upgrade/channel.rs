//! The connection between two agents. No call waits past its deadline.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::sys::socket::{getsockopt, sockopt};
use safetimer_kernel::{clock, sockets};
use safetimer_protocol::{Instant, wire};
use serde::{Deserialize, Serialize};

use super::offer::Offer;
use super::snapshot::Snapshot;
use crate::control::LONGEST_RELOAD;

/// How long either side may take over a step that no member waits for.
pub const PATIENCE: Duration = Duration::from_secs(LONGEST_RELOAD.as_secs() / 4);
/// Of all that the two agents say to each other, and of the packets: an agent that speaks others
/// would cut its host off.
const VERSION: u32 = 2;
const _: () = assert!(wire::VERSION == 2, "new packets need a new VERSION");
/// A failure has this version for ever, so that any agent can show why it was refused.
const VERSION_OF_FAILED: u32 = 1;
const MAX_BYTES: u32 = 256 << 20;
const MAX_FDS: u32 = 4096;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    Offer(Box<Offer>),
    Prepared {},
    Snapshot(Box<Snapshot>),
    Restored {},
    Serving {},
    Failed(String),
}

pub struct Channel {
    stream: UnixStream,
    /// The new agent's process, as the old one sees it.
    pub pid: i32,
    /// What errors call it.
    other: &'static str,
}

impl Channel {
    pub fn new(stream: UnixStream, other: &'static str) -> Result<Self> {
        let peer = getsockopt(&stream, sockopt::PeerCredentials)?;
        let trusted = [0, nix::unistd::geteuid().as_raw()].contains(&peer.uid());
        ensure!(trusted, "{other} is another user's");
        Ok(Self {
            stream,
            pid: peer.pid(),
            other,
        })
    }

    /// Three little-endian `u32`, a byte with each descriptor, and then the JSON.
    pub fn send(&self, message: &Message, fds: &[BorrowedFd<'_>], until: Instant) -> Result<()> {
        let json = serde_json::to_vec(message)?;
        let version = match message {
            Message::Failed(_) => VERSION_OF_FAILED,
            _ => VERSION,
        };
        let head = [version, fds.len() as u32, json.len() as u32].map(u32::to_le_bytes);
        let send = || {
            let mut timed = Timed(&self.stream, until);
            timed.write_all(head.as_flattened())?;
            for fd in fds {
                timed.within(|stream| sockets::send_with_fds(stream, &[0], &[*fd]))?;
            }
            timed.write_all(&json)
        };
        send().map_err(|error| self.explain(error))
    }

    /// The other agent's failure is an error.
    pub fn receive(&self, until: Instant) -> Result<(Message, Vec<OwnedFd>)> {
        let (mut timed, other) = (Timed(&self.stream, until), self.other);
        let mut head = [[0; 4]; 3];
        (timed.read_exact(head.as_flattened_mut())).map_err(|error| self.explain(error))?;
        let [version, count, len] = head.map(u32::from_le_bytes);
        ensure!(
            count <= MAX_FDS && len <= MAX_BYTES,
            "{other} sent too much"
        );
        let mut fds = Vec::new();
        for _ in 0..count {
            let received = timed.within(|stream| sockets::receive_with_fds(stream, &mut [0]));
            let (_, mut passed) = received.map_err(|error| self.explain(error))?;
            fds.push(passed.pop().with_context(|| format!("{other} has gone"))?);
        }
        let mut json = vec![0; len as usize];
        timed
            .read_exact(&mut json)
            .map_err(|error| self.explain(error))?;
        match serde_json::from_slice(&json) {
            Ok(Message::Failed(reason)) => bail!(reason),
            _ if version != VERSION => bail!(
                "the two agents speak different versions ({version} and {VERSION}), so one cannot \
                 replace the other while it runs. Upgrade one host at a time, at the cost of one \
                 failover: restart the agent of each watcher that holds no role, and then the \
                 others. CHANGELOG.md has the steps"
            ),
            message => Ok((
                message.with_context(|| format!("cannot understand {other}"))?,
                fds,
            )),
        }
    }

    pub fn expect(&self, wanted: &Message, until: Instant) -> Result<()> {
        let (message, _) = self.receive(until)?;
        let same = std::mem::discriminant(&message) == std::mem::discriminant(wanted);
        ensure!(same, "{} spoke out of turn", self.other);
        Ok(())
    }

    /// Tells the other agent why the upgrade is off, if it is there to be told.
    pub fn give_up(&self, error: &anyhow::Error) {
        let soon = clock::now() + Duration::from_millis(100);
        let _has_gone = self.send(&Message::Failed(format!("{error:#}")), &[], soon);
    }

    fn explain(&self, error: io::Error) -> anyhow::Error {
        use ErrorKind::*;
        match error.kind() {
            WouldBlock | TimedOut => anyhow!("{} did not answer in time", self.other),
            UnexpectedEof | BrokenPipe | ConnectionReset => anyhow!("{} has gone", self.other),
            _ => anyhow!("cannot talk to {}: {error}", self.other),
        }
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

struct Timed<'a>(&'a UnixStream, Instant);

impl Timed<'_> {
    fn within<T>(&self, mut call: impl FnMut(&UnixStream) -> io::Result<T>) -> io::Result<T> {
        loop {
            let left = self.1.since(clock::now());
            if left.is_zero() {
                return Err(ErrorKind::TimedOut.into());
            }
            self.0.set_read_timeout(Some(left))?;
            self.0.set_write_timeout(Some(left))?;
            match call(self.0) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                outcome => return outcome,
            }
        }
    }
}

impl Read for Timed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.within(|mut stream| stream.read(buffer))
    }
}

impl Write for Timed<'_> {
    /// The kernel's timeout is for each piece that it queues, so this gives it only one.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.within(|mut stream| stream.write(&bytes[..bytes.len().min(16 * 1024)]))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
