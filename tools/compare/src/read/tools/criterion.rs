//! criterion's text, the files in `target/criterion`, and the messages of `cargo criterion`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::Value;

use super::results::{Measure, Results, lower};
use super::scan::{float, floats, groups, lines, number, string};
use super::sheet;
use crate::data::Label;
use crate::units::Unit;

const TIME: Measure = lower("value", "ns");
/// Where the number of samples is not given. Its intervals come from a bootstrap, and are normal.
const SAMPLES: f64 = 100.0;
/// The width of a 95% interval, in standard errors.
const WIDTH: f64 = 3.92;

pub fn text(text: &str, results: &mut Results) -> Result<()> {
    let (mut above, mut running) = ("", None);
    for (place, line) in lines(text) {
        results.stamp.line = place;
        let found: Option<[&str; 7]> = groups!(
            line,
            r"^(.*?)\s*time: +\[([\d.]+) (\S+) ([\d.]+) (\S+) ([\d.]+) (\S+)\]"
        );
        if let Some([name, figures @ ..]) = found {
            // Whatever a terminal makes of the µ.
            let unit = |it: &str| Unit::named(if it.is_ascii() { it } else { "us" }).scale;
            let [low, value, high] =
                [0, 2, 4].map(|it| number(figures[it]) * unit(figures[it + 1]) * 1e9);
            // A long name has a line of its own.
            results.about(&[("benchmark", if name.is_empty() { above } else { name })])?;
            results.estimate(TIME, value, (high - low) / WIDTH, SAMPLES)?;
            running = None;
        } else if let Some([name]) = groups!(
            line,
            r"^Benchmarking (.+?)(?:: (?:Warming up|Collecting|Analyzing).*)?$"
        ) {
            (running, above) = (Some(name), name);
        } else if line.starts_with("thread '") && line.contains("panicked at") {
            if let Some(name) = running.take() {
                results.about(&[("benchmark", name)])?;
                results.failure("it panicked")?;
            }
        } else if !line.is_empty() {
            above = line;
        }
    }
    Ok(())
}

pub fn json(document: &Value, results: &mut Results) -> Result<()> {
    let each = |times: &str, iterations: &str| {
        let both = floats(&document[times])
            .into_iter()
            .zip(floats(&document[iterations]));
        Vec::from_iter(both.map(|it| it.0 / it.1))
    };
    if document["reason"] == "benchmark-complete" {
        results.about(&[("benchmark", string(&document["id"]))])?;
        let (unit, typical) = (
            string(&document["unit"]),
            float(&document["typical"]["estimate"]),
        );
        let samples = each("measured_values", "iteration_count");
        return results.samples(lower("value", &unit), &samples, typical);
    }
    results.unnamed();
    results.samples(TIME, &each("times", "iters"), f64::NAN)?;
    let typical = [&document["slope"], &document["mean"]]
        .into_iter()
        .find(|it| it.is_object());
    match typical {
        // The file of the same name in `change` holds ratios, and has no deviation.
        Some(it) if document["std_dev"].is_object() => {
            let [value, error] = ["point_estimate", "standard_error"].map(|key| float(&it[key]));
            results.estimate(TIME, value, error, SAMPLES)
        }
        _ => Ok(()),
    }
}

pub fn csv(text: &str, results: &mut Results) -> Result<()> {
    let mut all = BTreeMap::<_, Vec<f64>>::new();
    sheet::read(
        text,
        &["group", "samplemeasuredvalue", "iterationcount"],
        |row| {
            let parts = ["group", "function", "value"].map(|it| row.get(it));
            let name = Vec::from_iter(parts.into_iter().filter(|it| !it.is_empty())).join("/");
            let time = row.result("samplemeasuredvalue", results) / row.number("iterationcount");
            all.entry((name, row.get("unit").to_owned()))
                .or_default()
                .push(time);
            Ok(())
        },
    )?;
    for ((name, unit), times) in all {
        results.about(&[("benchmark", name)])?;
        results.samples(lower("value", &unit), &times, f64::NAN)?;
    }
    Ok(())
}

/// The benchmark that a file of `target/criterion` belongs to.
fn identify(path: &Path) -> Option<String> {
    let name = path.file_name()?;
    let estimates = name == "estimates.json" && !path.with_file_name("sample.json").exists();
    if name != "sample.json" && !estimates {
        return None;
    }
    let text = fs::read_to_string(path.with_file_name("benchmark.json")).ok()?;
    let about: Value = serde_json::from_str(&text).ok()?;
    about["full_id"].as_str().map(String::from)
}

/// Of a folder's files, those that hold criterion's results, each with its labels. That is the
/// latest run of each benchmark, or with `baselines`, every distinct one that was saved.
pub fn choose(paths: &[PathBuf], baselines: bool) -> Vec<(PathBuf, Vec<Label>)> {
    let mut benchmarks = BTreeMap::<_, Vec<(String, &PathBuf)>>::new();
    for path in paths {
        if let Some((name, folder)) = identify(path).zip(path.parent()) {
            let baseline = folder.file_name().unwrap_or_default().display().to_string();
            (benchmarks.entry((folder.parent(), name)).or_default()).push((baseline, path));
        }
    }
    let mut chosen = Vec::new();
    for ((_, name), mut saved) in benchmarks {
        let benchmark = Label::new("benchmark", &name);
        saved.sort_by_key(|it| (it.0 != "new", it.0 == "base"));
        if !baselines {
            chosen.push((saved[0].1.clone(), vec![benchmark]));
            continue;
        }
        // Each run is written to `new`, and then copied to its baseline, which is `base` unless named.
        saved.sort_by_key(|it| (it.0 == "base", it.0 == "new"));
        let mut seen = Vec::new();
        for (baseline, path) in saved {
            let content = fs::read(path).unwrap_or_default();
            if !seen.contains(&content) {
                seen.push(content);
                let labels = vec![benchmark.clone(), Label::new("baseline", &baseline)];
                chosen.push((path.clone(), labels));
            }
        }
    }
    chosen
}
