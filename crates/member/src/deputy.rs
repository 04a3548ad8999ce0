//! Stands in for a `run` that is frozen when it has something to do. While it has nothing to do it
//! is not even looked at, so freezing it costs a healthy holder nothing.

use std::io;
use std::time::Duration;

use nix::unistd::Pid;
use safetimer_client::{Reply, Request, Terms};
use safetimer_kernel::cgroup::Hierarchy;
use safetimer_kernel::clock;
use safetimer_protocol::{Cause, Instant};

use crate::confinement::{Confinement, Exit};
use crate::freeze::Watched;
use crate::stop::{Opening, Stop};

/// For a `run` that does not answer and does not look frozen, as when it waits for a dead disk.
const PATIENCE: Duration = Duration::from_secs(5);
/// `run` says first what an exit means, since it may have been asked to stop in the same instant.
const EXIT_PATIENCE: Duration = Duration::from_millis(50);
/// Lets a `run` that is well report the end of a stop itself.
const MARGIN: Duration = Duration::from_millis(200);

const UNSTARTED: &str =
    "`safetimer run` was stopped or frozen when it was given the role, so the role moved on";

/// What the keeper of the member's lease must do.
#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// Replace the deadline that `run` has set for its checks.
    Allow(Instant, Cause),
    /// End the member, and tell the operator this.
    End(Cause, Option<String>),
}

/// What `run` has to do.
enum Duty {
    /// Start the command or the `--on-promote` hook, and say `ready`.
    Start,
    /// Read what an earlier agent told it, which may have been to start or to stop.
    Read,
    /// Say that the command has failed.
    Report,
    Stop(Cause, Opening),
    /// The deputy has taken it on.
    Stopping(Cause, Box<Stop>),
}

pub struct Deputy {
    supervisor: Watched,
    command: Pid,
    terms: Terms,
    /// Whether the role is `run`'s, and not taken through a library.
    has_role: bool,
    holds: bool,
    exited: bool,
    duty: Option<Duty>,
    /// When the deputy acts even if `run` does not look frozen.
    due: Instant,
    between_looks: Duration,
    next_look: Instant,
}

impl Deputy {
    /// `run` counts as frozen if it does not run between two looks.
    pub fn new(
        (supervisor, command): (Pid, Pid),
        (terms, has_role): (Terms, bool),
        between_looks: Duration,
    ) -> io::Result<Self> {
        Ok(Self {
            supervisor: Watched::open(supervisor)?,
            command,
            terms,
            has_role,
            holds: false,
            exited: false,
            duty: None,
            due: Instant::NEVER,
            between_looks,
            next_look: Instant::NEVER,
        })
    }

    /// Whether a `beat` with this cause says that `run` is stopping the service.
    pub fn means_stop(cause: Cause) -> bool {
        use Cause::{AgentStopped, Exited, HandedOver, Left};
        matches!(cause, Left | HandedOver | AgentStopped | Exited)
    }

    /// Goes on with a holder after an upgrade. It is `behind` if it has not read all its replies.
    pub fn resume(&mut self, behind: bool) {
        self.holds = true;
        if behind && self.has_role {
            self.expect(Duty::Read, PATIENCE);
        }
    }

    pub fn awaits_reading(&self) -> bool {
        matches!(self.duty, Some(Duty::Read))
    }

    pub fn note_reading(&mut self) {
        (self.duty, self.next_look) = (None, Instant::NEVER);
    }

    /// `run` has been told this.
    pub fn note_reply(&mut self, reply: &Reply) {
        self.holds |= matches!(reply, Reply::Granted { .. });
        let reports_start = self.has_role && self.terms.reports_start;
        let (cause, opening) = match reply {
            Reply::Granted { .. } if reports_start && self.duty.is_none() => {
                return self.expect(Duty::Start, PATIENCE);
            }
            Reply::Yield { .. } if self.has_role => (Cause::HandedOver, Opening::Terminate),
            Reply::Yield { .. } => (Cause::HandedOver, Opening::Told),
            Reply::Stop { .. } => (Cause::AgentStopped, Opening::Terminate),
            _ => return,
        };
        if !self.is_stopping() {
            self.expect(Duty::Stop(cause, opening), PATIENCE);
        }
    }

