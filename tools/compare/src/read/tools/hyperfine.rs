//! hyperfine's `--export-json` and `--export-csv`.

use anyhow::Result;
use serde_json::Value;

use super::results::{Results, lower};
use super::scan::{floats, items};
use super::sheet;
use crate::words::{count, excerpt};

pub fn json(document: &Value, results: &mut Results) -> Result<()> {
    for result in items(&document["results"]) {
        let Some(command) = result["command"].as_str() else {
            continue;
        };
        results.unnamed();
        results.under("command", command)?;
        let mut failed = 0;
        for (run, time) in floats(&result["times"]).into_iter().enumerate() {
            if result["exit_codes"]
                .get(run)
                .is_none_or(|it| it.as_f64() == Some(0.0))
            {
                results.row(lower("time", "s"), time)?;
            } else {
                failed += 1;
                results.fail(f64::NAN)?;
            }
        }
        if failed > 0 {
            let (failed, command) = (count(failed, "failed run"), excerpt(command));
            results
                .notes()
                .warn(format!("left out {failed} of {command}."));
        }
    }
    Ok(())
}

pub fn csv(text: &str, results: &mut Results) -> Result<()> {
    /// The file does not count the runs. Unless told otherwise, hyperfine makes at least so many.
    const RUNS: f64 = 10.0;
    const COLUMNS: [&str; 8] = [
        "command", "mean", "stddev", "median", "user", "system", "min", "max",
    ];
    sheet::read(text, &COLUMNS, |row| {
        if row.get("command").eq_ignore_ascii_case("total") {
            return Ok(());
        }
        results.stamp.line = row.line;
        results.unnamed();
        results.under("command", row.get("command"))?;
        row.additions(|it| COLUMNS.contains(&it) || it.starts_with("parameter"))
            .apply(results)?;
        let (median, error) = (
            row.result("median", results),
            row.number("stddev") / RUNS.sqrt(),
        );
        results.estimate(lower("time", "s"), median, error, RUNS)
    })
}
