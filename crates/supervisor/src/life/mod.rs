//! One incarnation, from its join until its processes are gone.

mod ending;
mod news;
mod steps;

use std::os::fd::AsFd;
use std::time::Duration;

use safetimer_client::{Error, Request};
use safetimer_kernel::clock;
use safetimer_protocol::{Cause, Instant};

use crate::Job;
use crate::deadline::Deadline;
use crate::health::Health;
use crate::hooks::Promotion;
use crate::launch::Launcher;
use crate::launch::escape::Confinement;
use crate::lease::Keepers;
use crate::link::Link;
use crate::notices::Notices;
use crate::signals::Signals;
use crate::variables::{self, Variables};
pub use ending::{Ending, Outcome};
use news::{GateView, News};

/// How long the agent gets to answer a `leave`, and again to clear the member's processes away.
const CLEANUP: Duration = Duration::from_secs(1);

pub struct Life<'a> {
    job: &'a Job,
    notices: &'a mut Notices,
    /// Dropped first, so that it cannot fork the hook's process after that has been sought.
    launcher: Launcher,
    confinement: Confinement,
    promotion: Option<Promotion>,
    health: Health<'a>,
    link: Link,
    gate: GateView,
    news: News,
    variables: Variables,
    ready: bool,
    holding: bool,
    /// Set by a handover or a request to stop. It takes the place of every other deadline.
    departure: Option<Deadline>,
    /// The deadline that the agent was last given.
    told: Deadline,
    /// When the supervisor sent `leave`, and with what cause.
    left: Option<(Instant, Cause)>,
    well_since: Option<Instant>,
}

impl<'a> Life<'a> {
    pub fn begin(
        job: &'a Job,
        keepers: Option<&Keepers>,
        launcher: Launcher,
        health: Health<'a>,
        notices: &'a mut Notices,
    ) -> Result<Self, Error> {
        let role = job.role.map(|role| role.to_string());
        let request = Request::Join {
            member: job.name.map(|name| name.to_string()),
            role: role.clone(),
            pid: launcher.pid().as_raw(),
            terms: job.terms.clone(),
        };
        let note = |note| notices.say_once(note);
        let (link, joined) = Link::join(&job.run_dir, keepers, request, note)?;
        let mut variables = vec![
            (variables::MEMBER, joined.member),
            (variables::INCARNATION, joined.incarnation),
        ];
        variables.extend(role.map(|role| (variables::ROLE, role)));
        Ok(Self {
            job,
            notices,
            confinement: Confinement::new(launcher.pid()),
            launcher,
            promotion: None,
            health,
            link,
            gate: GateView::new(joined.gate, joined.timeout, keepers.is_some()),
            news: News::default(),
            variables,
            ready: false,
            holding: false,
            departure: None,
            told: Deadline::NONE,
            left: None,
            well_since: None,
        })
    }

    pub fn live(mut self, signals: &Signals) -> Ending {
        let lapsed = loop {
            self.pass_on(signals);
            self.read_news();
            let (now, end) = (clock::now(), self.gate.end());
            let give_up = self.left.map_or(Instant::NEVER, |(at, _)| at + CLEANUP);
            let over = self.news.ended.is_some() || self.news.closed || now >= give_up;
            if over || now > end || self.launcher.exit_code().is_some() {
                break now > end;
            }
            if self.left.is_none() && self.confinement.is_due(now) && self.confinement.is_broken() {
                self.confinement.halt();
                self.left = Some((now, Cause::Escaped));
                self.link
                    .send(Deadline::new(now, Cause::Escaped).request(now));
            }
            if self.left.is_none() {
                self.step(now, signals.asked_to_stop());
            }
            let due = match self.left {
                Some((at, _)) => at + CLEANUP,
                None => self.health.wake().min(self.told.at),
            };
            let notify = self.health.fd().filter(|_| self.left.is_none());
            let sources = [
                signals.as_fd(),
                self.link.as_fd(),
                notify.unwrap_or(signals.as_fd()),
            ];
            clock::wait(sources, due.min(end + Duration::from_micros(1)));
        };
        self.finish(signals, lapsed)
    }

    fn read_news(&mut self) {
        let known = self.news.epoch;
        self.news.read(&mut self.link, self.notices);
        if let (None, Some(epoch)) = (known, self.news.epoch) {
            self.variables.push((variables::EPOCH, epoch.to_string()));
        }
    }

    fn pass_on(&mut self, signals: &Signals) {
        for caught in signals.pending() {
            if self.runs_command() && !caught.from_terminal {
                self.launcher.signal(caught.signal);
            }
        }
    }

    fn runs_command(&self) -> bool {
        self.job.has_command() && self.launcher.is_released()
    }
}
