//! One incarnation after another: whether there is a next, and when.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use safetimer_client::Error;
use safetimer_kernel::clock;
use safetimer_kernel::process::Account;
use safetimer_protocol::{Cause, Instant, Millis, Name};

use crate::backoff::{Backoff, FIRST_RETRY, Failure, Penalty};
use crate::exit_code::{FAILED, FENCED};
use crate::health::{Health, Past};
use crate::hooks;
use crate::job::Job;
use crate::launch::Launcher;
use crate::lease::Keepers;
use crate::life::{Ending, Life, Outcome, Rehearsal};
use crate::notices::{Notices, say};
use crate::signals::Signals;
use crate::unit::{Protection, Unit};
use crate::vacancy::Restraint;

/// Exit with a code, or go on after a pause.
type Next = ControlFlow<u8, Duration>;

pub struct Supervisor<'a> {
    job: &'a Job,
    account: Option<&'a Account>,
    signals: &'a Signals,
    keepers: Option<Keepers>,
    protection: Option<Protection>,
    /// Once the agent has chosen one, it stays.
    name: Option<Name>,
    backoff: Backoff,
    past: Past,
    notices: Notices,
    has_joined: bool,
    /// It has joined, or been told to wait for something that may take any time.
    is_standby: bool,
    refused_at: Option<Instant>,
}

impl<'a> Supervisor<'a> {
    pub fn new(
        job: &'a Job,
        account: Option<&'a Account>,
        signals: &'a Signals,
        keepers: Option<Keepers>,
        protection: Option<Protection>,
    ) -> Self {
        Self {
            job,
            account,
            signals,
            keepers,
            protection,
            name: job.name,
            backoff: Backoff::new(job.max_backoff),
            past: Past::default(),
            notices: Notices::default(),
            has_joined: false,
            is_standby: false,
            refused_at: None,
        }
    }

    pub fn run(mut self) -> Result<u8> {
        let code = self.repeat();
        if let Some(Err(error)) = self.protection.map(|it| it.finish(self.has_joined)) {
            say!("{error:#}; {} stays protected", self.job.title());
        }
        code
    }

    fn repeat(&mut self) -> Result<u8> {
        loop {
            match self.attempt()? {
                Break(code) => return Ok(code),
                Continue(pause) if self.pause(pause) => {
                    return Ok(if self.is_standby { 0 } else { FAILED });
                }
                Continue(_) => {}
            }
        }
    }

    /// Returns whether the supervisor has been asked to stop.
    fn pause(&mut self, span: Duration) -> bool {
        if self.signals.sleep(span) {
            return true;
        }
        // One that joins unready can prove its health while it is restrained. Any other would be
        // in line at once.
        let restraint = (self.past.restraint).take_if(|_| !self.job.terms.unready);
        restraint.is_some_and(|it| self.signals.sleep_unless(Duration::MAX, || it.is_lifted()))
    }

    /// Makes sure that a unit is protected, and has stopped. Returns the agent's refusal, if any.
    fn prepare_unit(&mut self) -> Result<Option<Error>> {
        let Some(protection) = &self.protection else {
            return Ok(None);
        };
        Unit::find(self.job.title())?;
        let clear = || protection.clear(self.signals, self.job.stop_timeout);
        clear()?;
        if protection.is_in_place()? {
            return protection
                .put_in_place(self.signals, self.job.stop_timeout)
                .map(|()| None);
        }
        match Rehearsal::begin(self.job, &mut self.notices)? {
            Ok(_rehearsal) => {
                self.has_joined = true;
                protection.put_in_place(self.signals, self.job.stop_timeout)?;
            }
            Err(refusal) => return Ok(Some(refusal)),
        }
        clear().map(|()| None)
    }

    fn attempt(&mut self) -> Result<Next> {
        match self.prepare_unit() {
            Ok(None) => {}
            Ok(Some(refusal)) => return self.not_admitted(refusal).map(Continue),
            Err(error) if !self.is_standby => return Err(error),
            Err(error) => {
                self.notices.say_once(format!("{error:#}; trying again"));
                return Ok(Continue(self.backoff.retry()));
            }
        }
        if self.protection.is_some() && self.signals.asked_to_stop() {
            return Ok(Break(0));
        }
        let health = Health::new(self.job, self.account, self.past.clone())
            .context("cannot supervise the command")?;
        let launcher = Launcher::spawn(self.job, self.account)?;
        let keepers = self.keepers.as_ref();
        let ending = match Life::begin(
            (self.job, self.name),
            keepers,
            launcher,
            health,
            &mut self.notices,
        ) {
            Ok(life) => life.live(self.signals),
            Err(error) => return self.not_admitted(error).map(Continue),
        };
        (self.has_joined, self.is_standby) = (true, true);
        self.name = self.name.or(ending.name.filter(|_| self.keepers.is_none()));
        if let Some(keepers) = &mut self.keepers {
            keepers.set_deferring(ending.held);
        }
        // The hook may count on the unit's having stopped.
        if let Some(protection) = &self.protection {
            let _tried_again = protection.clear(self.signals, self.job.stop_timeout);
        }
        if let (Some(hook), Some(variables)) = (&self.job.on_demote, &ending.demotion) {
            let timeout = self.job.hook_timeout;
            hooks::demote(hook, timeout, self.account, variables, self.signals);
        }
        self.after(ending)
    }

