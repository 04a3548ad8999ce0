//! The paper's fault table: a delay or a drop at each layer, under a plain timeout and both rules.
//!
//! `FAULTS=ring,sender agent` keeps the cases whose names contain one of the texts. An empty text
//! keeps all, also in a quick run.

mod cases;
mod causes;
mod cell;
mod detour;
mod disk;
mod java;
mod pump;
mod receiver;
mod scene;
mod sender;
mod tap;
mod tools;
mod tracer;
mod trial;

use std::thread::scope;
use std::time::Duration;

use anyhow::{Result, ensure};
use safetimer_agent::config::DEFAULT_TIMEOUT;
use safetimer_lab::now;
use safetimer_protocol::Rule;

use crate::report::Report;
use cases::{CASES, Case};
use cell::Cell;
use scene::Detector;

const TIMEOUT: Duration = DEFAULT_TIMEOUT;
const FAULT: Duration = TIMEOUT.saturating_mul(2);
const DETECTORS: [Detector; 3] = [
    Detector::Plain,
    Detector::Ours(Rule::Quorum),
    Detector::Ours(Rule::Sent),
];
const QUICK: &str = "sender agent delay,qdisc drop,ring delay,netfilter drop";
/// Past this, cells that have a result get no further trial.
const BUDGET: Duration = Duration::from_secs(200);

pub fn measure(report: &Report) -> Result<()> {
    let wanted = std::env::var("FAULTS").unwrap_or_else(|_| report.size("", QUICK).into());
    let chosen = |case: &&Case| wanted.split(',').any(|text| case.name().contains(text));
    let row = |case| (case, DETECTORS.map(|detector| Cell::new(case, detector)));
    let mut rows = Vec::from_iter(CASES.iter().filter(chosen).map(row));
    ensure!(!rows.is_empty(), "no case matches FAULTS={wanted}");

    let deadline = now() + BUDGET;
    for _ in 0..report.size(3, 1) {
        for (case, cells) in &mut rows {
            play(case, cells, deadline);
        }
    }

    for (case, cells @ [_, ours @ ..]) in &rows {
        let clean = ours.iter().all(|cell| cell.violations() == 0);
        ensure!(clean, "a dead member spoke in `{}`", case.name());
        let whole = !cells.iter().any(Cell::is_missing);
        ensure!(whole, "no trial of `{}` succeeded", case.name());
    }

    let table = rows.iter().map(|(case, cells)| {
        let labels = [case.side, case.layer, case.how].map(String::from);
        let results = cells.iter().map(Cell::to_string);
        labels.into_iter().chain(results).collect()
    });
    let header = [
        "side",
        "layer",
        "fault",
        "plain timeout",
        "`quorum`",
        "`sent`",
    ];
    report.table("faults", &header, &Vec::from_iter(table))
}

fn play(case: &Case, cells: &mut [Cell], deadline: Duration) {
    let side_by_side = if case.alone { 1 } else { cells.len() };
    for batch in cells.chunks_mut(side_by_side) {
        scope(|threads| {
            for cell in batch {
                threads.spawn(move || cell.add_trial(case, deadline));
            }
        });
    }
}
