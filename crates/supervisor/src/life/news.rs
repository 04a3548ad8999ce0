//! What the agent and the gate have said about one incarnation.

use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use safetimer_client::Reply;
use safetimer_kernel::{clock, gate};
use safetimer_protocol::{Cause, Instant};

use crate::link::Link;
use crate::notices::Notices;
use crate::say;

#[derive(Default)]
pub struct News {
    pub opened: Option<Instant>,
    /// Whether the command uses a library, and so can learn of its end.
    pub attached: bool,
    pub granted: bool,
    pub epoch: Option<u64>,
    /// Why the member should hand its role over.
    pub asked_to_yield: Option<String>,
    /// Why the agent wants it to stop.
    pub asked_to_stop: Option<String>,
    /// The cause and the reason, as the agent gave them.
    pub ended: Option<(Cause, String)>,
    /// The word for that cause, which may be one that only an outside lease has.
    pub cause_key: Option<String>,
    pub closed: bool,
}

impl News {
    pub fn read(&mut self, link: &mut Link, notices: &mut Notices) {
        while !self.closed {
            match link.receive() {
                Ok(None) => break,
                Ok(Some(reply)) => self.take(reply, notices),
                Err(_) => self.closed = true,
            }
        }
    }

    fn take(&mut self, reply: Reply, notices: &mut Notices) {
        match reply {
            Reply::Opened => {
                self.opened = Some(clock::now());
                notices.forget();
            }
            Reply::Attached { .. } => self.attached = true,
            Reply::Granted { epoch, .. } => (self.granted, self.epoch) = (true, epoch),
            Reply::Yield { reason } => self.asked_to_yield = Some(reason),
            Reply::Stop { reason } => self.asked_to_stop = Some(reason),
            Reply::Note { message } if self.opened.is_some() => say!("{message}"),
            Reply::Note { message } => notices.say_once(message),
            Reply::Ended { cause, reason } => {
                self.ended = Some((Cause::from_key(&cause), reason));
                self.cause_key = Some(cause);
            }
            _ => {}
        }
    }
}

/// The gate is read directly, so that a frozen agent does not keep the command running.
pub struct GateView {
    record: OwnedFd,
    pub timeout: Duration,
    /// If the gate has not opened by then, it never will.
    birth_deadline: Instant,
}

impl GateView {
    /// Under an outside lease, the gate stays closed for as long as the member stands by.
    pub fn new(record: OwnedFd, timeout: Duration, outside_lease: bool) -> Self {
        let patience = if outside_lease {
            Duration::MAX
        } else {
            timeout
        };
        Self {
            record,
            timeout,
            birth_deadline: clock::now() + patience,
        }
    }

    /// When the lease ends, unless it is extended. `NEVER` if the record cannot be read.
    pub fn end(&self) -> Instant {
        match gate::peek(self.record.as_fd()) {
            Some(Instant::ZERO) => self.birth_deadline,
            end => end.unwrap_or(Instant::NEVER),
        }
    }
}
