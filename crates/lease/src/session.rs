//! The connection to `safetimer run`, which is this process's parent.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use safetimer_client::{Reply, Request, Versioned, line};
use safetimer_kernel::sockets;
use safetimer_supervisor::lease::{Brief, VERSION};
use serde::de::DeserializeOwned;

pub struct Session(BufReader<UnixStream>);

impl Session {
    pub fn new(stream: UnixStream) -> Result<Self> {
        // A frozen supervisor must not keep this process from clearing up.
        stream.set_write_timeout(Some(Duration::from_millis(100)))?;
        Ok(Self(BufReader::new(stream)))
    }

    pub fn brief(&mut self) -> Result<Brief> {
        let brief: Brief = self.read()?;
        ensure!(
            brief.version == VERSION,
            "safetimer and safetimer-lease are of different releases; install both from one"
        );
        Ok(brief)
    }

    pub fn request(&mut self) -> Result<Request> {
        Ok(self.read::<Versioned>()?.request)
    }

    /// Whether a request has been read ahead, so that the descriptor will not show it.
    pub fn has_buffered(&self) -> bool {
        !self.0.buffer().is_empty()
    }

    fn read<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut text = String::new();
        self.0.read_line(&mut text)?;
        serde_json::from_str(&text).context("cannot understand `safetimer run`")
    }

    /// If the supervisor has gone, the next read shows it.
    pub fn tell(&self, reply: &Reply) {
        self.0.get_ref().write_all(&line(reply)).ok();
    }

    pub fn tell_with(&self, reply: &Reply, fd: BorrowedFd<'_>) {
        sockets::send_with_fds(self.0.get_ref(), &line(reply), &[fd]).ok();
    }
}

impl AsFd for Session {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.get_ref().as_fd()
    }
}
