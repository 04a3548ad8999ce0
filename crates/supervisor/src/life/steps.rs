//! The course of a life: start, stand by, take the role, depart.

use nix::sys::signal::Signal;
use safetimer_client::Request;
use safetimer_protocol::{Cause, Instant};

use super::Life;
use crate::deadline::Deadline;
use crate::hooks::Promotion;
use crate::say;

impl Life<'_> {
    /// Does whatever the news and the time call for.
    pub(super) fn step(&mut self, now: Instant, stopping: bool) {
        if self.departure.is_none() {
            self.departure = self.plan_departure(now, stopping);
        }
        if self.departure.is_some() {
            // A command that is shutting down fails its checks, and is not to blame.
            self.health.stop();
        } else if self.news.opened.is_some() && !stopping {
            self.advance(now);
        }
        self.keep_deadline(now, stopping);
    }

    fn advance(&mut self, now: Instant) {
        if !self.launcher.is_released() && (self.job.is_warm() || self.job.role.is_none()) {
            self.start(now);
        }
        self.keep_deadline(now, false);
        let Some(role) = self.job.role.filter(|_| self.left.is_none()) else {
            return;
        };
        if !self.ready && (!self.job.terms.unready || self.health.has_passed()) {
            self.ready = true;
            if self.job.terms.unready {
                self.link.send(Request::Ready);
            }
            say!("standing by for the role {role}");
        }
        if self.ready && self.news.granted && !self.holding {
            self.holding = true;
            let epoch = self.news.epoch.map(|epoch| format!(" in epoch {epoch}"));
            let holds = format!(
                "this host holds the role {role}{}",
                epoch.unwrap_or_default()
            );
            if let Some(promotion) = &mut self.promotion {
                say!("{holds}; running the --on-promote hook");
                promotion.begin(now, &self.variables);
            } else if self.launcher.is_released() {
                say!("{holds}");
            } else {
                say!("{holds}; starting the command");
                self.start(now);
            }
        }
    }

    fn start(&mut self, now: Instant) {
        if self.job.terms.unready {
            say!("waiting for the service to prove healthy");
        }
        let variables = [self.variables.clone(), self.health.start(now)].concat();
        // The first deadline is on its way before the command can run.
        self.keep_deadline(now, false);
        let channel = (self.launcher).release(variables, self.job.on_promote.as_deref());
        self.promotion = channel.map(|channel| Promotion::new(channel, self.job.hook_timeout));
    }

    fn plan_departure(&mut self, now: Instant, stopping: bool) -> Option<Deadline> {
        let patience = now + self.job.stop_timeout;
        if let Some(reason) = &self.news.asked_to_yield {
            say!("handing the role over: {reason}");
            if !self.runs_command() {
                return Some(Deadline::new(now, Cause::HandedOver));
            }
            // A command that took its role through a library hears of the handover there.
            if !stopping && self.job.role.is_some() {
                self.launcher.signal(Signal::SIGTERM);
            }
            Some(Deadline::new(patience, Cause::HandedOver))
        } else if stopping && !self.runs_command() {
            Some(Deadline::new(now, Cause::Left))
        } else {
            // A warm standby that is given the role as it shuts down must not sit on it.
            let in_the_way =
                stopping && self.job.role.is_some() && self.news.granted && !self.holding;
            in_the_way.then_some(Deadline::new(patience, Cause::Left))
        }
    }

    fn keep_deadline(&mut self, now: Instant, stopping: bool) {
        if self.left.is_some() {
            return;
        }
        let mut deadline = self.health.poll(now, &self.variables);
        if let Some(departure) = self.departure {
            deadline = departure;
        } else {
            // A hook that fails because the command is stopping must not cut the shutdown short.
            if let Some(promotion) = self.promotion.as_mut().filter(|_| !stopping) {
                deadline = deadline.earlier(promotion.poll(now));
            }
            let promoting = self.promotion.as_ref().is_some_and(Promotion::is_unsettled);
            let well = self.health.has_passed() && !promoting;
            self.well_since = well.then(|| self.well_since.unwrap_or(now));
        }
        if deadline.at <= now {
            self.left = Some((now, deadline.cause));
        } else if deadline == self.told {
            return;
        }
        self.told = deadline;
        self.link.send(deadline.request(now));
    }
}
