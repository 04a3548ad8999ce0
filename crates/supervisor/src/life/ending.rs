//! The end of a life: why it came, and the wait for its gate and its processes.

use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;

use nix::sys::signal::Signal;
use safetimer_client::Request;
use safetimer_kernel::{cgroup, clock};
use safetimer_member::Stop;
use safetimer_protocol::{Cause, Instant, Millis, Name};

use super::planned_stop::PlannedStop;
use super::processes::Processes;
use super::session::{CLEANUP, Session};
use crate::exit_code::{FAILED, FENCED};
use crate::job::Job;
use crate::notices::say;
use crate::signals::Signals;
use crate::unit::Unit;
use crate::variables::{self, Variables};

const AGENT_GONE: &str = "the agent went away, so its lease could not be extended";
const AGENT_STUCK: &str =
    "its lease lapsed, and the agent does not answer; it may be stopped or overloaded";
const KEEPER_GONE: &str = "safetimer-lease went away, so its lease could not be renewed";
const KEEPER_STUCK: &str =
    "its lease lapsed, and safetimer-lease does not answer; it may be stopped or overloaded";

pub struct Ending {
    pub outcome: Outcome,
    pub name: Option<Name>,
    /// Whether it was granted the role.
    pub held: bool,
    /// `None` if the gate never opened.
    pub open_for: Option<Duration>,
    /// How long the service had been running and healthy.
    pub well_for: Duration,
    /// What `--on-demote` is told, if there is one, the role was held, and the gate is now shut.
    pub demotion: Option<Variables>,
}

pub enum Outcome {
    /// The supervisor was asked to stop, and should exit with this code.
    Done(u8),
    Exited(u8),
    SwitchedOver,
    Fenced(Cause, String),
}

/// What is left of a life that is over.
pub struct Cleanup<'a> {
    pub job: &'a Job,
    /// Dropped before the session, which waits for the keeper of a lease.
    pub processes: Processes<'a>,
    pub session: Session<'a>,
    pub planned: Option<PlannedStop>,
}

