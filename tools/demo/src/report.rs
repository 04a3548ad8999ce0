//! The results, as `safetimer demo --json` prints them. Times count from the start of the fault.

use std::time::Duration;

use serde::Serialize;

pub(crate) const VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fault {
    Partition,
    FrozenDaemon,
    FrozenService,
    StalledRing,
    Crash,
    Blip,
}

impl Fault {
    pub const ALL: [Self; 6] = [
        Self::Partition,
        Self::FrozenDaemon,
        Self::FrozenService,
        Self::StalledRing,
        Self::Crash,
        Self::Blip,
    ];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detector {
    Plain,
    SafeTimer,
}

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub version: u32,
    /// `redis` or `builtin`.
    pub service: &'static str,
    /// SafeTimer's rule.
    pub rule: &'static str,
    pub timeout_ms: f64,
    pub heartbeat_ms: f64,
    pub scenes: Vec<Scene>,
}

impl Report {
    /// Whether SafeTimer let no split-brain write through.
    pub fn promise_held(&self) -> bool {
        (self.scenes.iter()).all(|scene| scene.safetimer.split_brain_writes == 0)
    }
}

/// One fault, under both detectors.
#[derive(Clone, Debug, Serialize)]
pub struct Scene {
    pub fault: Fault,
    pub plain: Run,
    pub safetimer: Run,
}

#[derive(Clone, Debug, Serialize)]
pub struct Run {
    /// Acknowledgements seen on the wire.
    pub writes: usize,
    /// Those that a service sent after its successor's first.
    pub split_brain_writes: usize,
    /// The longest time without an acknowledgement.
    pub outage_ms: f64,
    /// How often a newly started service took over.
    pub failovers: usize,
    /// How often the run was begun again, because the primary had lost its role before the fault.
    pub false_starts: usize,
    pub start_ms: f64,
    /// Null for a crash, which does not end.
    pub fault_end_ms: Option<f64>,
    pub end_ms: f64,
    pub spans: Vec<Span>,
    pub verdicts: Vec<Verdict>,
}

/// A stretch of time in which a host kept acknowledging writes.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Span {
    pub host: String,
    pub from_ms: f64,
    pub to_ms: f64,
    pub split_brain: bool,
}

/// What the standby said of the primary. It is shown, but plays no part in the counts.
#[derive(Clone, Debug, Serialize)]
pub struct Verdict {
    pub at_ms: f64,
    pub verdict: safetimer_client::Verdict,
    /// A stable word for the reason.
    pub cause: String,
    pub reason: String,
}

pub(crate) fn millis(span: Duration) -> f64 {
    span.as_micros() as f64 / 1000.0
}

/// The milliseconds from `origin` to `time`, which may be earlier.
pub(crate) fn offset(origin: Duration, time: Duration) -> f64 {
    match time.checked_sub(origin) {
        Some(later) => millis(later),
        None => -millis(origin - time),
    }
}
