//! airspeed velocity's results, versions 1 and 2. A file is one commit in one environment.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Map, Value};

use super::results::{Measure, Results, lower, unsaid};
use super::scan::{fields, float, floats, items, moment, string};
use crate::data::{Dataset, Series};
use crate::read::json;
use crate::read::limits::MOST_SERIES;
use crate::stats::median_error;
use crate::units::Unit;
use crate::words;

const MACHINE: &str = "asv machine";
const VERSION: &str = "benchmark version ";

/// A benchmark's kind is the start of its function's name, in either of asv's spellings.
fn measure(name: &str) -> Measure<'static> {
    let function = name.rsplit('.').next().unwrap_or(name).to_lowercase();
    if function.starts_with("time") {
        lower("value", "s")
    } else if function.starts_with("mem") || function.starts_with("peakmem") {
        lower("value", "bytes")
    } else {
        unsaid("value", "")
    }
}

/// The name of one combination of parameters, as asv prints it. The last parameter varies fastest.
fn case(name: &str, parameters: &[Value], mut place: usize) -> String {
    let mut values = Vec::new();
    for choices in parameters
        .iter()
        .rev()
        .map(items)
        .filter(|it| !it.is_empty())
    {
        let value = string(&choices[place % choices.len()]);
        // An object's address differs from run to run.
        values.push(value.split(" at 0x").next().unwrap_or("").to_owned());
        place /= choices.len();
    }
    values.reverse();
    match values.is_empty() {
        true => name.into(),
        false => format!("{name}({})", values.join(", ")),
    }
}

/// A benchmark's entry in the shape of version 1's longest form.
fn entry(document: &Value, stored: &Value) -> Value {
    let columns = items(&document["result_columns"]);
    match stored {
        Value::Array(cells) if !columns.is_empty() => {
            let named = columns
                .iter()
                .zip(cells)
                .map(|it| (string(it.0).into(), it.1.clone()));
            Map::from_iter(named).into()
        }
        Value::Object(_) => stored.clone(),
        _ => Map::from_iter([("result".into(), stored.clone())]).into(),
    }
}

fn result(
    measure: Measure,
    entry: &Value,
    place: usize,
    value: f64,
    results: &mut Results,
) -> Result<()> {
    let stat = |name: &str| {
        let old = entry["stats"].get(place).unwrap_or(&entry["stats"]);
        float(
            entry[format!("stats_{name}")]
                .get(place)
                .unwrap_or(&old[name]),
        )
    };
    match floats(&entry["samples"][place]) {
        samples if samples.len() > 1 => results.samples(measure, &samples, value),
        _ => {
            let error = median_error(stat("q_75") - stat("q_25"), stat("repeat"));
            results.estimate(measure, value, error, stat("repeat"))
        }
    }
}

/// A skipped benchmark has NaN, and a failed one null.
pub fn json(document: &Value, results: &mut Results) -> Result<()> {
    if !document["commit_hash"].is_string()
        || !document["results"].is_object()
        || !document["params"].is_object()
    {
        return Ok(());
    }
    results.recognised();
    results.made(moment(&document["date"]), &string(&document["commit_hash"]));
    let machine = string(&document["params"]["machine"]);
    let environment = string(document.get("env_name").unwrap_or(&document["python"]));
    for (name, stored) in fields(&document["results"]) {
        let entry = entry(document, stored);
        let version = string(
            entry
                .get("version")
                .unwrap_or(&document["benchmark_version"][name]),
        );
        let version = words::excerpt(&version);
        results.describe(&format!("The code of {}", words::excerpt(name)), &version);
        results.stamp.setting = (!version.is_empty()).then(|| format!("{VERSION}{version}").into());
        let parameters = items(&entry["params"]);
        let cases = parameters
            .iter()
            .fold(1usize, |all, it| all.saturating_mul(items(it).len()));
        ensure!(
            parameters.len() <= 100 && cases <= MOST_SERIES,
            "a benchmark has more than the limit of 100 parameters, or of {MOST_SERIES} cases"
        );
        // A failure of all cases is written once.
        let (values, repeats) = match &entry["result"] {
            Value::Array(values) => (&values[..], 1),
            single => (
                std::slice::from_ref(single),
                if single.is_null() { cases } else { 1 },
            ),
        };
        let values = std::iter::repeat_n(values, repeats).flatten();
        for (place, value) in values.enumerate() {
            results.about(&[
                ("benchmark", &*case(name, parameters, place)),
                (MACHINE, &machine),
            ])?;
            results.under("environment", &environment)?;
            match value {
                Value::Null => results.failure("asv has no result")?,
                _ => result(measure(name), &entry, place, float(value), results)?,
            }
        }
    }
    results.stamp.setting = None;
    Ok(())
}

/// Whether a file in a folder of results only describes them.
pub fn is_description(path: &Path) -> bool {
    let described = |folder: &Path| folder.join("machine.json").is_file();
    let mut folders = path
        .parent()
        .and_then(|it| it.read_dir().ok())
        .into_iter()
        .flatten()
        .flatten();
    path.ends_with("machine.json")
        || (path.ends_with("benchmarks.json") && folders.any(|it| described(&it.path())))
}

/// Applies the `benchmarks.json` beside these results or above them. It has each benchmark's unit,
/// and its version: as in asv, a folder's results of other code than today's do not count.
pub fn annotate(set: &mut Dataset, path: &Path) {
    if !set.fixed.contains(MACHINE) {
        return;
    }
    let path = path.canonicalize().unwrap_or_default();
    let folders = [path.join("results")]
        .into_iter()
        .chain(path.ancestors().take(3).map(Path::to_owned));
    let mut texts = folders.filter_map(|it| fs::read_to_string(it.join("benchmarks.json")).ok());
    let list = texts.find_map(|it| serde_json::from_str(&json::standard(&it)).ok());
    let list: Value = list.unwrap_or_default();
    let about = |series: &Series| {
        let name = series.label("benchmark").unwrap_or("");
        &list[name.split('(').next().unwrap_or(name)]
    };
    let mut stale = std::collections::BTreeSet::new();
    for series in set.series.iter_mut().chain(&mut set.failures) {
        let about = about(series);
        if let Some(unit) = about["unit"]
            .as_str()
            .filter(|it| *it != "unit" && !series.unit.is_stated())
        {
            series.unit = Unit::named(&words::excerpt(unit));
        }
        if let Some(version) = about["version"].as_str().filter(|_| path.is_dir()) {
            let (current, all) = (
                format!("{VERSION}{}", words::excerpt(version)),
                series.points.len(),
            );
            series
                .points
                .retain(|it| it.setting.as_deref().is_none_or(|it| it == current));
            if series.points.len() < all {
                stale.extend(series.label("benchmark").map(String::from));
            }
        }
    }
    if !stale.is_empty() {
        let names = words::list(stale);
        (set.notes).warn(format!(
            "left out results from before the code of these benchmarks changed: {names}."
        ));
    }
}
