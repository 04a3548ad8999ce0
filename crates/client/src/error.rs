use std::io;
use std::path::PathBuf;

use crate::messages::Refusal;

/// A call that failed. No failure says that another member is dead.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(
        "no agent is listening on {} ({cause}); start `safetimer agent`, or point \
         SAFETIMER_RUN_DIR at its run directory", path.display()
    )]
    NoAgent { path: PathBuf, cause: io::Error },
    #[error("the agent does not answer; it may be stopped or overloaded")]
    Slow,
    #[error("the role {0} was not granted in time")]
    NotGranted(String),
    #[error("the agent closed the connection")]
    Closed,
    /// This process was not started by `safetimer run`. The text says how to start it.
    #[error("{0}")]
    NotGated(String),
    #[error("{}", .0.message)]
    Refused(Refusal),
    /// This process's own incarnation has ended, and its gate is shut.
    #[error("this member has ended ({cause}): {reason}")]
    Ended { cause: String, reason: String },
    #[error("cannot understand the agent: {0}")]
    Garbled(String),
    #[error("cannot talk to the agent: {0}")]
    Io(io::Error),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, TimedOut, WouldBlock};
        match error.kind() {
            WouldBlock | TimedOut => Self::Slow,
            BrokenPipe | ConnectionReset => Self::Closed,
            _ => Self::Io(error),
        }
    }
}
