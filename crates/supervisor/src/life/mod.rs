//! One incarnation, from its join until its processes are gone: it starts, stands by, takes the
//! role, and stops.

mod ending;
mod gate;
mod planned_stop;
mod processes;
mod rehearsal;
mod session;

use std::os::fd::AsFd;

use safetimer_client::{Error, Request};
use safetimer_kernel::clock;
use safetimer_protocol::{Cause, Instant, Name, Rest};

use crate::deadline::Deadline;
use crate::health::{Health, Standing};
use crate::hooks::Promotion;
use crate::job::Job;
use crate::launch::Launcher;
use crate::lease::Keepers;
use crate::notices::{Notices, say};
use crate::signals::Signals;
use crate::unit::Vigil;
use crate::unit::stand_in::Line;
use ending::Cleanup;
pub use ending::{Ending, Outcome};
use gate::State;
use planned_stop::PlannedStop;
use processes::Processes;
pub use rehearsal::Rehearsal;
use session::Session;

pub struct Life<'a> {
    job: &'a Job,
    processes: Processes<'a>,
    session: Session<'a>,
    /// Its deadline takes the place of every other.
    planned: Option<PlannedStop>,
    /// Why it is not ready, as the agent was last told. `None` once it is.
    rest: Option<Rest>,
    /// Until its unit is started.
    vigil: Option<Vigil>,
    holding: bool,
    /// What the agent was last told of the holder's service.
    is_serving: bool,
    well_since: Option<Instant>,
}

