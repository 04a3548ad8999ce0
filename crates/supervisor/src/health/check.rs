//! `--check`: when the next check is due, and what a series of results means.

use std::time::Duration;

use nix::unistd::Pid;
use safetimer_client::FailedCheck;
use safetimer_kernel::process::Account;
use safetimer_protocol::{Instant, Millis};

use super::round::Round;
use crate::job::Check;
use crate::notices::say;
use crate::variables::Variables;

/// Lets the supervisor report a check that ends just in time.
const MARGIN: Duration = Duration::from_millis(100);

const COMPLAINT_GAP: Duration = Duration::from_secs(30);

/// What it takes for a service to count as healthy in the first place.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Proof {
    /// It serves already, so there is nothing that more passes could hold back.
    AnyPass,
    /// A pass of the very first check, or else as for `Rise`.
    CleanStart,
    /// `rise` passes in a row.
    Rise,
}

pub struct Checker<'a> {
    check: &'a Check,
    account: Option<&'a Account>,
    running: Option<Round>,
    /// Whether that was told a state which no longer holds, so that its failure says nothing.
    is_excused: bool,
    /// When the running check times out, or else when the next one starts.
    wake: Instant,
    /// Failures are overlooked until then, or until the service has proved healthy.
    grace_until: Instant,
    deadline: Instant,
    /// `None` once it has been given.
    proof: Option<Proof>,
    /// In a row, like `failures`.
    passes: u32,
    failures: u32,
    /// Why the last of those failed.
    why: String,
    /// When the first of those began.
    failing_since: Instant,
    /// What was last said of a check that has yet to pass.
    complaint: String,
    next_complaint: Instant,
    /// While it is, failures make the service unfit, and end nothing.
    paused: bool,
    /// Whether only the pause has kept the present failures from ending the member.
    is_spared: bool,
}

impl<'a> Checker<'a> {
    pub fn new(check: &'a Check, account: Option<&'a Account>, proof: Proof) -> Self {
        Self {
            check,
            account,
            running: None,
            is_excused: false,
            wake: Instant::NEVER,
            grace_until: Instant::ZERO,
            deadline: Instant::NEVER,
            proof: Some(proof),
            passes: 0,
            failures: 0,
            why: String::new(),
            failing_since: Instant::ZERO,
            complaint: String::new(),
            next_complaint: Instant::ZERO,
            paused: false,
            is_spared: false,
        }
    }

    /// A service that was already running can be checked `at_once`.
    pub fn start(&mut self, now: Instant, grace: Duration, at_once: bool) {
        self.grace_until = now + grace;
        self.schedule(now);
        self.wake = if at_once {
            now
        } else {
            now + self.check.interval.min(grace)
        };
    }

    /// For a service that has just started, and is checked at once. A grace that has ended stays so.
    pub fn shorten_grace(&mut self, now: Instant, grace: Duration) {
        self.grace_until = self.grace_until.min(now + grace);
        self.schedule(now);
        if self.wake != Instant::NEVER {
            self.wake = now;
        }
    }

    pub fn wake(&self) -> Instant {
        self.wake
    }

    pub fn pid(&self) -> Option<Pid> {
        self.running.as_ref().map(Round::pid)
    }

    pub fn has_passed(&self) -> bool {
        self.proof.is_none()
    }

    /// In a row, and only those that count.
    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// `None` unless the latest result is a failure that counts.
    pub fn failure(&self) -> Option<String> {
        let (command, why) = (&self.check.command, &self.why);
        match self.failures {
            0 => None,
            1 => Some(format!("the check {command:?} failed: {why}")),
            count => Some(format!(
                "{count} times in a row, the check {command:?} failed: {why}"
            )),
        }
    }

    /// The same for other hosts, and so without the command, which may hold a password.
    pub fn account(&self, now: Instant) -> Option<FailedCheck> {
        (self.failures > 0).then(|| FailedCheck {
            output: self.why.clone(),
            for_ms: now.since(self.failing_since).as_millis() as u64,
        })
    }

