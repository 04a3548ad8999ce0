//! A planned end: the service stops and its sockets drain, with the gate open and no checks.

use std::time::Duration;

use nix::sys::signal::Signal;
use safetimer_member::{Opening, Stop};
use safetimer_protocol::{Cause, Instant};

use super::processes::Processes;
use super::session::Session;
use crate::deadline::Deadline;
use crate::job::Job;
use crate::notices::say;
use crate::signals::Signals;

/// The gate outlasts `--stop-timeout` by this much, so that what is lost can be counted.
const MARGIN: Duration = Duration::from_millis(100);

pub struct PlannedStop {
    pub cause: Cause,
    until: Instant,
    /// `None` if there is nothing to stop, or the cgroup cannot be seen from here.
    pub stop: Option<Stop>,
    /// Whether a process outlasted `--stop-timeout`.
    pub overdue: bool,
    pub wake: Instant,
    command_runs: bool,
}

impl PlannedStop {
    /// Begins one, if anything calls for it.
    pub fn begin(
        job: &Job,
        session: &mut Session,
        processes: &mut Processes,
        signals: &Signals,
        exit: Option<u8>,
        now: Instant,
    ) -> Option<Self> {
        let (cause, opening) = if let Some(reason) = &session.heard.switchover {
            say!("handing the role over: {reason}");
            // A command that took its role through a library hears of the switchover there.
            let opening = job.role.map_or(Opening::Told, |_| Opening::Terminate);
            (Cause::HandedOver, opening)
        } else if signals.asked_to_stop() {
            (Cause::Left, Opening::Terminate)
        } else if let Some(reason) = &session.heard.asked_to_stop {
            if processes.runs_command() {
                say!("stopping {}: {reason}", job.title());
            }
            (Cause::AgentStopped, Opening::Terminate)
        } else if exit.is_none() && processes.launcher.line().is_some_and(|it| it.is_stopping) {
            (Cause::Exited, Opening::Terminate)
        } else if exit == Some(0) && processes.runs_command() {
            if let Some(daemon) = processes.leftover().filter(|_| job.unit.is_none()) {
                say!(
                    "the command has exited and left {daemon} in the background, which ends with \
                     it; keep the service in the foreground, as with `nginx -g 'daemon off;'`, or \
                     give --unit the name of its systemd unit"
                );
            }
            (Cause::Exited, Opening::Finished)
        } else {
            return None;
        };
        let opening = match signals.stop_signal() {
            _ if !processes.runs_command() && processes.promotion.is_none() => Opening::Finished,
            // A hang-up often means a reload, so SIGTERM follows it.
            Some(signal) if processes.runs_command() && signal != Signal::SIGHUP => {
                Opening::Signalled(signal)
            }
            _ => opening,
        };
        // A command that is shutting down fails its checks, and is not to blame.
        processes.health.stop();
        let until = now + job.stop_timeout;
        let serves =
            processes.launcher.is_released() && (job.is_warm() || processes.runs_command());
        let mut stop = None;
        if serves {
            // The agent must know of the stop before the command can exit for it.
            session.tell(Deadline::new(until + MARGIN, cause), now);
            let (command, terms) = (
                processes.launcher.pid(),
                (&job.terms, session.heard.granted),
            );
            match &processes.cgroup {
                Some(it) => stop = Some(Stop::begin(it, command, opening, terms, now)),
                None if opening == Opening::Terminate => processes.launcher.signal(Signal::SIGTERM),
                None => {}
            }
        }
        Some(Self {
            cause,
            until,
            stop,
            overdue: false,
            wake: now,
            command_runs: exit.is_none(),
        })
    }

    /// Leaves once the stop is complete, or out of time.
    pub fn poll(&mut self, session: &mut Session, processes: &mut Processes, now: Instant) {
        let runs = processes.runs_command() && processes.launcher.exit_code().is_none();
        let (done, busy) = match self.stop.as_mut().zip(processes.cgroup.as_ref()) {
            Some((stop, cgroup)) => {
                self.wake = stop.wake(now);
                (stop.poll(cgroup, now), stop.awaits_processes())
            }
            None => {
                self.wake = self.until;
                (true, false)
            }
        };
        // A process leaves its cgroup just before its exit shows, and the code is wanted.
        let late = now >= self.until;
        self.overdue = late && (busy || runs);
        if late || (done && !runs) {
            session.tell(Deadline::new(now, self.cause), now);
        } else if std::mem::replace(&mut self.command_runs, runs) && !runs {
            // After an upgrade during the stop, the new agent would take the exit for a failure.
            session.link.send(session.told.request(now));
        }
    }
}
