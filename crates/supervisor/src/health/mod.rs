//! The command's own signs of health. Each becomes a deadline that the gate obeys, so a supervisor
//! that freezes cannot vouch for a sick command.

mod check;
mod watchdog;

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use anyhow::Result;
use nix::unistd::Pid;
use safetimer_kernel::process::Account;
use safetimer_protocol::{Cause, Instant};

use crate::deadline::Deadline;
use crate::job::Job;
use crate::variables::Variables;
use check::Checker;
use watchdog::Watchdog;

/// A check cannot pass until the command listens, so it has a grace unless one is given.
const CHECK_GRACE: Duration = Duration::from_secs(2);

pub struct Health<'a> {
    job: &'a Job,
    checker: Option<Checker<'a>>,
    watchdog: Option<Watchdog>,
    judging: bool,
}

impl<'a> Health<'a> {
    pub fn new(job: &'a Job, account: Option<&'a Account>) -> Result<Self> {
        let watchdog = job.watchdog.map(|period| Watchdog::new(period, account));
        Ok(Self {
            job,
            checker: job.check.as_ref().map(|check| Checker::new(check, account)),
            watchdog: watchdog.transpose()?,
            judging: false,
        })
    }

    /// The command is about to start. Returns the variables that it needs.
    pub fn start(&mut self, now: Instant) -> Variables {
        self.judging = true;
        // A member that is not ready keeps the role from nobody, so it may take its time.
        let unlimited = self.job.is_warm().then_some(Duration::MAX);
        let grace = self.job.grace.or(unlimited);
        if let Some(checker) = &mut self.checker {
            checker.start(now, grace.unwrap_or(CHECK_GRACE), !self.job.has_command());
        }
        (self.watchdog.iter_mut())
            .flat_map(|watchdog| watchdog.start(now, grace.unwrap_or_default()))
            .collect()
    }

    /// The watchdog's socket stays, because a command may treat its loss as an error.
    pub fn stop(&mut self) {
        (self.judging, self.checker) = (false, None);
    }

    pub fn forget_running_check(&mut self, _: Instant) {}

    /// Whether each sign has been good at least once.
    pub fn has_passed(&self) -> bool {
        self.judging
            && self.checker.as_ref().is_none_or(Checker::has_passed)
            && self.watchdog.as_ref().is_none_or(Watchdog::has_passed)
    }

    /// Does what is due. A check that starts now is given `variables`.
    pub fn poll(&mut self, now: Instant, variables: &Variables) -> Deadline {
        let fed = (self.watchdog.as_mut()).map(|it| Deadline::new(it.poll(now), Cause::Watchdog));
        if !self.judging {
            return Deadline::NONE;
        }
        let checked = (self.checker.as_mut())
            .map(|it| Deadline::new(it.poll(now, variables), Cause::CheckFailed));
        (checked.into_iter().chain(fed)).fold(Deadline::NONE, Deadline::earlier)
    }

    /// When to poll again, unless a child exits or [`fd`](Self::fd) becomes readable.
    pub fn wake(&self) -> Instant {
        self.checker.as_ref().map_or(Instant::NEVER, Checker::wake)
    }

    /// That of the check that is running.
    pub fn pid(&self) -> Option<Pid> {
        self.checker.as_ref()?.pid()
    }

    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.watchdog.as_ref().map(AsFd::as_fd)
    }
}
