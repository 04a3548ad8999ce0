//! `--check`: a shell command that is run again and again, outside the gate.

use std::process::Stdio;
use std::time::Duration;

use nix::unistd::Pid;
use safetimer_kernel::process::Account;
use safetimer_protocol::{Instant, Millis};

use crate::job::Check;
use crate::notices::say;
use crate::script::{self, Script};
use crate::variables::Variables;

/// Lets the supervisor report a check that ends just in time.
const MARGIN: Duration = Duration::from_millis(100);

pub struct Checker<'a> {
    check: &'a Check,
    account: Option<&'a Account>,
    running: Option<Script>,
    /// When the running check times out, or else when the next one starts.
    wake: Instant,
    /// Failures are overlooked until then, or until the first success.
    grace_until: Instant,
    deadline: Instant,
    passed: bool,
    complained: bool,
}

impl<'a> Checker<'a> {
    pub fn new(check: &'a Check, account: Option<&'a Account>) -> Self {
        Self {
            check,
            account,
            running: None,
            wake: Instant::NEVER,
            grace_until: Instant::ZERO,
            deadline: Instant::NEVER,
            passed: false,
            complained: false,
        }
    }

    /// A service that was already running can be checked `at_once`.
    pub fn start(&mut self, now: Instant, grace: Duration, at_once: bool) {
        self.grace_until = now + grace;
        self.deadline = self.grace_until + self.round();
        self.wake = if at_once {
            now
        } else {
            now + self.check.interval.min(grace)
        };
    }

    pub fn wake(&self) -> Instant {
        self.wake
    }

    pub fn pid(&self) -> Option<Pid> {
        self.running.as_ref()?.pid()
    }

    pub fn has_passed(&self) -> bool {
        self.passed
    }

    /// Returns the time by which the next check must have passed: zero if one has failed.
    pub fn poll(&mut self, now: Instant, variables: &Variables) -> Instant {
        let failure = match self.running.as_mut().map(Script::status) {
            Some(Some(status)) => (!status.success()).then(|| status.to_string()),
            _ if now < self.wake => return self.deadline,
            Some(None) => Some(format!("no answer in {}", Millis(self.check.timeout))),
            None => match self.spawn(variables) {
                Ok(script) => {
                    (self.running, self.wake) = (Some(script), now + self.check.timeout);
                    return self.deadline;
                }
                Err(error) => Some(format!("cannot start it: {error}")),
            },
        };
        (self.running, self.wake) = (None, now + self.check.interval);
        let command = &self.check.command;
        match failure {
            None => (self.passed, self.deadline) = (true, now + self.round()),
            Some(why) if self.passed || now >= self.grace_until => {
                say!("the check {command:?} failed: {why}");
                (self.wake, self.deadline) = (Instant::NEVER, Instant::ZERO);
            }
            // With no end to the grace, nothing else would ever show a mistyped check.
            Some(why) if self.grace_until == Instant::NEVER && !self.complained => {
                self.complained = true;
                say!("the check {command:?} does not pass yet: {why}");
            }
            Some(_) => {}
        }
        self.deadline
    }

    fn round(&self) -> Duration {
        self.check.interval + self.check.timeout + MARGIN
    }

    fn spawn(&self, variables: &Variables) -> std::io::Result<Script> {
        let mut command = script::shell(&self.check.command);
        // A full log must not make a check hang, and so fence a healthy member.
        command.stdout(Stdio::null()).stderr(Stdio::null());
        Script::spawn(&mut command, self.account, variables)
    }
}
