//! pytest-benchmark's JSON and its table. A session is a run, and counts by its median.

use anyhow::Result;
use serde_json::Value;

use super::results::{Results, lower};
use super::scan::{float, floats, grouped, groups, items, lines, moment, pattern, string};
use crate::stats::median_error;

fn summary(unit: &str, get: impl Fn(&str) -> f64, results: &mut Results) -> Result<()> {
    let (measure, rounds) = (lower("value", unit), get("rounds"));
    match (get("median"), get("iqr")) {
        (median, range) if !(median + range).is_nan() => {
            results.estimate(measure, median, median_error(range, rounds), rounds)
        }
        (median, _) => {
            let value = [get("mean"), median, get("min")]
                .into_iter()
                .find(|it| !it.is_nan());
            let error = get("stddev") / rounds.sqrt();
            results.estimate(measure, value.unwrap_or(f64::NAN), error, rounds)
        }
    }
}

pub fn json(document: &Value, results: &mut Results) -> Result<()> {
    if document["machine_info"].is_object() && document["benchmarks"].is_array() {
        results.recognised();
    }
    for it in items(&document["benchmarks"])
        .iter()
        .filter(|it| float(&it["stats"]["rounds"]) > 0.0)
    {
        results.made(
            moment(&document["datetime"]),
            &string(&document["commit_info"]["id"]),
        );
        results.describe(
            "Python",
            &string(&document["machine_info"]["python_version"]),
        );
        results.describe(
            "cpu",
            &string(&document["machine_info"]["cpu"]["brand_raw"]),
        );
        let whole = string(it.get("fullname").unwrap_or(&it["name"]));
        let (module, name) = whole.split_once("::").unwrap_or(("", &whole));
        results.about(&[("module", module), ("benchmark", name)])?;
        let stats = &it["stats"];
        match floats(&stats["data"]) {
            rounds if rounds.is_empty() => summary("s", |key| float(&stats[key]), results)?,
            rounds => results.samples(lower("value", "s"), &rounds, float(&stats["median"]))?,
        }
    }
    Ok(())
}

pub fn text(text: &str, results: &mut Results) -> Result<()> {
    let (mut unit, mut titles) = ("", Vec::new());
    // Each figure is followed by its ratio to the best, and the title of OPS by its unit.
    let aside = pattern!(r" +\((?:>?[\d.,]+|inf|\w*ops/s)\)");
    for (place, line) in lines(text) {
        results.stamp.line = place;
        if let Some([found, rest]) = groups!(line, r"^Name \(time in (\w+)\)(.*)") {
            unit = found;
            titles = aside
                .replace_all(rest, "")
                .split_whitespace()
                .map(str::to_lowercase)
                .collect();
        } else if let Some([name, why]) =
            groups!(line, r"^(?:FAILED|ERROR) [^ :]+::(\S+)(?: - (.*))?")
        {
            results.about(&[("benchmark", name.rsplit("::").next().unwrap_or(name))])?;
            results.failure(if why.is_empty() {
                "pytest reports a failure"
            } else {
                why
            })?;
        } else if line.is_empty() || line.starts_with("Legend") {
            titles.clear();
        } else if !titles.is_empty() {
            let line = aside.replace_all(line, "");
            let cells = Vec::from_iter(line.split_whitespace());
            let (name, figures) = cells.split_at(cells.len().saturating_sub(titles.len()));
            if !name.is_empty() && !name[0].starts_with("--") {
                results.about(&[("benchmark", name.join(" "))])?;
                let column = |title: &str| titles.iter().position(|it| it == title);
                summary(
                    unit,
                    |it| column(it).map_or(f64::NAN, |it| grouped(figures[it])),
                    results,
                )?;
            }
        }
    }
    Ok(())
}
