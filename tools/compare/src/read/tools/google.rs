//! Google Benchmark's JSON, CSV and console table. A repetition is a run.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use serde_json::Value;

use super::results::{Measure, Results, higher, lower, unsaid};
use super::scan::{fields, float, groups, items, lines, moment, number, string};
use super::sheet::{self, Additions};
use crate::words;

/// What a row holds that is no measurement.
const DESCRIPTIVE: [&str; 6] = [
    "family_index",
    "per_family_instance_index",
    "repetitions",
    "repetition_index",
    "threads",
    "iterations",
];

#[derive(Default)]
struct Row {
    line: u32,
    /// Without the aggregate's suffix.
    name: String,
    /// Such as `mean`; empty for a repetition.
    aggregate: String,
    /// For an aggregate, how many repetitions it is of.
    repetitions: f64,
    unit: String,
    figures: Vec<(String, f64)>,
    error: Option<String>,
    additions: Additions,
}

/// A row's name without the suffix of a built-in aggregate, and that aggregate.
pub fn split_aggregate(name: &str) -> (&str, &str) {
    let aggregates = ["mean", "median", "stddev", "cv", "BigO", "RMS"];
    let split = name
        .rsplit_once('_')
        .filter(|it| aggregates.contains(&it.1));
    split.unwrap_or((name, ""))
}

impl Row {
    fn named(whole: &str, line: u32, repetitions: f64, unit: &str) -> Self {
        let (name, aggregate) = split_aggregate(whole);
        let (name, aggregate, unit) = (name.into(), aggregate.into(), unit.into());
        Self {
            line,
            name,
            aggregate,
            repetitions,
            unit,
            ..Self::default()
        }
    }

    fn measure<'a>(&'a self, name: &'a str) -> Measure<'a> {
        match name {
            "real_time" | "cpu_time" => lower(name, &self.unit),
            "bytes_per_second" => higher(name, "B/s"),
            "items_per_second" => higher(name, "items/s"),
            _ => unsaid(name, ""),
        }
    }
}

/// Aggregates count only for a benchmark whose repetitions were not reported.
fn report(mut rows: Vec<Row>, results: &mut Results) -> Result<()> {
    // A benchmark of a mean may itself be called `BM_mean`. An aggregate comes with a deviation.
    let spread = rows
        .iter()
        .filter(|it| it.aggregate == "stddev" || it.aggregate.is_empty());
    let repeated = HashSet::<String>::from_iter(spread.map(|it| it.name.clone()));
    for it in rows.iter_mut().filter(|it| !repeated.contains(&it.name)) {
        if it.aggregate == "mean" || it.aggregate == "median" {
            it.name = format!("{}_{}", it.name, std::mem::take(&mut it.aggregate));
        }
    }
    let of = |aggregate: &'static str| rows.iter().filter(move |it| it.aggregate == aggregate);
    let detailed = HashSet::<_>::from_iter(of("").map(|it| &it.name));
    let mut deviations = HashMap::<_, Vec<&Row>>::new();
    of("stddev")
        .rev()
        .for_each(|it| deviations.entry(&it.name).or_default().push(it));
    for row in of("").chain(of("mean").filter(|it| !detailed.contains(&it.name))) {
        results.stamp.line = row.line;
        results.about(&[("benchmark", &row.name)])?;
        row.additions.apply(results)?;
        if let Some(error) = &row.error {
            results.failure(error)?;
            continue;
        }
        let deviation = deviations
            .get_mut(&row.name)
            .filter(|_| row.aggregate == "mean");
        let deviation = deviation.and_then(Vec::pop);
        for (place, (name, value)) in row.figures.iter().enumerate() {
            let same = deviation
                .and_then(|it| it.figures.get(place))
                .filter(|it| it.0 == *name);
            let error = same.map_or(f64::NAN, |it| it.1 / row.repetitions.sqrt());
            results.estimate(row.measure(name), *value, error, row.repetitions)?;
        }
    }
    Ok(())
}

pub fn json(document: &Value, results: &mut Results) -> Result<()> {
    let all = items(&document["benchmarks"]);
    if document["context"]["mhz_per_cpu"].is_number() {
        results.recognised();
    }
    if !all
        .iter()
        .any(|it| !float(&it["cpu_time"]).is_nan() && it["name"].is_string())
    {
        return Ok(());
    }
    results.made(moment(&document["context"]["date"]), "");
    for key in ["host_name", "num_cpus", "library_build_type"] {
        results.describe(key, &string(&document["context"][key]));
    }
    let row = |it: &Value| {
        let repetitions = float(it.get("repetitions").unwrap_or(&it["iterations"]));
        let mut row = Row::named(
            &string(&it["name"]),
            0,
            repetitions,
            it["time_unit"].as_str().unwrap_or("ns"),
        );
        if it["run_type"].is_string() && it["run_name"].is_string() {
            row.name = string(&it["run_name"]).into();
            row.aggregate = string(&it["aggregate_name"]).into();
        }
        let measured =
            fields(it).filter(|it| !float(it.1).is_nan() && !DESCRIPTIVE.contains(&it.0.as_str()));
        row.figures = measured.map(|it| (it.0.clone(), float(it.1))).collect();
        row.figures
            .sort_by_key(|it| (it.0 != "real_time", it.0 != "cpu_time"));
        row.error = (it["error_occurred"] == true).then(|| string(&it["error_message"]).into());
        row
    };
    report(
        all.iter()
            .filter(|it| it["skipped"] != true)
            .map(row)
            .collect(),
        results,
    )
}

