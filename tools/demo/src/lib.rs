//! What `safetimer demo` does: plays the same faults under a plain timeout and under SafeTimer,
//! each time in a fresh lab, and judges both from the packets on the wire.

pub mod command;
pub mod plain;
pub mod service;

mod clients;
mod cluster;
mod judge;
mod play;
mod report;

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use safetimer_protocol::{Rule, Timing};

use report::{Detector, Fault, Report, Run};
use service::Service;

/// The host that has the service when a fault begins.
const PRIMARY: &str = "primary";
/// The host that watches it.
const STANDBY: &str = "standby";
/// The third voter of the `quorum` rule. It runs only an agent, and nothing under the plain timeout.
const WITNESS: &str = "witness";

const TIMEOUTS: RangeInclusive<Duration> = Duration::from_millis(20)..=Duration::from_millis(500);
/// How long a step may take. Generous, because the machine may be busy.
const PATIENCE: Duration = Duration::from_secs(10);

/// What all the runs of one demo have in common.
struct Demo {
    /// This program, which is also the plain daemon and the built-in service.
    tools: PathBuf,
    safetimer: PathBuf,
    service: Service,
    timing: Timing,
}

impl Demo {
    /// Fails with a list of what this machine lacks.
    fn new(service: Service, timeout: Duration) -> Result<Self> {
        ensure!(
            TIMEOUTS.contains(&timeout),
            "the demo's timeout must be between {:?} and {:?}",
            TIMEOUTS.start(),
            TIMEOUTS.end()
        );
        if let Err(needs) = safetimer_lab::preflight() {
            bail!("the demo runs as root on Linux, in a lab of private hosts.\nHere, {needs}");
        }
        let tools = std::env::current_exe().context("cannot find this program's own file")?;
        let safetimer = tools.with_file_name("safetimer");
        ensure!(safetimer.exists(), "the demo needs {}", safetimer.display());
        Ok(Self {
            tools,
            safetimer,
            service,
            timing: timing(timeout),
        })
    }

    /// The settings, with no scenes yet.
    fn report(&self) -> Report {
        Report {
            version: report::VERSION,
            service: self.service.name(),
            rule: "quorum",
            timeout_ms: report::millis(self.timing.timeout),
            heartbeat_ms: report::millis(self.timing.interval()),
            scenes: Vec::new(),
        }
    }

    /// Plays one fault under one detector.
    fn play(&self, fault: Fault, detector: Detector) -> Result<Run> {
        // Flattened, so that a broken pipe in the lab is not taken for a reader who has left.
        play::play(self, fault, detector).map_err(|error| anyhow!("{error:#}"))
    }

    /// The unit of the schedule. A short timeout does not make a service start any sooner.
    fn beat(&self) -> Duration {
        self.timing.timeout.max(Duration::from_millis(100))
    }
}

/// Both detectors take their timeout and their heartbeat interval from here.
fn timing(timeout: Duration) -> Timing {
    Timing::with_defaults(Rule::Quorum, timeout)
}
