//! Trials in rounds, so that the machine's moods fall on every tool alike.

use std::time::Duration;

use anyhow::{Context, Result};
use safetimer_lab::now;

use super::fault::Fault;
use super::rig::Rig;
use super::setting::Setting;
use super::trial::{self, Sample};
use crate::stats::Estimate;

const SETTLING: Duration = Duration::from_secs(3);
/// A case that is spoilt this many times running would only use up the others' time.
const HOPELESS: usize = 6;

pub struct Case {
    pub setting: Setting,
    pub fault: Fault,
    wanted: usize,
    samples: Vec<Sample>,
    spoilt: usize,
    spoilt_running: usize,
}

impl Case {
    pub fn new(setting: Setting, fault: Fault, wanted: usize) -> Self {
        Self {
            setting,
            fault,
            wanted,
            samples: Vec::new(),
            spoilt: 0,
            spoilt_running: 0,
        }
    }

    pub fn delay(&self) -> Estimate {
        Estimate::in_millis(&Vec::from_iter(self.samples.iter().map(|it| it.delay)))
    }

    pub fn overlap(&self) -> String {
        let overlaps = Vec::from_iter(self.samples.iter().map(|it| it.overlap));
        match overlaps.iter().filter(|it| !it.is_zero()).count() {
            0 if overlaps.is_empty() => "no sample".into(),
            0 => "none in any trial".into(),
            n => format!(
                "{}, in {n} of {}",
                Estimate::in_millis(&overlaps),
                overlaps.len()
            ),
        }
    }

    pub fn trials(&self) -> String {
        match (self.samples.len(), self.spoilt) {
            (kept, 0) => kept.to_string(),
            (kept, spoilt) => format!("{kept}, and {spoilt} spoilt"),
        }
    }

    /// Cases with few trials are spread over all the rounds.
    fn is_due(&self, round: usize, rounds: usize) -> bool {
        let share = (self.wanted * (round + 1)).div_ceil(rounds);
        self.samples.len() < share.min(self.wanted) && self.spoilt_running < HOPELESS
    }

    fn try_once(&mut self, rigs: &mut [Rig]) -> Result<()> {
        let rig = rigs.iter_mut().find(|it| it.setting == self.setting);
        let rig = rig.context("it did not start")?;
        let side = rig.settle(now() + SETTLING).or_else(|error| {
            eprintln!("{} starts afresh: {error:#}", self.setting);
            *rig = Rig::start(self.setting)?;
            rig.settle(now() + SETTLING)
        })?;
        self.samples.push(trial::play(rig, side, self.fault)?);
        Ok(())
    }
}

/// Spoilt trials are played again, and none starts after the deadline.
pub fn run(rigs: &mut [Rig], cases: &mut [Case], deadline: Duration) {
    let rounds = cases.iter().map(|it| it.wanted).max().unwrap_or(0);
    for round in 0..rounds * 2 + 1 {
        let mut due = Vec::from_iter(cases.iter_mut().filter(|it| it.is_due(round, rounds)));
        fastrand::shuffle(&mut due);
        if !due.is_empty() {
            eprintln!("round {}: {} trials", round + 1, due.len());
        }
        for case in due {
            if now() > deadline {
                return eprintln!("out of time");
            }
            match case.try_once(rigs) {
                Ok(()) => case.spoilt_running = 0,
                Err(error) => {
                    eprintln!("{}, {:?}: spoilt: {error:#}", case.setting, case.fault);
                    case.spoilt += 1;
                    case.spoilt_running += 1;
                }
            }
        }
    }
}