impl<'a> Life<'a> {
    pub fn begin(
        (job, name): (&'a Job, Option<Name>),
        keepers: Option<&Keepers>,
        launcher: Launcher,
        health: Health<'a>,
        notices: &'a mut Notices,
    ) -> Result<Self, Error> {
        Ok(Self {
            job,
            session: Session::join((job, name), keepers, launcher.pid(), notices)?,
            processes: Processes::new(launcher, health, job),
            planned: None,
            rest: Some(Rest::Starting),
            holding: false,
            is_serving: false,
            vigil: job.unit.as_ref().map(|it| Vigil::new(&it.name)),
            well_since: None,
        })
    }

    pub fn live(mut self, signals: &Signals) -> Ending {
        let lapsed = loop {
            let (session, processes) = (&mut self.session, &mut self.processes);
            // A signal that has ended the command is then sure to be seen with its exit.
            let exit = processes.launcher.exit_code();
            let caught = Vec::from_iter(signals.pending());
            session.read();
            let now = clock::now();
            let state = session.gate.look(now);
            if state == State::Interrupted {
                (processes.health).forget_running_check(session.gate.own_time(now));
            }
            processes.hear_unit(session.gate.own_time(now));
            let is_muted = session.gate.had_lapsed(now) && self.job.terms.host_scope.is_none();
            let over = session.is_over(now)
                || state == State::Over
                || (is_muted && processes.has_escapee());
            if !over && session.left.is_none() && self.planned.is_none() {
                self.planned = PlannedStop::begin(self.job, session, processes, signals, exit, now);
            }
            processes.pass_on(caught);
            if over || (exit.is_some() && self.planned.is_none()) {
                break session.gate.had_lapsed(now);
            }
            if session.left.is_none() {
                self.step(now);
                self.processes.question_unit();
            }
            // The signal of an exit that has come since may have been taken above.
            match (exit, self.processes.launcher.exit_code()) {
                (_, Some(_)) if self.session.left.is_some() => break false,
                (None, Some(_)) => continue,
                _ => self.processes.reap(self.session.link.keeper()),
            }
            self.wait(signals);
        };
        let cleanup = Cleanup {
            job: self.job,
            processes: self.processes,
            session: self.session,
            planned: self.planned,
        };
        cleanup.finish(signals, lapsed, self.well_since)
    }

    fn wait(&self, signals: &Signals) {
        let (session, health) = (&self.session, &self.processes.health);
        let due = match (session.answer_due(), &self.planned) {
            (Some(due), _) => due,
            (None, Some(planned)) => planned.wake,
            (None, None) => {
                let vigil = self
                    .vigil
                    .as_ref()
                    .filter(|_| session.heard.opened.is_some());
                let vigil = vigil.map_or(Instant::NEVER, |it| it.next_look);
                session
                    .gate
                    .next_look(health.wake().min(session.told.at).min(vigil))
            }
        };
        let notify = health.fd().filter(|_| session.left.is_none());
        let notify = notify.unwrap_or(signals.as_fd());
        let line = self.processes.launcher.line().and_then(Line::fd);
        let sources = [
            signals.as_fd(),
            session.link.as_fd(),
            notify,
            line.unwrap_or(notify),
        ];
        clock::wait(sources, due.min(session.gate.next_look(Instant::NEVER)));
    }

    /// Does whatever the agent's replies and the time call for.
    fn step(&mut self, now: Instant) {
        if let Some(planned) = &mut self.planned {
            // The watchdog's socket is still read, or a command that writes to it would block.
            self.processes.health.poll(now, &self.session.variables);
            return planned.poll(&mut self.session, &mut self.processes, now);
        }
        let now = self.session.gate.own_time(now);
        self.processes.set_paused(self.session.heard.paused, now);
        if self.session.heard.opened.is_some() {
            self.advance(now);
        }
        self.keep_deadline(now);
    }

    fn advance(&mut self, now: Instant) {
        if !self.processes.launcher.is_released() && (self.job.is_warm() || self.job.role.is_none())
        {
            self.start(now);
        }
        self.keep_deadline(now);
        let Some(role) = self.job.role.filter(|_| self.session.left.is_none()) else {
            return;
        };
        if !self.holding {
            self.keep_place(role, now);
        }
        if self.session.heard.granted && !self.holding {
            // It had left the line, but too late for a claim that was under way.
            if self.rest.is_some() {
                return (self.session).tell(Deadline::new(now, Cause::CheckFailed), now);
            }
            self.holding = true;
            let holds = match self.session.heard.epoch {
                Some(epoch) => format!("this host holds the role {role} in epoch {epoch}"),
                None => format!("this host holds the role {role}"),
            };
            if let Some(promotion) = &mut self.processes.promotion {
                say!("{holds}; running the --on-promote hook");
                promotion.begin(now, &self.session.variables);
            } else if self.processes.launcher.is_released() {
                say!("{holds}");
            } else {
                say!("{holds}; starting {}", self.job.title());
                self.start(now);
            }
            // Until it hears this, the agent watches for a supervisor that is frozen.
            self.keep_deadline(now);
            self.say_ready(false);
        }
    }

    fn keep_place(&mut self, role: Name, now: Instant) {
        let vigil = self.vigil.as_mut().filter(|_| !self.session.heard.granted);
        if let Some(Err(error)) = vigil.map(|it| it.look(now)) {
            say!("{} could not start now: {error:#}", self.job.title());
            return self.session.tell(Deadline::new(now, Cause::Left), now);
        }
        let health = &self.processes.health;
        let rest = (self.job.terms.unready && !health.has_passed()).then(|| health.why_unready());
        if std::mem::replace(&mut self.rest, rest) == rest {
            return;
        }
        if let Some(why) = rest {
            return self.session.rest(why, now);
        }
        if self.job.terms.unready {
            self.say_ready(false);
        }
        say!("standing by for the role {role}");
    }

    fn say_ready(&self, serving: bool) {
        let promoted = false;
        self.session.link.send(Request::Ready { promoted, serving });
    }

    fn start(&mut self, now: Instant) {
        self.vigil = None;
        if self.job.terms.unready {
            say!("waiting for the service to prove healthy");
        }
        let mut variables = self.session.variables.clone();
        variables.extend(self.processes.health.start(now));
        // The first deadline is on its way before the command can run.
        self.keep_deadline(now);
        let channel = (self.processes.launcher).release(self.job, variables, self.session.timeout);
        self.processes.promotion =
            channel.map(|channel| Promotion::new(channel, self.job.hook_timeout));
    }

    fn keep_deadline(&mut self, now: Instant) {
        if self.session.left.is_some() {
            return;
        }
        let (health, promotion) = (&mut self.processes.health, &mut self.processes.promotion);
        let mut deadline = Deadline::NONE;
        if let Some(promotion) = promotion {
            let was_running = promotion.is_unsettled();
            deadline = promotion.poll(now);
            if was_running && !promotion.is_unsettled() {
                self.session.link.send(Request::Ready {
                    promoted: true,
                    serving: false,
                });
            }
        }
        if self.job.role.is_some() {
            let standing = match promotion {
                _ if !self.holding => Standing::Standby,
                Some(promotion) if promotion.is_unsettled() => Standing::Promoting,
                _ => Standing::Holder,
            };
            health.set_standing(standing);
        }
        let deadline = health.poll(now, &self.session.variables).earlier(deadline);
        let well = health.has_passed() && !promotion.as_ref().is_some_and(Promotion::is_unsettled);
        self.well_since = well.then(|| self.well_since.unwrap_or_else(clock::now));
        let failed = health
            .failed_check(now)
            .filter(|_| deadline.cause == Cause::CheckFailed);
        self.session.tell_with(deadline, now, failed);
        if self.holding && std::mem::replace(&mut self.is_serving, well) != well {
            match well {
                true => self.say_ready(true),
                false => self.session.rest(Rest::CheckFailing, now),
            }
        }
    }
}
