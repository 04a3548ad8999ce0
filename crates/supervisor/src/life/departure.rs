//! A planned end: the service stops and its sockets drain, with the gate open and no checks.

use std::time::Duration;

use nix::sys::signal::Signal;
use nix::unistd::Pid;
use safetimer_kernel::cgroup::{self, Cgroup, Hierarchy};
use safetimer_member::{Opening, Stop};
use safetimer_protocol::{Cause, Instant};

use super::Life;
use crate::deadline::Deadline;
use crate::say;
use crate::signals::Signals;

/// The gate outlasts `--stop-timeout` by this much, so that what is lost can be counted.
const MARGIN: Duration = Duration::from_millis(100);

pub struct GatedCgroup {
    pub cgroup: Cgroup,
    /// Keeps it valid.
    _hierarchy: Hierarchy,
}

impl GatedCgroup {
    /// `command` has been put behind its gate, and has not run yet.
    pub fn of(command: Pid) -> Option<Self> {
        let hierarchy = Hierarchy::find().ok()?;
        let (cgroup, own) = (
            hierarchy.around(command).ok()?,
            cgroup::path_of(Pid::this()).ok()?,
        );
        // Every process in it will be signalled, so it must be the one that was made for us.
        (cgroup.path().parent() == Some(&own)).then_some(Self {
            cgroup,
            _hierarchy: hierarchy,
        })
    }
}

pub struct Departure {
    pub cause: Cause,
    until: Instant,
    /// `None` if there is nothing to stop, or the cgroup cannot be seen from here.
    pub stop: Option<Stop>,
    /// Whether a process outlasted `--stop-timeout`.
    pub overdue: bool,
    pub wake: Instant,
    command_runs: bool,
}

impl Life<'_> {
    /// Begins the departure, if anything calls for one.
    pub(super) fn plan_departure(&mut self, now: Instant, signals: &Signals, exit: Option<u8>) {
        let (cause, opening) = if let Some(reason) = &self.news.asked_to_yield {
            say!("handing the role over: {reason}");
            // A command that took its role through a library hears of the handover there.
            let opening = self.job.role.map_or(Opening::Told, |_| Opening::Terminate);
            (Cause::HandedOver, opening)
        } else if signals.asked_to_stop() {
            (Cause::Left, Opening::Terminate)
        } else if let Some(reason) = &self.news.asked_to_stop {
            if self.runs_command() {
                say!("stopping the command: {reason}");
            }
            (Cause::AgentStopped, Opening::Terminate)
        } else if exit == Some(0) && self.runs_command() {
            (Cause::Exited, Opening::Finished)
        } else {
            return;
        };
        let opening = match signals.stop_signal() {
            _ if !self.runs_command() && self.promotion.is_none() => Opening::Finished,
            // A hang-up often means a reload, so SIGTERM follows it.
            Some(signal) if self.runs_command() && signal != Signal::SIGHUP => {
                Opening::Signalled(signal)
            }
            _ => opening,
        };
        // A command that is shutting down fails its checks, and is not to blame.
        self.health.stop();
        let until = now + self.job.stop_timeout;
        let serves = self.launcher.is_released() && (self.job.is_warm() || self.runs_command());
        let mut stop = None;
        if serves {
            // The agent must know of the stop before the command can exit for it.
            self.tell(Deadline::new(until + MARGIN, cause), now);
            let (command, terms) = (self.launcher.pid(), (&self.job.terms, self.news.granted));
            match &self.gated {
                Some(it) => stop = Some(Stop::begin(&it.cgroup, command, opening, terms, now)),
                None if opening == Opening::Terminate => self.launcher.signal(Signal::SIGTERM),
                None => {}
            }
        }
        self.departure = Some(Departure {
            cause,
            until,
            stop,
            overdue: false,
            wake: now,
            command_runs: exit.is_none(),
        });
    }

    /// Leaves once the departure is complete, or out of time.
    pub(super) fn depart(&mut self, now: Instant) {
        let runs = self.runs_command() && self.launcher.exit_code().is_none();
        let Some(departure) = &mut self.departure else {
            return;
        };
        let (done, busy) = match departure.stop.as_mut().zip(self.gated.as_ref()) {
            Some((stop, gated)) => {
                departure.wake = stop.wake(now);
                (stop.poll(&gated.cgroup, now), stop.awaits_processes())
            }
            None => {
                departure.wake = departure.until;
                (true, false)
            }
        };
        // A process leaves its cgroup just before its exit shows, and the code is wanted.
        let late = now >= departure.until;
        departure.overdue = late && (busy || runs);
        if late || (done && !runs) {
            let cause = departure.cause;
            self.tell(Deadline::new(now, cause), now);
        } else if std::mem::replace(&mut departure.command_runs, runs) && !runs {
            // An agent that has taken over since the stop began would take the exit for a failure.
            self.link.send(self.told.request(now));
        }
    }
}
