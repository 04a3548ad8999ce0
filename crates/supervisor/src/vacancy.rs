//! Keeps a member that backs off out of the line for its role, but only while another can serve.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use safetimer_client::{self as client, Change, Error, Status, Verdict, Watch};
use safetimer_kernel::clock;
use safetimer_protocol::{Instant, Name};

/// No event tells of a standby that becomes ready or ceases to be, so a vacant role is polled.
const BETWEEN_LOOKS: Duration = Duration::from_millis(50);
const BETWEEN_RETRIES: Duration = Duration::from_millis(200);

/// A thread asks the agent, which may be slow to answer. It wakes the supervisor with `SIGCHLD`.
#[derive(Clone)]
pub struct Restraint(Arc<AtomicBool>);

impl Restraint {
    /// `None` if there is no thread to be had, since to flap is better than to leave a role vacant.
    pub fn begin(run_dir: PathBuf, role: Name, span: Duration) -> Option<Self> {
        let lifted = Arc::new(AtomicBool::new(false));
        let lookout = Lookout {
            run_dir,
            role: role.to_string(),
            until: clock::now() + span,
            lifted: Arc::downgrade(&lifted),
        };
        let builder = std::thread::Builder::new().name("vacancy".into());
        builder.spawn(move || lookout.run()).ok()?;
        Some(Self(lifted))
    }

    /// Whether its time is up, or the role is vacant with no standby to take it.
    pub fn is_lifted(&self) -> bool {
        self.0.load(SeqCst)
    }
}

struct Lookout {
    run_dir: PathBuf,
    role: String,
    until: Instant,
    lifted: Weak<AtomicBool>,
}

impl Lookout {
    fn run(self) {
        while self.follow().is_err() && self.is_wanted() {
            std::thread::sleep(BETWEEN_RETRIES.min(self.left()));
        }
        self.report(true);
    }

    fn follow(&self) -> Result<(), Error> {
        // It comes first, so that no change after the status is missed.
        let mut watch = client::watch(&self.run_dir)?;
        while self.is_wanted() {
            let status = client::status(&self.run_dir)?;
            let held = (status.roles.iter()).any(|it| it.role == self.role && it.host.is_some());
            self.report(!held && !self.has_standby(&status));
            let patience = if held { Duration::MAX } else { BETWEEN_LOOKS };
            self.await_change(&mut watch, self.until.min(clock::now() + patience))?;
        }
        Ok(())
    }

    fn await_change(&self, watch: &mut Watch, until: Instant) -> Result<(), Error> {
        while let Some(event) = watch.next_event_within(until.since(clock::now()))? {
            let is_ours = matches!(event.change, Change::Role(it) if it.role == self.role);
            if is_ours || clock::now() >= until {
                break;
            }
        }
        Ok(())
    }

    fn has_standby(&self, status: &Status) -> bool {
        let alive = (status.members.iter()).filter(|it| it.verdict == Verdict::Alive);
        let mut candidacies = alive.filter_map(|it| it.candidacy.as_ref());
        candidacies.any(|it| it.role == self.role && it.state == "standby")
    }

    fn left(&self) -> Duration {
        self.until.since(clock::now())
    }

    fn is_wanted(&self) -> bool {
        !self.left().is_zero() && self.lifted.strong_count() > 0
    }

    fn report(&self, lifted: bool) {
        let before = self.lifted.upgrade().map(|it| it.swap(lifted, SeqCst));
        if lifted && before == Some(false) {
            let _it_may_signal_itself = kill(Pid::this(), Signal::SIGCHLD);
        }
    }
}