    /// Whether the latest check has failed, be it in the grace.
    pub fn has_just_failed(&self) -> bool {
        self.passes == 0 && !self.why.is_empty()
    }

    /// The count begins afresh when a pause ends.
    pub fn set_paused(&mut self, now: Instant, paused: bool) {
        if std::mem::replace(&mut self.paused, paused) && !paused && self.wake != Instant::NEVER {
            self.failures = 0;
            self.schedule(now);
        }
    }

    /// The service has been stopped, and what is started in its place has proved nothing.
    pub fn forget_passes(&mut self, now: Instant) {
        (self.proof, self.passes) = (Some(Proof::Rise), 0);
        self.forget_running(now);
    }

    pub fn excuse_running(&mut self) {
        self.is_excused = self.running.is_some();
    }

    pub fn forget_running(&mut self, now: Instant) {
        if self.running.is_some() {
            self.schedule(now);
        }
    }

    /// Returns the time by which a check must have passed: zero if `fall` have failed.
    pub fn poll(&mut self, now: Instant, variables: &Variables) -> Instant {
        let result = match &mut self.running {
            Some(round) => match round.result() {
                Some(result) => result,
                None if now < self.wake => return self.deadline,
                None => Err(round.explain(&format!("no answer in {}", Millis(self.check.timeout)))),
            },
            None if now < self.wake => return self.deadline,
            None => match Round::begin(self.check, self.account, variables) {
                Ok(round) => {
                    (self.running, self.wake) = (Some(round), now + self.check.timeout);
                    return self.deadline;
                }
                Err(error) => Err(format!("cannot start it: {error}")),
            },
        };
        match result {
            Ok(()) => self.count_pass(),
            Err(_) if self.is_excused => {}
            Err(why) => self.count_failure(now, why),
        }
        self.schedule(now);
        self.deadline
    }

    fn count_pass(&mut self) {
        if std::mem::take(&mut self.failures) > 0 {
            say!("the check {:?} passes again", self.check.command);
        }
        (self.passes, self.is_spared) = (self.passes.saturating_add(1), false);
        if self.proof != Some(Proof::Rise) || self.passes >= self.check.rise {
            (self.proof, self.grace_until) = (None, Instant::ZERO);
        }
    }

    fn count_failure(&mut self, now: Instant, why: String) {
        let Check { command, fall, .. } = self.check;
        self.passes = 0;
        if self.proof == Some(Proof::CleanStart) {
            self.proof = Some(Proof::Rise);
        }
        if now >= self.grace_until {
            if self.failures == 0 {
                let began = self
                    .running
                    .as_ref()
                    .map(|_| self.wake.earlier_by(self.check.timeout));
                self.failing_since = began.unwrap_or(now);
            }
            self.failures += 1;
            if self.paused && self.failures >= *fall {
                (self.failures, self.proof) = (fall - 1, Some(Proof::Rise));
                if !std::mem::replace(&mut self.is_spared, true) {
                    say!(
                        "the check {command:?} keeps failing, which ends nothing during the pause: {why}"
                    );
                }
            } else if self.failures == 1 && *fall > 1 {
                say!(
                    "the check {command:?} failed (1 of {fall} in a row that would end the member): {why}"
                );
            }
        } else if self.grace_until == Instant::NEVER
            && now >= self.next_complaint
            && why != self.complaint
        {
            // With no end to the grace, nothing else would ever show a mistyped check.
            (self.next_complaint, self.complaint) = (now + COMPLAINT_GAP, why.clone());
            say!("the check {command:?} does not pass yet: {why}");
        }
        self.why = why;
    }

    /// Ends the running check. The deadline leaves time for just the failures that are still allowed.
    fn schedule(&mut self, now: Instant) {
        let round = self.check.interval + self.check.timeout + MARGIN;
        (self.running, self.is_excused) = (None, false);
        (self.wake, self.deadline) = match self.check.fall - self.failures {
            0 => (Instant::NEVER, Instant::ZERO),
            left => (
                now + self.check.interval,
                now.max(self.grace_until) + round * left,
            ),
        };
    }
}
