//! One incarnation, from its join until its processes are gone.

mod departure;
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
use crate::family::Family;
use crate::health::Health;
use crate::hooks::Promotion;
use crate::launch::Launcher;
use crate::lease::{Keeper, Keepers};
use crate::link::Link;
use crate::notices::Notices;
use crate::signals::{Caught, Signals};
use crate::variables::{self, Variables};
use departure::{Departure, GatedCgroup};
pub use ending::{Ending, Outcome};
use news::{GateView, News};

/// How long the agent gets to answer a `leave`, and again to clear the member's processes away.
const CLEANUP: Duration = Duration::from_secs(1);

pub struct Life<'a> {
    job: &'a Job,
    notices: &'a mut Notices,
    /// Dropped first, so that it cannot fork the hook's process after that has been sought.
    launcher: Launcher,
    family: Family,
    gated: Option<GatedCgroup>,
    promotion: Option<Promotion>,
    health: Health<'a>,
    link: Link,
    gate: GateView,
    news: News,
    variables: Variables,
    ready: bool,
    holding: bool,
    /// Its deadline takes the place of every other.
    departure: Option<Departure>,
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
            family: Family::gather(launcher.pid()),
            gated: GatedCgroup::of(launcher.pid()),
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
            // A signal that has ended the command is then sure to be seen with its exit.
            let exit = self.launcher.exit_code();
            let caught = Vec::from_iter(signals.pending());
            self.read_news();
            let (now, end) = (clock::now(), self.gate.end());
            let give_up = self.left.map_or(Instant::NEVER, |(at, _)| at + CLEANUP);
            let over = self.news.ended.is_some() || self.news.closed || now >= give_up;
            if !over && now <= end && self.left.is_none() && self.departure.is_none() {
                self.plan_departure(now, signals, exit);
            }
            self.pass_on(caught);
            if over || now > end || (exit.is_some() && self.departure.is_none()) {
                break now > end;
            }
            if self.left.is_none() {
                self.step(now);
            }
            // The signal of an exit that has come since may have been taken above.
            match (exit, self.launcher.exit_code()) {
                (_, Some(_)) if self.left.is_some() => break false,
                (None, Some(_)) => continue,
                _ => self.reap(),
            }
            let due = match (self.left, &self.departure) {
                (Some((at, _)), _) => at + CLEANUP,
                (None, Some(departure)) => departure.wake,
                (None, None) => self.health.wake().min(self.told.at),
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

    fn pass_on(&mut self, caught: impl IntoIterator<Item = Caught>) {
        for caught in caught {
            if self.runs_command() && !caught.from_terminal {
                self.launcher.signal(caught.signal);
            }
        }
    }

    fn reap(&mut self) {
        self.family.reap(|| {
            let hook = self.promotion.as_mut().and_then(Promotion::pid);
            let keeper = self.link.keeper().map(Keeper::pid);
            let own = [Some(self.launcher.pid()), hook, keeper, self.health.pid()];
            own.into_iter().flatten().collect()
        });
    }

    fn runs_command(&self) -> bool {
        self.job.has_command() && self.launcher.is_released()
    }
}
