//! `--watchdog`: systemd's notification socket, as far as `WATCHDOG=1` needs it.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use safetimer_kernel::process::Account;
use safetimer_protocol::Instant;
use tempfile::TempDir;

/// Notifications read at a time, so that a flood cannot starve the rest of the supervisor.
const MAX_BURST: usize = 64;

pub struct Watchdog {
    period: Duration,
    deadline: Instant,
    fed: bool,
    socket: UnixDatagram,
    path: PathBuf,
    _dir: TempDir,
}

impl Watchdog {
    /// Only the command's user can reach the socket.
    pub fn new(period: Duration, account: Option<&Account>) -> Result<Self> {
        let open = || {
            let private = PermissionsExt::from_mode(0o700);
            let mut builder = tempfile::Builder::new();
            let dir = builder
                .prefix("safetimer-")
                .permissions(private)
                .tempdir()?;
            let path = dir.path().join("notify");
            let socket = UnixDatagram::bind(&path)?;
            socket.set_nonblocking(true)?;
            for owned in [&path, dir.path()] {
                chown(owned, account.map(|account| account.uid.as_raw()), None)?;
            }
            std::io::Result::Ok(Self {
                period,
                deadline: Instant::NEVER,
                fed: false,
                socket,
                path,
                _dir: dir,
            })
        };
        open().context("cannot make the watchdog's socket in the temporary directory")
    }

    /// Returns the variables through which the command finds the socket and the period.
    pub fn start(&mut self, now: Instant, grace: Duration) -> [(&'static str, String); 2] {
        self.deadline = now + self.period.max(grace);
        [
            ("NOTIFY_SOCKET", self.path.display().to_string()),
            ("WATCHDOG_USEC", self.period.as_micros().to_string()),
        ]
    }

    pub fn has_passed(&self) -> bool {
        self.fed
    }

    /// For a member that is paused, and so is only unfit once its deadline has passed. Returns when
    /// that would be, or zero if it has asked to be ended.
    pub fn overlook(&mut self, now: Instant) -> Instant {
        if self.deadline != Instant::ZERO && self.deadline <= now {
            (self.deadline, self.fed) = (Instant::NEVER, false);
        }
        self.deadline
    }

    /// After a pause, it has a whole period again.
    pub fn restart(&mut self, now: Instant) {
        if self.deadline != Instant::ZERO {
            self.deadline = now + self.period;
        }
    }

    /// Returns the time by which the next `WATCHDOG=1` must have come.
    pub fn poll(&mut self, now: Instant) -> Instant {
        let mut buffer = [0; 4096];
        for _ in 0..MAX_BURST {
            let Ok(len) = self.socket.recv(&mut buffer) else {
                break;
            };
            for line in buffer[..len].split(|byte| *byte == b'\n') {
                match line.trim_ascii() {
                    b"WATCHDOG=1" if self.deadline != Instant::ZERO => {
                        (self.deadline, self.fed) = (now + self.period, true);
                    }
                    b"WATCHDOG=trigger" => self.deadline = Instant::ZERO,
                    _ => {}
                }
            }
        }
        self.deadline
    }
}

impl AsFd for Watchdog {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
