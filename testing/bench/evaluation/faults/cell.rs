//! The trials of one fault under one detector.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use safetimer_lab::now;
use safetimer_protocol::Rule;

use super::cases::Case;
use super::scene::Detector;
use super::trial;

const ATTEMPTS: u32 = 4;
/// Attempts that fail slowly must not use up the other cells' time.
const RETRY_WITHIN: Duration = Duration::from_secs(15);

pub struct Cell {
    detector: Detector,
    /// Why there is no such fault.
    excuse: Option<&'static str>,
    violations: usize,
    /// How many trials had each ending.
    endings: BTreeMap<&'static str, u32>,
}

impl Cell {
    pub fn new(case: &Case, detector: Detector) -> Self {
        let sent = detector == Detector::Ours(Rule::Sent);
        Self {
            detector,
            excuse: case.not_under_sent.filter(|_| sent),
            violations: 0,
            endings: BTreeMap::new(),
        }
    }

    pub fn violations(&self) -> usize {
        self.violations
    }

    /// Whether it should have a result, and every attempt failed.
    pub fn is_missing(&self) -> bool {
        self.endings.is_empty() && self.excuse.is_none()
    }

    pub fn add_trial(&mut self, case: &Case, deadline: Duration) {
        if self.excuse.is_some() {
            return;
        }
        let name = format!("{}, {}", case.name(), self.detector);
        let deadline = deadline.min(now() + RETRY_WITHIN);
        for attempt in 0..ATTEMPTS {
            if now() > deadline && (attempt > 0 || !self.endings.is_empty()) {
                return;
            }
            let trial = trial::run(case, self.detector);
            // Noise excuses nothing of ours, but must not be held against the rival.
            if trial.ending.is_ok() || self.detector != Detector::Plain {
                self.violations += trial.violations;
            }
            match trial.ending {
                Ok(ending) => {
                    eprintln!("{name}: {}, {ending}", trial.violations);
                    *self.endings.entry(ending).or_default() += 1;
                    return;
                }
                Err(error) => eprintln!("{name}: left out: {error:#}"),
            }
        }
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.violations {
            0 if self.endings.is_empty() => {
                return f.write_str(self.excuse.unwrap_or_default());
            }
            0 => f.write_str("0: ")?,
            count => write!(f, "**{count}**: ")?,
        }
        let endings = (self.endings.iter()).map(|(ending, trials)| format!("{ending} ×{trials}"));
        f.write_str(&Vec::from_iter(endings).join("; "))
    }
}
