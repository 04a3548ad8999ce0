//! Why a packet is rejected and why a verdict is withheld, in an operator's words.

use std::fmt;

use crate::{Cause, Instant};

/// Why a packet was not counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Rejection {
    #[error("it is truncated or malformed; check the path's MTU, and what else uses this port")]
    Malformed,
    #[error(
        "its sender runs a release with another version of the packets; the two hosts ignore each \
         other until both run the same release"
    )]
    Version,
    #[error(
        "it fails authentication: the sender has the wrong key, or the packet is forged; \
         copy the same key file to every host"
    )]
    Unauthentic,
    #[error(
        "the sender's configuration differs from this host's; make rule, timeout, drift, \
         network_delay, max_lost, watchers, port and generation the same on every host"
    )]
    Mismatch,
    #[error(
        "its source address is not the one that [hosts] gives its sender; \
         bring the configuration up to date, and look for NAT"
    )]
    Stranger,
    #[error("it came in on an interface other than the one that has this host's address")]
    WrongDevice,
    #[error("the NIC's driver hands it over in fragments that cannot be read ahead of RPS")]
    Unreadable,
}

/// A way in which a heartbeat may have reached the NIC without being stamped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LossCause {
    Start,
    Unwatched,
    BarrierMissed,
    QueuesChanged,
    Carrier,
    Counters,
    CountersUnreadable,
    RingOverrun,
    HookMissed,
    Backlog,
    Rejected(Rejection),
}

/// A possible loss counts as a heartbeat at the time it is noticed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loss {
    pub at: Instant,
    pub cause: LossCause,
}

impl Loss {
    pub(crate) fn later(self, other: Option<Self>) -> Self {
        other.filter(|other| other.at > self.at).unwrap_or(self)
    }
}

impl fmt::Display for LossCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Start => "this watcher has only just started",
            Self::Unwatched => "this watcher has only just begun to watch its receive rings",
            Self::BarrierMissed => "this watcher's barriers went missing a moment ago",
            Self::QueuesChanged => "this watcher's receive queues were reset or changed",
            Self::Carrier => "this watcher's link lost its carrier",
            Self::Counters => "this watcher's NIC counts dropped packets (see `ethtool -S`)",
            Self::CountersUnreadable => "this watcher cannot read its NIC's counters",
            Self::RingOverrun => {
                "a receive ring of this watcher was at least half full, and may have overflowed"
            }
            Self::HookMissed => "this watcher's kernel hook could not examine every packet",
            Self::Backlog => "this watcher's agent fell behind the kernel",
            Self::Rejected(why) => return write!(f, "a packet was rejected because {why}"),
        })
    }
}

/// Why the last round of barriers did not complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum BarrierFault {
    #[error(
        "this watcher has no way to send itself a barrier; check its link, and give it a default \
         gateway or a second port on the same switch"
    )]
    NoWay,
    #[error(
        "this watcher's barriers do not come back; its link is down, its receive rings are \
         stalled, or the gateway does not return them"
    )]
    NoReturn,
    #[error(
        "this watcher's barriers came back through only {reached} of its {queues} receive \
         queues; the other rings are stalled, or the NIC does not hash on UDP ports \
         (see `ethtool -N`)"
    )]
    Uncovered { reached: u32, queues: u32 },
}

/// Why a member is neither heard nor proven dead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Doubt {
    Overdue,
    /// Known from a question, an old packet or an earlier agent, but not heard since.
    #[default]
    Unheard,
    Barrier(BarrierFault),
    Loss(LossCause),
    NotAWatcher,
    /// Under `quorum`, too few watchers answer this host's questions.
    NoMajority,
    /// A member of this host whose lease has lapsed for this cause.
    Muted(Cause),
}

impl Doubt {
    /// A stable word for programs to match on.
    pub fn key(self) -> &'static str {
        match self {
            Self::Overdue => "overdue",
            Self::Unheard => "unheard",
            Self::Barrier(_) => "barrier-missing",
            Self::Loss(LossCause::Rejected(_)) => "rejected-packet",
            Self::Loss(_) => "possible-loss",
            Self::NotAWatcher => "not-a-watcher",
            Self::NoMajority => "no-majority",
            Self::Muted(_) => "muted",
        }
    }
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Overdue => f.write_str("its heartbeat is overdue; proof takes a whole timeout"),
            Self::Unheard => f.write_str(
                "this host has not heard it since it learned of it; proof takes a whole timeout",
            ),
            Self::Barrier(fault) => write!(f, "its silence cannot be proven: {fault}"),
            Self::Loss(cause) => write!(
                f,
                "a heartbeat may have been lost, so the timeout starts again: {cause}"
            ),
            Self::NoMajority => f.write_str(
                "its silence cannot be proven: a majority of watchers does not answer this host; \
                 `safetimer status` shows which do",
            ),
            Self::Muted(cause) => write!(
                f,
                "it is muted, and resumes unless it has been declared dead or replaced: {}",
                cause.text()
            ),
            Self::NotAWatcher => {
                f.write_str("this host is not a watcher and cannot judge; ask on a watcher")
            }
        }
    }
}
