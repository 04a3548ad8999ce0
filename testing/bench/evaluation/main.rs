//! The measurements of `docs/internals/performance.md`. Tables go to standard output, and progress
//! to standard error.
//!
//!     cargo bench --bench evaluation -- [--quick] [--write] [SECTION...]
//!
//! `--quick` makes a few short trials, and `--write` puts the tables and plots into the docs.

mod blips;
mod clients;
mod detection;
mod faults;
mod load;
mod overhead;
mod report;
mod rivals;
mod scale;
mod stats;

use std::time::Duration;

use anyhow::{Context, Result};
use report::Report;
use safetimer_lab::cluster::{Cluster, smallest_lab};
use safetimer_protocol::Rule;

type Section = (&'static str, fn(&Report) -> Result<()>);

const BINARY: &str = env!("CARGO_BIN_EXE_safetimer");
const SECTIONS: [Section; 8] = [
    ("detection", detection::measure),
    ("blips", blips::measure),
    ("rivals", rivals::measure),
    ("clients", clients::measure),
    ("faults", faults::measure),
    ("overhead", overhead::measure),
    ("scale", scale::measure),
    ("load", load::measure),
];
const RULES: [Rule; 2] = [Rule::Quorum, Rule::Sent];

fn main() -> Result<()> {
    let (flags, names): (Vec<_>, Vec<_>) =
        (std::env::args().skip(1)).partition(|it| it.starts_with("--"));
    let given = |flag: &str| flags.iter().any(|it| it == flag);
    let report = Report::new(given("--quick"), given("--write"))?;
    let find = |name: &String| {
        let found = SECTIONS.into_iter().find(|(known, _)| known == name);
        found.with_context(|| format!("the sections are {:?}", SECTIONS.map(|(name, _)| name)))
    };
    let chosen = names.iter().map(find).collect::<Result<Vec<_>>>()?;
    for (name, measure) in if chosen.is_empty() {
        &SECTIONS[..]
    } else {
        &chosen
    } {
        eprintln!("{name}");
        measure(&report).context(*name)?;
    }
    Ok(())
}

/// Hosts `a` and `b`, and under `quorum` also `c`, with their agents ready.
fn start(rule: Rule, timeout: Duration) -> Result<Cluster> {
    let rule = rule.to_string();
    Cluster::configure_with(smallest_lab(&rule), &rule, timeout)?.start_agents()
}
