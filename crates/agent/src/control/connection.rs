//! A client's connection, with all that another agent needs in order to go on serving it.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, Weak};

use anyhow::{Result, ensure};
use nix::sys::socket::{UnixCredentials, getsockopt, sockopt};
use safetimer_client::{MAX_REQUEST, Refusal, Reply, line};
use safetimer_protocol::Incarnation;

use crate::inbox::Feed;
use crate::member::RoleFeed;
use crate::threads::lock;

const MAX_CONNECTIONS: usize = 1024;
const MAX_UNPRIVILEGED_CONNECTIONS: usize = 512;
const MAX_CONNECTIONS_PER_USER: usize = 128;

/// What a connection is for, whenever its thread is at rest.
#[derive(Clone)]
pub enum Phase {
    /// Its request has not been acted on, or is one that may be acted on twice.
    Asking,
    Watching(Arc<Feed>),
    /// It is in the middle of some events, or of clearing a member away, and cannot be passed on.
    Behind,
    Supervising(Incarnation),
    Standing(Incarnation, RoleFeed),
    /// It has asked for the upgrade that is under way, and stays with this agent.
    Reloading,
}

pub struct Connection {
    pub(super) stream: UnixStream,
    pub(super) peer: UnixCredentials,
    unread: Mutex<Vec<u8>>,
    phase: Mutex<Phase>,
}

/// Every connection that is open, with its user.
#[derive(Default)]
pub struct Connections(Mutex<Vec<(u32, Weak<Connection>)>>);

impl Connections {
    pub(super) fn open(&self, stream: UnixStream, unread: Vec<u8>) -> io::Result<Arc<Connection>> {
        let connection = Arc::new(Connection {
            peer: getsockopt(&stream, sockopt::PeerCredentials)?,
            stream,
            unread: Mutex::new(unread),
            phase: Mutex::new(Phase::Asking),
        });
        let mut all = lock(&self.0);
        all.retain(|(_, it)| it.strong_count() > 0);
        all.push((connection.peer.uid(), Arc::downgrade(&connection)));
        Ok(connection)
    }

    /// Just after this user has opened one. No user can crowd out root.
    pub(super) fn check_limits(&self, uid: u32) -> Result<()> {
        let all = lock(&self.0);
        let of = |uid| all.iter().filter(|(user, _)| *user == uid).count();
        let (used, limit) = match uid {
            0 => (all.len(), MAX_CONNECTIONS),
            _ if of(uid) > MAX_CONNECTIONS_PER_USER => (of(uid), MAX_CONNECTIONS_PER_USER),
            _ => (all.len() - of(0), MAX_UNPRIVILEGED_CONNECTIONS),
        };
        ensure!(used <= limit, "the limit of {limit} connections is reached");
        Ok(())
    }

    pub fn all(&self) -> Vec<Arc<Connection>> {
        (lock(&self.0).iter().filter_map(|(_, it)| it.upgrade())).collect()
    }
}

impl Connection {
    pub fn phase(&self) -> Phase {
        lock(&self.phase).clone()
    }

    pub fn set_phase(&self, phase: Phase) {
        *lock(&self.phase) = phase;
    }

    pub fn unread(&self) -> Vec<u8> {
        lock(&self.unread).clone()
    }

    pub(super) fn has_unread(&self) -> bool {
        !lock(&self.unread).is_empty()
    }

    /// The next line with its newline, if all of it has been read. At the `end`, it needs none.
    pub(super) fn take_line(&self, end: bool) -> Result<Option<Vec<u8>>> {
        let mut unread = lock(&self.unread);
        let newline = unread.iter().position(|byte| *byte == b'\n');
        let len = newline.map_or(unread.len(), |at| at + 1);
        ensure!(
            len <= MAX_REQUEST,
            "a request is at most {MAX_REQUEST} bytes"
        );
        Ok((end || newline.is_some()).then(|| unread.drain(..len).collect()))
    }

    pub(super) fn put_back(&self, line: Vec<u8>) {
        *lock(&self.unread) = line;
    }

    /// Reads once. Returns whether the client has stopped sending.
    pub(super) fn fill(&self) -> io::Result<bool> {
        let mut buffer = [0; 512];
        let len = (&self.stream).read(&mut buffer)?;
        lock(&self.unread).extend_from_slice(&buffer[..len]);
        Ok(len == 0)
    }

    pub fn write(&self, reply: &Reply) -> io::Result<()> {
        (&self.stream).write_all(&line(reply))
    }

    pub fn refuse(&self, message: String) {
        let refusal = Refusal {
            message,
            ..Refusal::default()
        };
        let _client_has_gone = self.write(&Reply::Refused(refusal));
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

impl Drop for Connection {
    /// A new agent that froze may still have a copy, which must not hide the end from the client.
    fn drop(&mut self) {
        let _client_has_gone = self.stream.shutdown(Shutdown::Both);
    }
}
