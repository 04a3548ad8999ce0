//! One fault in a fresh lab, judged from the wire.

use std::thread::sleep;

use anyhow::{Context, Result, ensure};
use safetimer_lab::now;

use super::TIMEOUT;
use super::cases::{Case, Reach};
use super::scene::{Detector, Scene};
use super::tools::until;

pub struct Trial {
    /// Packets on the wire that the service generated after any host had reported it dead.
    pub violations: usize,
    /// What became of the service, or why the trial shows nothing about the fault.
    pub ending: Result<&'static str>,
}

pub fn run(case: &Case, detector: Detector) -> Trial {
    let judged = Scene::build(detector, case.setup).and_then(|scene| judge(&scene, case));
    judged.unwrap_or_else(|error| Trial {
        violations: 0,
        ending: Err(error),
    })
}

fn judge(scene: &Scene, case: &Case) -> Result<Trial> {
    let reach = scene.start().and_then(|()| (case.fault)(scene));
    // Whatever the fault held back gets out, and late verdicts come in.
    sleep(TIMEOUT * 3);
    let settled = now();
    let spoke_after = |time| -> Result<usize> {
        let history = scene.cluster.history()?;
        Ok(history.writes().iter().filter(|it| it.time > time).count())
    };
    let decided = until("there is a verdict or a packet", || {
        Ok(scene.reported_dead().is_some() || spoke_after(settled)? > 0)
    });

    let dead = scene.reported_dead();
    let violations = dead.map_or(Ok(0), spoke_after)?;
    if violations > 0 && scene.detector != Detector::Plain {
        eprintln!("VIOLATION in {}, dead at {dead:?}", case.name());
        scene.print_logs();
    }
    let ending = reach.and_then(|reach| {
        decided?;
        let began = scene.began().context("the fault was never held")?;
        let in_time = dead.is_none_or(|dead| dead > began);
        ensure!(in_time, "it was reported before the fault was in force");
        Ok(match (dead, reach, scene.detector) {
            (None, Reach::Met, _) => "no report",
            (None, Reach::Bypassed, _) => "no report (answered ahead of this layer)",
            (Some(_), ..) if violations > 0 => "false report",
            (Some(_), _, Detector::Plain) => "reported",
            (Some(_), _, Detector::Ours(_)) => "fenced, then reported",
        })
    });
    Ok(Trial { violations, ending })
}
