//! A client's connection, with all that another agent needs in order to go on serving it.

use std::io::Read;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, Weak};

use anyhow::{Result, ensure};
use safetimer_client::{MAX_REQUEST, Reply, line};
use safetimer_protocol::Incarnation;

use crate::engine::Feed;
use crate::mailbox::{Mailbox, lock};

/// What a connection is for, whenever its thread is at rest.
#[derive(Clone)]
pub enum Post {
    /// Its request has not been acted on, or is one that may be acted on twice.
    Asking,
    Watching(Arc<Feed>),
    /// It is in the middle of some events, or of clearing a member away, and cannot be handed over.
    Behind,
    Supervising(Incarnation),
    Standing(Incarnation, Arc<Mailbox<Reply>>),
    /// It has asked for the takeover that is under way, and stays with this agent.
    Reloading,
}

pub struct Connection {
    pub(super) stream: UnixStream,
    unread: Mutex<Vec<u8>>,
    post: Mutex<Post>,
}

/// Every connection that is open.
#[derive(Default)]
pub struct Connections(Mutex<Vec<Weak<Connection>>>);

impl Connections {
    pub(super) fn open(&self, stream: UnixStream, unread: Vec<u8>) -> Arc<Connection> {
        let (unread, post) = (Mutex::new(unread), Mutex::new(Post::Asking));
        let connection = Arc::new(Connection {
            stream,
            unread,
            post,
        });
        let mut all = lock(&self.0);
        all.retain(|it| it.strong_count() > 0);
        all.push(Arc::downgrade(&connection));
        connection
    }

    pub fn all(&self) -> Vec<Arc<Connection>> {
        lock(&self.0).iter().filter_map(Weak::upgrade).collect()
    }
}

impl Connection {
    pub fn post(&self) -> Post {
        lock(&self.post).clone()
    }

    pub fn set_post(&self, post: Post) {
        *lock(&self.post) = post;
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
    pub(super) fn fill(&self) -> std::io::Result<bool> {
        let mut buffer = [0; 512];
        let len = (&self.stream).read(&mut buffer)?;
        lock(&self.unread).extend_from_slice(&buffer[..len]);
        Ok(len == 0)
    }

    pub fn write(&self, reply: &Reply) -> std::io::Result<()> {
        std::io::Write::write_all(&mut &self.stream, &line(reply))
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

impl Drop for Connection {
    /// A successor that froze may still have a copy, which must not hide the end from the client.
    fn drop(&mut self) {
        let _client_has_gone = self.stream.shutdown(Shutdown::Both);
    }
}
