//! The commit point of an upgrade: a count of one that the kernel gives to only one reader.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::sys::eventfd::{EfdFlags, EventFd};

pub struct CommitToken(File);

impl CommitToken {
    pub fn new() -> io::Result<Self> {
        let counter = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        Ok(OwnedFd::from(counter).into())
    }

    /// Call it once, after letting go of every gate.
    pub fn offer(&self) -> io::Result<()> {
        (&self.0).write_all(&1u64.to_ne_bytes())
    }

    /// Whoever gets true is in charge. The agent that offered it may take it back.
    pub fn take(&self) -> bool {
        match (&self.0).read_exact(&mut [0; 8]) {
            Ok(()) => true,
            Err(error) if error.kind() == ErrorKind::WouldBlock => false,
            Err(error) => panic!("cannot tell which agent is in charge: {error}"),
        }
    }
}

impl From<OwnedFd> for CommitToken {
    fn from(fd: OwnedFd) -> Self {
        Self(fd.into())
    }
}

impl AsFd for CommitToken {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
