//! The clock that gates and stamps use, and waiting on it.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use anyhow::{Result, ensure};
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::timerfd::{self, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use nix::time::{ClockId, clock_gettime};
use safetimer_protocol::Instant;

pub fn now() -> Instant {
    let time = clock_gettime(ClockId::CLOCK_BOOTTIME).expect("Linux has CLOCK_BOOTTIME");
    Instant::ZERO + Duration::from(time)
}

/// How long the calling thread has been on a CPU.
pub fn thread_time() -> Duration {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map_or(Duration::ZERO, Duration::from)
}

/// eBPF reads the machine's own clock, so a lease computed on a shifted one would be wrong.
pub fn check_unshifted() -> Result<()> {
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    let boottime = offsets.lines().find(|line| line.starts_with("boottime"));
    let mut numbers = boottime.unwrap_or_default().split_whitespace().skip(1);
    ensure!(
        numbers.all(|number| number == "0"),
        "this process is in a time namespace that shifts CLOCK_BOOTTIME, which the gate does not \
         see; run it in the machine's own time namespace"
    );
    Ok(())
}

/// Readable from a point in time on. The timeout of [`wait`] is relative, and so runs late by the
/// length of any SIGSTOP, freeze or suspend.
pub struct Alarm(TimerFd);

impl Alarm {
    pub fn new() -> nix::Result<Self> {
        TimerFd::new(timerfd::ClockId::CLOCK_BOOTTIME, TimerFlags::TFD_CLOEXEC).map(Self)
    }

    /// This also clears it.
    pub fn set(&self, at: Instant) {
        // Zero would turn it off.
        let at = Expiration::OneShot(Duration::from_nanos(at.as_nanos().max(1)).into());
        (self.0.set(at, TimerSetTimeFlags::TFD_TIMER_ABSTIME)).expect("the time is valid");
    }
}

impl AsFd for Alarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Sleeps until `deadline` or until one of `fds` is readable, and says which are. It may return
/// early, and does not allocate.
pub fn wait<const N: usize>(fds: [BorrowedFd<'_>; N], deadline: Instant) -> [bool; N] {
    let mut polled = fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN));
    let timeout = deadline.since(now()).min(Duration::from_secs(60));
    let _interrupted = ppoll(&mut polled, Some(timeout.into()), None);
    polled.map(|fd| fd.any().unwrap_or(true))
}