pub fn csv(text: &str, results: &mut Results) -> Result<()> {
    let mut rows = Vec::new();
    let columns = [
        "name",
        "iterations",
        "realtime",
        "cputime",
        "bytespersecond",
    ];
    let worded = [
        "name",
        "iterations",
        "timeunit",
        "label",
        "erroroccurred",
        "errormessage",
    ];
    let standard = [
        "real_time",
        "cpu_time",
        "bytes_per_second",
        "items_per_second",
    ];
    sheet::read(text, &columns, |it| {
        let unit = Some(it.get("timeunit"))
            .filter(|it| !it.is_empty())
            .unwrap_or("ns");
        let mut row = Row::named(it.get("name"), it.line, it.number("iterations"), unit);
        let standard = |folded: &str| standard.into_iter().find(|it| words::fold(it) == folded);
        row.additions = it.additions(|it| worded.contains(&it) || standard(it).is_some());
        if words::YES.is(it.get("erroroccurred")) {
            row.error = Some(it.get("errormessage").into());
        } else if words::SUMMARY.is(&row.name) && it.get("timeunit").is_empty()
            || row.repetitions.is_nan()
            || it.result("realtime", results).is_nan()
        {
            return Ok(());
        }
        let described = |name: &str| {
            words::DATE.ends(name) || words::RUN.is(name) || words::COMMIT.within(name)
        };
        for (name, folded, cell) in it
            .cells()
            .filter(|it| !worded.contains(&it.1) && !described(it.0))
        {
            row.figures
                .push((standard(folded).unwrap_or(name).into(), it.parse(cell)));
        }
        rows.push(row);
        Ok(())
    })?;
    report(rows, results)
}

/// A counter as the console shortens it, as in `5.38G/s`. Bytes go by 1024, with or without an `i`.
fn counter(name: &str, text: &str) -> Option<(String, f64)> {
    let [digits, prefix, binary] = groups!(
        text,
        r"^(-?[\d.]+(?:e[-+]?\d+)?)([kKMGTmunp]?)(i?)B?(?:/s|s)?$"
    )?;
    let base: f64 = if binary == "i" || name == "bytes_per_second" {
        1024.0
    } else {
        1000.0
    };
    let power = "pnum kMGT"
        .find(&prefix.replace('K', "k"))
        .filter(|_| !prefix.is_empty());
    let value = number(digits) * base.powi(power.map_or(0, |it| it as i32 - 4));
    Some((words::excerpt(name), value))
}

fn counters(rest: &str, titles: &[&str]) -> Vec<(String, f64)> {
    let cells = Vec::from_iter(rest.split_whitespace());
    let one = |(place, cell): (usize, &&str)| match (cell.split_once('='), titles.get(place)) {
        (Some((name, value)), _) => counter(name, value),
        (None, Some(title)) => counter(title, cell),
        // Before 1.5, these two had no names.
        _ if cell.ends_with("B/s") => counter("bytes_per_second", cell),
        _ if cells.get(place + 1) == Some(&"items/s") => counter("items_per_second", cell),
        _ => None,
    };
    cells.iter().enumerate().filter_map(one).collect()
}

pub fn text(text: &str, results: &mut Results) -> Result<()> {
    let (mut rows, mut titles) = (Vec::new(), None);
    for (place, line) in lines(text) {
        if let Some([rest]) = groups!(
            line,
            r"^Benchmark +Time(?:\(ns\))? +CPU(?:\(ns\))? +Iterations(.*)"
        ) {
            titles = Some(Vec::from_iter(
                rest.split_whitespace()
                    .filter(|it| *it != "UserCounters..."),
            ));
        }
        let Some(titles) = &titles else { continue };
        if let Some([name, real, unit, cpu, iterations, rest]) = groups!(
            line,
            r"^(\S.*?) +([\d.e+]+) (ns|us|ms|s) +([\d.e+]+) [num]?s +(\d+)(.*)"
        ) {
            let mut row = Row::named(name, place, number(iterations), unit);
            row.figures = vec![
                ("real_time".into(), number(real)),
                ("cpu_time".into(), number(cpu)),
            ];
            row.figures.extend(counters(rest, titles));
            rows.push(row);
        } else if let Some((name, error)) = line.split_once("ERROR OCCURRED:") {
            let error = Some(error.trim_matches([' ', '\'']).into());
            rows.push(Row {
                error,
                ..Row::named(name.trim(), place, 0.0, "")
            });
        }
    }
    report(rows, results)
}
