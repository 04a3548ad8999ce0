//! The text of `go test -bench`.

use std::collections::HashMap;

use anyhow::Result;

use super::results::{Measure, Results};
use super::scan::lines;
use crate::units::Better;

/// `BenchmarkName-8  1000  1726 ns/op  24 B/op`, as the name and each value with its unit.
fn result(line: &str) -> Option<(&str, Vec<(f64, &str)>)> {
    let fields = Vec::from_iter(
        line.trim_start()
            .strip_prefix("Benchmark")?
            .split_whitespace(),
    );
    let [name, iterations, values @ ..] = &fields[..] else {
        return None;
    };
    iterations.parse::<u64>().ok()?;
    let mut found = Vec::new();
    for pair in values.chunks(2) {
        let [value, unit] = pair else { return None };
        let value = value.parse::<f64>().ok()?;
        if unit.parse::<f64>().is_ok() {
            return None;
        }
        found.push((value, *unit));
    }
    (!found.is_empty()).then_some((name, found))
}

/// The directions that `Unit` lines give, wherever they stand.
fn directions(text: &str) -> HashMap<&str, Better> {
    let declared = text.lines().filter_map(|it| it.strip_prefix("Unit "));
    let directions = declared.filter_map(|line| {
        let unit = line.split_whitespace().next()?;
        let higher = line.contains("better=higher").then_some(Better::Higher);
        Some((
            unit,
            higher.or(line.contains("better=lower").then_some(Better::Lower))?,
        ))
    });
    directions.collect()
}

pub fn text(text: &str, results: &mut Results) -> Result<()> {
    if !lines(text).any(|it| result(it.1).is_some() || it.1.contains("--- FAIL: Benchmark")) {
        return Ok(());
    }
    let (directions, mut package, mut running) = (directions(text), "", "");
    let about = |results: &mut Results, package: &str, name: &str| {
        results.unnamed();
        results.under("pkg", package)?;
        results.identified("benchmark", name)
    };
    for (place, line) in lines(text) {
        results.stamp.line = place;
        if let Some((name, values)) = result(line) {
            about(results, package, name)?;
            running = "";
            for (value, unit) in values {
                let each = unit.ends_with("/op").then_some(Better::Lower);
                let better = directions.get(unit).copied().or(each);
                let name = if unit == "ns/op" { "value" } else { unit };
                results.row(Measure { name, unit, better }, value)?;
            }
        } else if let Some((_, name)) = line.split_once("--- FAIL: ") {
            let name = name.split(' ').next().unwrap_or(name);
            about(
                results,
                package,
                name.strip_prefix("Benchmark").unwrap_or(name),
            )?;
            results.failure(&format!("line {place} says so"))?;
        } else if line.starts_with("panic:")
            || line.starts_with("fatal error:")
            || line.ends_with("[build failed]")
        {
            about(results, package, running)?;
            results.failure(line)?;
        } else if let Some(name) = line.strip_prefix("Benchmark") {
            running = name.split_whitespace().next().unwrap_or("");
            if line.contains("panic:") {
                about(results, package, running)?;
                results.failure(line)?;
            }
        } else if let Some((key, value)) = line.split_once(": ") {
            match key {
                "pkg" => package = value.trim(),
                "commit" => results.made(None, value.trim()),
                _ if key.bytes().all(|it| it.is_ascii_lowercase()) && key != "date" => {
                    results.describe(key, value.trim());
                }
                _ => {}
            }
        }
    }
    Ok(())
}
