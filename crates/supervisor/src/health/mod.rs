//! The command's own signs of health. Each becomes a deadline that the gate obeys, so a supervisor
//! that freezes cannot vouch for a sick command.

mod check;
mod output;
mod round;
mod runner;
mod watchdog;

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use anyhow::Result;
use nix::unistd::Pid;
use safetimer_client::FailedCheck;
use safetimer_kernel::process::Account;
use safetimer_protocol::{Cause, Instant, Rest};

use crate::deadline::Deadline;
use crate::job::Job;
use crate::vacancy::Restraint;
use crate::variables::{self, Variables};
use check::{Checker, Proof};
pub use runner::{NAME as CHECK_RUNNER, run_check};
use watchdog::Watchdog;

/// A check cannot pass until the command listens, so it has a grace unless one is given.
const CHECK_GRACE: Duration = Duration::from_secs(2);

/// What earlier incarnations' failures mean for this one.
#[derive(Clone, Default)]
pub struct Past {
    /// The check has ended one, and the service has not been well since.
    pub fell: bool,
    pub restraint: Option<Restraint>,
}

/// What a check is told of its member's role.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Standby,
    /// The `--on-promote` hook is running.
    Promoting,
    Holder,
}

/// It reads no clock: all of its time is the `now` that it is given.
pub struct Health<'a> {
    job: &'a Job,
    checker: Option<Checker<'a>>,
    watchdog: Option<Watchdog>,
    /// While there is one, a service that is healthy is not yet called so.
    restraint: Option<Restraint>,
    judging: bool,
    /// systemd has yet to say that the unit has started.
    starting: bool,
    standing: Option<Standing>,
    /// During a pause: when the watchdog is next due.
    paused: Option<Instant>,
}

impl<'a> Health<'a> {
    pub fn new(job: &'a Job, account: Option<&'a Account>, past: Past) -> Result<Self> {
        let proof = match job.terms.unready {
            false => Proof::AnyPass,
            true if past.fell => Proof::Rise,
            true => Proof::CleanStart,
        };
        let watchdog = job.watchdog.map(|period| Watchdog::new(period, account));
        Ok(Self {
            job,
            checker: job
                .check
                .as_ref()
                .map(|check| Checker::new(check, account, proof)),
            watchdog: watchdog.transpose()?,
            restraint: past.restraint.filter(|_| job.terms.unready),
            judging: false,
            starting: job.unit.is_some(),
            standing: None,
            paused: None,
        })
    }

    /// The command is about to start. Returns the variables that it needs.
    pub fn start(&mut self, now: Instant) -> Variables {
        self.judging = true;
        // A member that is not ready keeps the role from nobody, so it may take its time.
        let unlimited = self.job.is_warm().then_some(Duration::MAX);
        let grace = self.job.grace.or(unlimited);
        if let Some(checker) = &mut self.checker {
            let usual = (self.job.unit.iter()).fold(CHECK_GRACE, |it, unit| {
                it.saturating_add(unit.start_timeout)
            });
            checker.start(now, grace.unwrap_or(usual), !self.job.has_command());
        }
        (self.watchdog.iter_mut())
            .flat_map(|watchdog| watchdog.start(now, grace.unwrap_or_default()))
            .collect()
    }

    /// The usual grace counts from the end of a unit's start. It can be down again only in a pause.
    pub fn note_unit(&mut self, is_up: bool, now: Instant) {
        let is_usual = self.job.grace.is_none() && !self.job.is_warm();
        let was_up = !std::mem::replace(&mut self.starting, !is_up);
        match (&mut self.checker, was_up, is_up) {
            (Some(checker), false, true) if is_usual => checker.shorten_grace(now, CHECK_GRACE),
            (Some(checker), true, false) => checker.forget_passes(now),
            _ => {}
        }
    }

    pub fn set_standing(&mut self, standing: Standing) {
        if self.standing.replace(standing) != Some(standing) {
            self.checker.iter_mut().for_each(Checker::excuse_running);
        }
    }

