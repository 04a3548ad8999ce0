//! A member's connection to the agent. After the join, nothing here blocks.

use std::io::ErrorKind;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use safetimer_client::{Error, Refusal, Reply, Request};
use safetimer_kernel::cgroup::Freezer;
use safetimer_kernel::sockets;

use crate::lease::{Keeper, Keepers, PROGRAM};

pub struct Joined {
    pub member: String,
    pub incarnation: String,
    pub timeout: Duration,
    pub gate: OwnedFd,
    /// If the member can resume after a lapse.
    pub freezer: Option<Freezer>,
}

pub struct Link {
    stream: UnixStream,
    unread: Vec<u8>,
    passed: Vec<OwnedFd>,
    /// Dropped after the stream, whose end tells it to go.
    keeper: Option<Keeper>,
}

impl Link {
    /// Returns once the agent has admitted the member. `note` is given what it says before that.
    pub fn join(
        run_dir: &Path,
        keepers: Option<&Keepers>,
        request: Request,
        note: impl FnMut(String),
    ) -> Result<(Self, Joined), Error> {
        let Some(keepers) = keepers else {
            return Self::await_admission(safetimer_client::open(run_dir, request)?, None, note);
        };
        let refusal = |message| {
            Error::Refused(Refusal {
                message,
                ..Refusal::default()
            })
        };
        let (stream, keeper) =
            (keepers.start()).map_err(|it| refusal(format!("cannot start {PROGRAM}: {it}")))?;
        let _a_refusal_may_be_waiting = safetimer_client::send(&stream, request);
        Self::await_admission(stream, Some(keeper), note).map_err(|error| match error {
            Error::Refused(_) => error,
            Error::Slow => refusal(format!("{PROGRAM} does not answer")),
            _ => refusal(format!("{PROGRAM} ended without an answer")),
        })
    }

    fn await_admission(
        stream: UnixStream,
        keeper: Option<Keeper>,
        mut note: impl FnMut(String),
    ) -> Result<(Self, Joined), Error> {
        let mut link = Self {
            stream,
            unread: Vec::new(),
            passed: Vec::new(),
            keeper,
        };
        loop {
            match link.receive()?.ok_or(Error::Slow)? {
                Reply::Joined {
                    member,
                    incarnation,
                    timeout_ms,
                } => {
                    let no_gate = || Error::Garbled("it did not pass the gate's record".into());
                    let mut passed = std::mem::take(&mut link.passed).into_iter();
                    let joined = Joined {
                        member,
                        incarnation,
                        timeout: Duration::from_millis(timeout_ms as u64),
                        gate: passed.next().ok_or_else(no_gate)?,
                        freezer: passed.next().map(|it| Freezer::new(it.into())),
                    };
                    link.stream.set_nonblocking(true)?;
                    return Ok((link, joined));
                }
                Reply::Note { message } => note(message),
                _ => {}
            }
        }
    }

    pub fn keeper(&self) -> Option<&Keeper> {
        self.keeper.as_ref()
    }

    /// A request that a stalled agent has no room for is dropped; the gate then closes by itself.
    pub fn send(&self, request: Request) {
        let _ = safetimer_client::send(&self.stream, request);
    }

    /// The next reply, if a whole one has come.
    pub fn receive(&mut self) -> Result<Option<Reply>, Error> {
        loop {
            if let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                let line: Vec<u8> = self.unread.drain(..=end).collect();
                return safetimer_client::parse(&line).map(Some);
            }
            let mut buffer = [0; 1024];
            match sockets::receive_with_fds(&self.stream, &mut buffer) {
                Ok((0, _)) => return Err(Error::Closed),
                Ok((len, fds)) => {
                    self.unread.extend_from_slice(&buffer[..len]);
                    self.passed.extend(fds);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}