impl Cleanup<'_> {
    pub fn finish(
        mut self,
        signals: &Signals,
        lapsed: bool,
        well_since: Option<Instant>,
    ) -> Ending {
        let ended_at = clock::now();
        let check_failure = self.processes.health.check_failure();
        self.processes.health.stop();
        let exited = self.processes.launcher.exit_code().is_some();
        // After a lapse, the agent knows the cause better.
        if exited && !lapsed && self.session.left.is_none() {
            let cause = self.planned.as_ref().map_or(Cause::Exited, |it| it.cause);
            let cause = cause.key().into();
            self.session
                .link
                .send(Request::Leave { cause, check: None });
        }
        let lapsed_at = if lapsed {
            ended_at
        } else {
            self.session.gate.lease_end()
        };
        let lingered = self.clear_away(signals, ended_at, lapsed_at);
        signals.discard();

        let stopping = signals.asked_to_stop();
        let (cause, mut reason) = self.cause(exited, lapsed, stopping);
        if let (Cause::CheckFailed, Some(failure)) = (cause, check_failure) {
            reason = format!("{reason}; {failure}");
        }
        let stayed_muted = self.session.gate.why_it_stayed_muted(ended_at);
        if let (Cause::AgentLate | Cause::NoMajority, Some(why)) = (cause, stayed_muted) {
            reason = format!("{reason}; {why}");
        }
        let overdue = self.planned.as_ref().is_some_and(|it| it.overdue);
        if overdue {
            let patience = Millis(self.job.stop_timeout);
            match stayed_muted {
                Some(_) => say!("the service was still muted after {patience}, so it was killed"),
                None => say!(
                    "the service did not exit within {patience}, so it was fenced and killed; if \
                     it needs longer, raise --stop-timeout"
                ),
            }
        }
        let stop = self.planned.as_ref().and_then(|it| it.stop.as_ref());
        if let Some(loss) = stop.and_then(Stop::loss) {
            say!("{loss}");
        }
        let planned = self.planned.as_ref().is_some_and(|it| it.cause == cause)
            || matches!(cause, Cause::Left | Cause::HandedOver);
        let code = self.processes.launcher.exit_code().unwrap_or(FAILED);
        let outcome = match cause {
            _ if stopping && !self.processes.runs_command() => Outcome::Done(0),
            Cause::Released if lingered && stopping => Outcome::Done(code),
            Cause::Released if lingered => Outcome::Exited(code),
            _ if planned && stopping && overdue => Outcome::Done(FENCED),
            _ if planned && stopping => Outcome::Done(code),
            _ if stopping => {
                say!("fenced: {reason}");
                Outcome::Done(FENCED)
            }
            Cause::HandedOver => Outcome::SwitchedOver,
            Cause::Exited if self.job.has_command() => Outcome::Exited(code),
            _ => Outcome::Fenced(cause, reason),
        };
        let demotes = self.session.heard.granted
            && self.job.on_demote.is_some()
            && self.session.await_shut_gate(self.job.hook_timeout);
        let (heard, mut variables) = (self.session.heard, self.session.variables);
        let key = heard.cause_key.filter(|_| cause == Cause::Unknown);
        variables.push((variables::CAUSE, key.unwrap_or_else(|| cause.key().into())));
        Ending {
            outcome,
            name: heard.name,
            held: heard.granted,
            open_for: heard.opened.map(|opened| ended_at.since(opened)),
            well_for: ended_at.since(well_since.unwrap_or(ended_at)),
            demotion: demotes.then_some(variables),
        }
    }

    /// Waits for the agent to kill the member's processes, and does so itself if the agent is frozen
    /// or gone. Returns whether the command lingered, and exited by itself.
    fn clear_away(&mut self, signals: &Signals, ended_at: Instant, lapsed_at: Instant) -> bool {
        let answer_by = lapsed_at.min(self.session.answer_due().unwrap_or(ended_at + CLEANUP));
        (self.session).read_until(answer_by, |heard| heard.ended.is_some());
        // The verdict is near, and no gate mutes these.
        if let (Some(cgroup), None) = (&self.processes.cgroup, &self.session.heard.ended) {
            let is_outside = |place: PathBuf| !place.starts_with(cgroup.path());
            (self.processes.family).kill(|pid| cgroup::path_of(pid).is_ok_and(is_outside));
        }
        let lingered = self.linger(signals, ended_at);
        if self.session.heard.ended.is_none() {
            self.processes.family.kill(|_| true);
            (self
                .job
                .unit
                .iter()
                .filter(|_| self.processes.runs_command()))
            .for_each(Unit::kill);
        }
        self.processes.launcher.signal(Signal::SIGKILL);
        self.session.read_until(clock::now() + CLEANUP, |_| false);
        self.processes.reap(self.session.link.keeper());
        lingered
    }

    /// Lets a command that uses a library learn of its end. Returns whether it exited by itself.
    fn linger(&mut self, signals: &Signals, ended_at: Instant) -> bool {
        self.session.read();
        let millis = (self.job.terms.linger_ms).filter(|_| self.session.heard.attached);
        let span = Duration::from_millis(millis.unwrap_or(0));
        let until = self.session.gate.let_linger(ended_at, span);
        loop {
            self.processes.pass_on(signals.pending());
            // The agent kills it at about the same time as this does.
            match self.processes.launcher.exit_code() {
                Some(code) => return code != 128 + Signal::SIGKILL as u8,
                None if clock::now() >= until => return false,
                None => clock::wait([signals.as_fd()], until),
            };
        }
    }

    /// Works out whether the command ended by itself. One that exits because its gate has closed,
    /// or because the agent has killed it, was fenced.
    fn cause(&self, exited: bool, lapsed: bool, stopping: bool) -> (Cause, String) {
        let (gone, stuck) = match self.job.lease {
            Some(_) => (KEEPER_GONE, KEEPER_STUCK),
            None => (AGENT_GONE, AGENT_STUCK),
        };
        let own = self.session.left.map(|(_, cause)| cause);
        let cause = match (&self.session.heard.ended, own) {
            (Some((cause, reason)), _) if *cause != Cause::Exited => {
                return (*cause, reason.clone());
            }
            (_, Some(own)) => own,
            // The agent renewed the lease just too late to be seen here, then saw the kill.
            (Some(_), _) if lapsed && !exited => Cause::AgentLate,
            (None, _) if (lapsed || !exited) && self.session.heard.closed => {
                return (Cause::AgentStopped, gone.into());
            }
            (None, _) if lapsed || !exited => return (Cause::AgentLate, stuck.into()),
            _ => match &self.planned {
                Some(planned) => planned.cause,
                None if stopping => Cause::Left,
                None => Cause::Exited,
            },
        };
        (cause, cause.text().into())
    }
}
