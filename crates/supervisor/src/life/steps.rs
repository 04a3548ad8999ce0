//! The course of a life: start, stand by, take the role, depart.

use safetimer_client::Request;
use safetimer_protocol::Instant;

use super::Life;
use crate::deadline::Deadline;
use crate::hooks::Promotion;
use crate::say;

impl Life<'_> {
    /// Does whatever the news and the time call for.
    pub(super) fn step(&mut self, now: Instant) {
        if self.departure.is_some() {
            // The watchdog's socket is still read, or a command that writes to it would block.
            self.health.poll(now, &self.variables);
            return self.depart(now);
        }
        if self.news.opened.is_some() {
            self.advance(now);
        }
        self.keep_deadline(now);
    }

    fn advance(&mut self, now: Instant) {
        if !self.launcher.is_released() && (self.job.is_warm() || self.job.role.is_none()) {
            self.start(now);
        }
        self.keep_deadline(now);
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
            // Until it hears this, the agent watches for a supervisor that is frozen.
            self.keep_deadline(now);
            self.link.send(Request::Ready);
        }
    }

    fn start(&mut self, now: Instant) {
        if self.job.terms.unready {
            say!("waiting for the service to prove healthy");
        }
        let variables = [self.variables.clone(), self.health.start(now)].concat();
        // The first deadline is on its way before the command can run.
        self.keep_deadline(now);
        let channel = (self.launcher).release(variables, self.job.on_promote.as_deref());
        self.promotion = channel.map(|channel| Promotion::new(channel, self.job.hook_timeout));
    }

    fn keep_deadline(&mut self, now: Instant) {
        if self.left.is_some() {
            return;
        }
        let mut deadline = self.health.poll(now, &self.variables);
        if let Some(promotion) = &mut self.promotion {
            deadline = deadline.earlier(promotion.poll(now));
        }
        let promoting = self.promotion.as_ref().is_some_and(Promotion::is_unsettled);
        let well = self.health.has_passed() && !promoting;
        self.well_since = well.then(|| self.well_since.unwrap_or(now));
        self.tell(deadline, now);
    }

    /// Gives the agent a new deadline. With one that has passed, the member leaves.
    pub(super) fn tell(&mut self, deadline: Deadline, now: Instant) {
        if deadline.at <= now {
            self.left = Some((now, deadline.cause));
        } else if deadline == self.told {
            return;
        }
        self.told = deadline;
        self.link.send(deadline.request(now));
    }
}
