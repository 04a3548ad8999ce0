//! The end of a life: why it came, and the wait for its gate and its processes.

use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;

use nix::sys::signal::Signal;
use safetimer_client::Request;
use safetimer_kernel::{cgroup, clock};
use safetimer_member::Stop;
use safetimer_protocol::{Cause, Instant, Millis};

use super::{CLEANUP, Life};
use crate::signals::Signals;
use crate::variables::{self, Variables};
use crate::{FAILED, FENCED, say};

const AGENT_GONE: &str = "the agent went away, so its lease could not be extended";
const AGENT_STUCK: &str =
    "its lease lapsed, and the agent does not answer; it may be stopped or overloaded";
const KEEPER_GONE: &str = "safetimer-lease went away, so its lease could not be renewed";
const KEEPER_STUCK: &str =
    "its lease lapsed, and safetimer-lease does not answer; it may be stopped or overloaded";

pub struct Ending {
    pub outcome: Outcome,
    /// Whether it was granted the role.
    pub held: bool,
    /// `None` if the gate never opened.
    pub open_for: Option<Duration>,
    /// How long the service had been running and healthy.
    pub well_for: Duration,
    /// What `--on-demote` is told, if there is one, the role was held, and the gate is now shut.
    pub tenure: Option<Variables>,
}

pub enum Outcome {
    /// The supervisor was asked to stop, and should exit with this code.
    Done(u8),
    Exited(u8),
    HandedOver,
    Fenced(Cause, String),
}

impl Life<'_> {
    pub(super) fn finish(mut self, signals: &Signals, lapsed: bool) -> Ending {
        let ended_at = clock::now();
        self.health.stop();
        let exited = self.launcher.exit_code().is_some();
        // After a lapse, the agent knows the cause better.
        if exited && !lapsed && self.left.is_none() {
            let cause = self.departure.as_ref().map_or(Cause::Exited, |it| it.cause);
            let cause = cause.key().into();
            self.link.send(Request::Leave { cause });
        }
        let lapsed_at = if lapsed { ended_at } else { self.gate.end() };
        let lingered = self.clear_away(signals, ended_at, lapsed_at);
        signals.discard();

        let stopping = signals.asked_to_stop();
        let (cause, reason) = self.cause(exited, lapsed, stopping);
        let overdue = self.departure.as_ref().is_some_and(|it| it.overdue);
        if overdue {
            let patience = Millis(self.job.stop_timeout);
            say!(
                "the service did not exit within {patience}, so it was fenced and killed; if it \
                 needs longer, raise --stop-timeout"
            );
        }
        let stop = self.departure.as_ref().and_then(|it| it.stop.as_ref());
        if let Some(loss) = stop.and_then(Stop::loss) {
            say!("{loss}");
        }
        let planned = self.departure.as_ref().is_some_and(|it| it.cause == cause)
            || matches!(cause, Cause::Left | Cause::HandedOver);
        let code = self.launcher.exit_code().unwrap_or(FAILED);
        let outcome = match cause {
            _ if stopping && !self.runs_command() => Outcome::Done(0),
            Cause::Released if lingered && stopping => Outcome::Done(code),
            Cause::Released if lingered => Outcome::Exited(code),
            _ if planned && stopping && overdue => Outcome::Done(FENCED),
            _ if planned && stopping => Outcome::Done(code),
            _ if stopping => {
                say!("fenced: {reason}");
                Outcome::Done(FENCED)
            }
            Cause::HandedOver => Outcome::HandedOver,
            Cause::Exited if self.job.has_command() => Outcome::Exited(code),
            _ => Outcome::Fenced(cause, reason),
        };
        let demotes = self.news.granted && self.job.on_demote.is_some() && self.await_shut_gate();
        let key = self.news.cause_key.filter(|_| cause == Cause::Unknown);
        let key = key.unwrap_or_else(|| cause.key().into());
        self.variables.push((variables::CAUSE, key));
        Ending {
            outcome,
            held: self.news.granted,
            open_for: self.news.opened.map(|opened| ended_at.since(opened)),
            well_for: ended_at.since(self.well_since.unwrap_or(ended_at)),
            tenure: demotes.then_some(self.variables),
        }
    }

    /// Waits for the agent to kill the member's processes, and does so itself if the agent is frozen
    /// or gone. Returns whether the command lingered, and exited by itself.
    fn clear_away(&mut self, signals: &Signals, ended_at: Instant, lapsed_at: Instant) -> bool {
        let answer_by = lapsed_at.min(self.left.map_or(ended_at, |(at, _)| at) + CLEANUP);
        while self.news.ended.is_none() && !self.news.closed && clock::now() < answer_by {
            clock::wait([self.link.as_fd()], answer_by);
            self.read_news();
        }
        // The verdict is near, and no gate mutes these.
        if let Some(gated) = self.gated.as_ref().filter(|_| self.news.ended.is_none()) {
            let is_outside = |place: PathBuf| !place.starts_with(gated.cgroup.path());
            (self.family).kill(|pid| cgroup::path_of(pid).is_ok_and(is_outside));
        }
        let lingered = self.linger(signals, ended_at);
        if self.news.ended.is_none() {
            self.family.kill(|_| true);
        }
        self.launcher.signal(Signal::SIGKILL);
        let deadline = clock::now() + CLEANUP;
        while !self.news.closed && clock::now() < deadline {
            clock::wait([self.link.as_fd()], deadline);
            self.read_news();
        }
        self.reap();
        lingered
    }

    /// Lets a command that uses a library learn of its end. Returns whether it exited by itself.
    fn linger(&mut self, signals: &Signals, ended_at: Instant) -> bool {
        self.read_news();
        let millis = self.job.terms.linger_ms.filter(|_| self.news.attached);
        let until = ended_at + Duration::from_millis(millis.unwrap_or(0));
        loop {
            self.pass_on(signals.pending());
            // The agent kills it at about the same time as this does.
            match self.launcher.exit_code() {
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
        let own = self.left.map(|(_, cause)| cause);
        let cause = match (&self.news.ended, own) {
            (Some((cause, reason)), _) if *cause != Cause::Exited => {
                return (*cause, reason.clone());
            }
            (_, Some(own)) => own,
            // The agent renewed the lease just too late to be seen here, then saw the kill.
            (Some(_), _) if lapsed && !exited => Cause::AgentLate,
            (None, _) if (lapsed || !exited) && self.news.closed => {
                return (Cause::AgentStopped, gone.into());
            }
            (None, _) if lapsed || !exited => return (Cause::AgentLate, stuck.into()),
            _ => match &self.departure {
                Some(departure) => departure.cause,
                None if stopping => Cause::Left,
                None => Cause::Exited,
            },
        };
        (cause, cause.text().into())
    }

    /// An agent that is killed or frozen leaves the gate open, and the addresses in use, for the
    /// rest of the lease.
    fn await_shut_gate(&mut self) -> bool {
        let began = clock::now();
        let give_up = began + self.gate.timeout + self.job.hook_timeout;
        while self.news.ended.is_none() {
            let end = match self.gate.end() {
                Instant::NEVER if self.news.closed => began + self.gate.timeout,
                end => end,
            };
            let now = clock::now();
            if now > end {
                break;
            }
            if now >= give_up {
                say!("skipping the --on-demote hook: the agent has not shut the gate");
                return false;
            }
            std::thread::sleep(end.since(now).min(Duration::from_millis(20)));
            self.read_news();
        }
        true
    }
}
