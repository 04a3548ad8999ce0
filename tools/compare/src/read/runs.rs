//! The record of one run of a command, as `compare --save` writes it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::tools;
use crate::data::{Dataset, Point, Series};
use crate::units::Unit;
use crate::words;

/// The key that marks a record, and holds its version.
const MARK: &str = "safetimer_run";
pub const WALL: &str = "wall time";
pub const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub safetimer_run: u32,
    pub command: String,
    /// Null if a signal ended it.
    pub exit_code: Option<i32>,
    pub wall_s: f64,
    pub cpu_s: f64,
    pub machine_cpu: Option<f64>,
    pub boot: String,
    pub machine: BTreeMap<String, String>,
    /// What it printed, if that holds results.
    pub output: Option<String>,
}

/// The results in what a benchmark printed, if it is one that we know.
pub fn tool_output(text: &str) -> Result<Option<Dataset>> {
    tools::read(&tools::plain(text))
}

pub fn recognises(text: &str) -> bool {
    let mut start = text.trim_start().lines().take(20);
    text.trim_start().starts_with('{') && start.any(|it| it.contains(&format!("\"{MARK}\"")))
}

pub fn read(text: &str) -> Result<Dataset> {
    let mut set = Dataset::default();
    for (document, line) in serde_json::Deserializer::from_str(text)
        .into_iter()
        .zip(1..)
    {
        match document {
            Err(error) if error.is_eof() && line > 1 => {
                (set.notes).warn("its last record is cut short, and is left out.".into());
            }
            other => add(other.context("this is not valid JSON")?, line, &mut set)?,
        }
    }
    Ok(set)
}

fn add(document: serde_json::Value, line: usize, set: &mut Dataset) -> Result<()> {
    ensure!(
        document[MARK] == VERSION,
        "line {line} was written by a newer version of safetimer"
    );
    let record: Record =
        serde_json::from_value(document).with_context(|| format!("line {line}"))?;
    let fact = |key: &str| record.machine.get(key).map_or("unknown", String::as_str);
    let active = record
        .machine
        .iter()
        .filter(|it| it.1.contains("Mitigation"));
    let active = Vec::from_iter(active.map(|it| it.0.as_str())).join(", ");
    set.notes.say(format!(
        "runs of `{}` on Linux {} with {} cores; mitigated: {}.",
        words::excerpt(&record.command),
        fact("kernel"),
        fact("cores"),
        if active.is_empty() {
            "nothing"
        } else {
            &active
        }
    ));
    (record.machine.iter()).for_each(|(key, value)| set.describe(key, value));
    if record.exit_code != Some(0) {
        let how = (record.exit_code).map_or("was killed".into(), |it| format!("exited with {it}"));
        (set.notes).warn(format!("run {line} {how}, and is left out."));
        let point = Point {
            line: line as u32,
            ..Point::of(f64::NAN)
        };
        (set.failures).push(Series::new(Vec::new(), "", Unit::default(), vec![point]));
        return Ok(());
    }
    if let Some(mut printed) = tool_output(record.output.as_deref().unwrap_or(""))? {
        let aborted = printed.series.is_empty();
        for point in printed.all_mut().flat_map(|it| &mut it.points) {
            (point.run, point.line) = (Some(line.to_string().into()), line as u32);
        }
        let mut notes = set.absorb(printed);
        (notes.warnings.iter_mut()).for_each(|it| *it = format!("run {line}: {it}"));
        set.notes.absorb(notes);
        if aborted {
            return Ok(());
        }
    }
    for (measure, value) in [(WALL, record.wall_s), ("CPU time", record.cpu_s)] {
        ensure!(
            value.abs() < 1e100,
            "line {line} has an impossible {measure}"
        );
        let points = vec![Point::of(value)];
        (set.series).push(Series::new(Vec::new(), measure, Unit::named("s"), points));
    }
    set.machine_cpu.extend(record.machine_cpu);
    Ok(())
}