    /// Returns whether that is a change.
    pub fn set_paused(&mut self, paused: bool, now: Instant) -> bool {
        if self.paused.is_some() == paused {
            return false;
        }
        self.paused = paused.then_some(now);
        self.checker
            .iter_mut()
            .for_each(|it| it.set_paused(now, paused));
        if let Some(watchdog) = self.watchdog.as_mut().filter(|_| self.judging && !paused) {
            watchdog.restart(now);
        }
        true
    }

    /// For one that has not [passed](Self::has_passed).
    pub fn why_unready(&self) -> Rest {
        if self.checker.as_ref().is_some_and(Checker::has_just_failed) {
            Rest::CheckFailing
        } else if self.restraint.is_some() {
            Rest::BackingOff
        } else {
            Rest::Starting
        }
    }

    pub fn failed_check(&self, now: Instant) -> Option<FailedCheck> {
        self.checker.as_ref()?.account(now)
    }

    /// How many checks in a row have failed.
    pub fn failures(&self) -> u32 {
        self.checker.as_ref().map_or(0, Checker::failures)
    }

    /// The watchdog's socket stays, because a command may treat its loss as an error.
    pub fn stop(&mut self) {
        (self.judging, self.checker) = (false, None);
    }

    /// Kills a check that is under way without counting it, and schedules the next.
    pub fn forget_running_check(&mut self, now: Instant) {
        if let Some(checker) = &mut self.checker {
            checker.forget_running(now);
        }
    }

    /// How the check is failing, if it is.
    pub fn check_failure(&self) -> Option<String> {
        self.checker.as_ref()?.failure()
    }

    /// Whether the service has proved healthy, and no back-off holds it back. It then stays so, but for
    /// a failure during a pause.
    pub fn has_passed(&self) -> bool {
        self.restraint.is_none() && self.signs_are_good()
    }

    fn signs_are_good(&self) -> bool {
        self.judging
            && !self.starting
            && self.checker.as_ref().is_none_or(Checker::has_passed)
            && self.watchdog.as_ref().is_none_or(Watchdog::has_passed)
    }

    /// Does what is due. A check that starts now is given `variables`.
    pub fn poll(&mut self, now: Instant, variables: &Variables) -> Deadline {
        let fed = (self.watchdog.as_mut()).map(|it| Deadline::new(it.poll(now), Cause::Watchdog));
        if let Some(due) = &mut self.paused {
            *due = (self.watchdog.as_mut()).map_or(Instant::NEVER, |it| it.overlook(now));
        }
        if !self.judging {
            return Deadline::NONE;
        }
        let state = self.standing.map(|it| match it {
            Standing::Standby => "standby",
            Standing::Promoting => "promoting",
            Standing::Holder => "holder",
        });
        let mut variables = variables.clone();
        variables.extend(state.map(|it| (variables::STATE, it.into())));
        let checked = (self.checker.as_mut())
            .map(|it| Deadline::new(it.poll(now, &variables), Cause::CheckFailed));
        if self.signs_are_good() && self.failures() == 0 {
            self.restraint.take_if(|it| it.is_lifted());
        }
        if let Some(due) = self.paused {
            return fed
                .filter(|_| due == Instant::ZERO)
                .unwrap_or(Deadline::NONE);
        }
        (checked.into_iter().chain(fed)).fold(Deadline::NONE, Deadline::earlier)
    }

    /// When to poll again, unless a child exits or [`fd`](Self::fd) becomes readable.
    pub fn wake(&self) -> Instant {
        let check = self.checker.as_ref().map_or(Instant::NEVER, Checker::wake);
        check.min(self.paused.unwrap_or(Instant::NEVER))
    }

    /// That of the check that is running.
    pub fn pid(&self) -> Option<Pid> {
        self.checker.as_ref()?.pid()
    }

    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.watchdog.as_ref().map(AsFd::as_fd)
    }
}