    /// `run` has said this.
    pub fn note_request(&mut self, request: &Request) {
        match (request, &self.duty) {
            (Request::Ready { .. }, Some(Duty::Start)) => {
                (self.duty, self.next_look) = (None, Instant::NEVER);
            }
            (_, Some(Duty::Stopping(..))) => {}
            (Request::Beat { cause, millis, .. }, duty)
                if Self::means_stop(Cause::from_key(cause)) =>
            {
                let cause = Cause::from_key(cause);
                let opening = match duty {
                    Some(Duty::Stop(_, Opening::Told)) => Opening::Told,
                    _ if cause == Cause::Exited => Opening::Finished,
                    _ => Opening::Terminate,
                };
                let patience = Duration::from_millis(*millis) + MARGIN;
                self.expect(Duty::Stop(cause, opening), patience);
            }
            _ => {}
        }
    }

    /// Whether the command's exit is still to be noted.
    pub fn awaits_exit(&self) -> bool {
        !self.exited
    }

    pub fn note_exit(&mut self, exit: Exit) {
        self.exited = true;
        let opening = match exit {
            _ if self.is_stopping() => return,
            Exit::Clean => Opening::Finished,
            Exit::Interrupted => Opening::Terminate,
            Exit::Failed | Exit::Crashed => return self.expect(Duty::Report, EXIT_PATIENCE),
        };
        self.expect(Duty::Stop(Cause::Exited, opening), EXIT_PATIENCE);
    }

    pub fn wake(&self) -> Instant {
        match self.duty {
            Some(Duty::Stopping(..)) => self.next_look,
            Some(_) => self.next_look.min(self.due),
            None => Instant::NEVER,
        }
    }

    /// Whatever `run` has said so far must have been noted.
    pub fn poll(&mut self, hierarchy: &Hierarchy, confinement: &Confinement) -> Option<Step> {
        let (now, cgroup) = (clock::now(), confinement.cgroup());
        if now < self.wake() {
            return None;
        }
        if let Some(Duty::Stopping(cause, stop)) = &mut self.duty {
            self.next_look = stop.wake(now);
            let over = stop.poll(cgroup, now) || stop.is_powerless();
            return over.then(|| Step::End(*cause, stop.loss()));
        }
        if now < self.due && !self.finds_frozen(hierarchy, now) {
            return None;
        }
        let (cause, opening) = match self.duty {
            Some(Duty::Stop(cause, opening)) => (cause, opening),
            Some(Duty::Read) => (Cause::Frozen, Opening::Terminate),
            Some(Duty::Report) => return Some(Step::End(Cause::Exited, None)),
            _ => return Some(Step::End(Cause::Frozen, Some(UNSTARTED.into()))),
        };
        let stop = Stop::begin(
            cgroup,
            self.command,
            opening,
            (&self.terms, self.holds),
            now,
        );
        (self.duty, self.next_look) = (Some(Duty::Stopping(cause, stop.into())), now);
        let timeout = Duration::from_millis(self.terms.stop_ms.unwrap_or(0));
        Some(Step::Allow(now + timeout + MARGIN, cause))
    }

    pub fn is_stopping(&self) -> bool {
        !matches!(self.duty, None | Some(Duty::Start | Duty::Read))
    }

    /// Whether a stop is under way that will end the member, whatever its application does.
    pub fn is_winding_down(&self) -> bool {
        match &self.duty {
            Some(Duty::Stop(_, opening)) => self.exited || *opening != Opening::Told,
            Some(Duty::Stopping(_, stop)) => self.exited || !stop.is_only_told(),
            _ => false,
        }
    }

    fn expect(&mut self, duty: Duty, patience: Duration) {
        let now = clock::now();
        (self.duty, self.due) = (Some(duty), now + patience);
        // A failover is under way, and must not wait for the first look.
        self.next_look = self.next_look.min(now + self.between_looks);
    }

    fn finds_frozen(&mut self, hierarchy: &Hierarchy, now: Instant) -> bool {
        self.next_look = now + self.between_looks;
        let cgroup = hierarchy.around(self.supervisor.process.pid());
        (self.supervisor).look(cgroup.is_ok_and(|it| it.occupancy().frozen));
        self.supervisor.is_frozen
    }
}