    fn after(&mut self, ending: Ending) -> Result<Next> {
        (self.backoff).credit(ending.open_for.unwrap_or_default(), ending.well_for);
        let was_well = !ending.well_for.is_zero();
        self.past.fell &= !was_well;
        let once = !self.job.persists() || self.signals.asked_to_stop();
        let again = match self.job.role {
            Some(_) => "standing by again",
            None => "starting again",
        };
        let (trouble, cause) = match ending.outcome {
            Outcome::Done(code) => return Ok(Break(code)),
            Outcome::SwitchedOver if once => return Ok(Break(0)),
            Outcome::SwitchedOver => {
                say!("handed the role over; {again}");
                return Ok(Continue(Duration::ZERO));
            }
            Outcome::Exited(code) if !self.job.persists() => return Ok(Break(code)),
            Outcome::Exited(0) if self.job.unit.is_some() => {
                (format!("{} has stopped", self.job.title()), Cause::Exited)
            }
            Outcome::Exited(code) => (
                format!("{} exited with code {code}", self.job.title()),
                Cause::Exited,
            ),
            Outcome::Fenced(Cause::NoMajority, reason) if ending.open_for.is_none() => {
                if !self.job.persists() {
                    bail!("the gate never opened: {reason}");
                }
                (self.notices).say_once(format!("waiting for the gate to open: {reason}"));
                return Ok(Continue(self.backoff.retry()));
            }
            Outcome::Fenced(_, reason) if !self.job.persists() => {
                say!("fenced: {reason}");
                return Ok(Break(FENCED));
            }
            Outcome::Fenced(cause, reason) => (format!("fenced: {reason}"), cause),
        };
        if once {
            say!("{trouble}");
            return Ok(Break(0));
        }
        if !blames_service(cause) {
            (self.notices).say_once(format!("{trouble}; {again}"));
            return Ok(Continue(self.backoff.retry()));
        }
        self.past.fell |= cause == Cause::CheckFailed;
        let penalty = self.backoff.penalty(match cause {
            Cause::CheckFailed if !self.job.has_command() => Failure::Outside,
            Cause::CheckFailed if was_well => Failure::Relapse,
            Cause::CheckFailed => Failure::NeverWell,
            Cause::HookFailed => Failure::Hook,
            _ => Failure::Crash,
        });
        self.past.restraint = self.restrain(penalty);
        let (pause, unless) = match self.past.restraint {
            Some(_) => (penalty.restrained, ", or sooner if no other host can serve"),
            None => (penalty.idle, ""),
        };
        say!(
            "{trouble}; backing off for {}, then {again}{unless}",
            Millis(pause)
        );
        Ok(Continue(penalty.idle))
    }

    /// Under an outside lease nothing preempts, and the keeper lets the other standbys go first.
    fn restrain(&self, penalty: Penalty) -> Option<Restraint> {
        let role = self.job.role.filter(|_| self.job.lease.is_none())?;
        let span = Some(penalty.restrained).filter(|it| *it > penalty.idle)?;
        Restraint::begin(self.job.run_dir.clone(), role, span)
    }

    /// A standby outlives its agent. At the start, though, an error is most likely a mistake.
    fn not_admitted(&mut self, error: Error) -> Result<Duration> {
        match &error {
            Error::Refused(refusal) if self.job.persists() && refusal.lasting => {
                (self.is_standby, self.refused_at) = (true, None);
            }
            Error::Refused(refusal) if !self.has_joined => {
                let (now, patience) = (clock::now(), refusal.retry_ms.unwrap_or(0));
                if now >= *self.refused_at.get_or_insert(now) + Duration::from_millis(patience) {
                    return Err(error.into());
                }
                return Ok(FIRST_RETRY);
            }
            _ if self.is_standby => {}
            _ => return Err(error.into()),
        }
        self.notices.say_once(format!("{error}; trying again"));
        Ok(self.backoff.retry())
    }
}

fn blames_service(cause: Cause) -> bool {
    use Cause::{CheckFailed, Deadline, Escaped, Exited, Frozen, HookFailed, Released, Watchdog};
    matches!(
        cause,
        Exited | Frozen | Escaped | CheckFailed | Watchdog | HookFailed | Deadline | Released
    )
}
