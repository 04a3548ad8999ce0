//! The paper's ping-pong, unprotected and under each rule and scope.

mod bare;
mod block;
mod ends;
mod pair;
pub mod programs;

use std::time::Instant;

use anyhow::Result;
use block::{Figures, LOADS, Load, Samples};
use ends::SIZES;
use pair::{Case, SCOPES, Scope};
use safetimer_protocol::Rule;

use crate::RULES;
use crate::report::Report;
use crate::stats::Estimate;

/// Enough to run every program.
const TIMED: [Case; 3] = [
    Case::Protected(Rule::Quorum, Scope::Address),
    Case::Protected(Rule::Sent, Scope::Process),
    Case::InDoubt,
];

pub fn measure(report: &Report) -> Result<()> {
    if let Ok(part) = std::env::var(ends::VARIABLE) {
        return ends::play(&part);
    }
    let start = Instant::now();
    let protected = (RULES.iter()).flat_map(|rule| SCOPES.map(|it| Case::Protected(*rule, it)));
    let calm = Vec::from_iter([Case::Unprotected, Case::Bare].into_iter().chain(protected));

    let mut programs = Vec::new();
    for case in TIMED {
        eprintln!("programs: {case}");
        match programs::measure(case, report.size(15, 2)) {
            Ok(rows) => programs.extend(rows),
            Err(error) => eprintln!("{case} is left out: {error:#}"),
        }
    }

    let mut samples = Samples::default();
    for block in 1..=report.size(41, 2) {
        eprintln!("block {block}, after {:.0?}", start.elapsed());
        if let Err(error) = block::measure(&mut samples, &calm, 5) {
            eprintln!("the rest of the block is left out: {error:#}");
        }
    }

    let header = ["case", "8 B", "4 KB", "64 KB", "blocks"];
    for (load, Load { table, unit, .. }) in LOADS.into_iter().enumerate() {
        let (unit, decimals) = unit;
        let label = format!("unprotected, {unit}");
        let mut rows = vec![row(label, &samples.unprotected, load, decimals)];
        for case in calm.iter().copied().chain([Case::InDoubt]) {
            let ratios = samples.ratios.iter().filter(|(of, _)| *of == case);
            let label = match case {
                Case::Unprotected => "a second unprotected pair".into(),
                _ => case.to_string(),
            };
            rows.push(row(label, &Vec::from_iter(ratios.map(|it| it.1)), load, 3));
        }
        report.table(table, &header, &rows)?;
    }
    report.table("programs", &programs::HEADER, &programs)
}

fn row(label: String, blocks: &[Figures], load: usize, decimals: usize) -> Vec<String> {
    let cell = |size: usize| Estimate::of(blocks.iter().map(|it| it[size][load]));
    let cells = (0..SIZES.len()).map(|size| format!("{:.decimals$}", cell(size)));
    ([label].into_iter().chain(cells))
        .chain([blocks.len().to_string()])
        .collect()
}
