//! JMH's JSON, CSV and text. A fork is a run, and its iterations are samples of it.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::Value;

use super::results::{Measure, Results, higher, lower, unsaid};
use super::scan::{fields, float, floats, groups, items, lines, number, string};
use super::sheet::{self, Additions};
use crate::stats::t_critical;
use crate::words;

#[derive(Default)]
struct Benchmark {
    name: String,
    mode: String,
    threads: String,
    parameters: Vec<(String, String)>,
    additions: Additions,
}

impl Benchmark {
    fn announce(&self, results: &mut Results) -> Result<()> {
        let given = self.parameters.iter().filter(|it| it.1 != "N/A");
        let mut labels = Vec::from_iter(given.map(|it| (it.0.as_str(), it.1.as_str())));
        labels.sort_unstable();
        labels.insert(0, ("benchmark", &self.name));
        labels.extend([("JMH mode", &*self.mode), ("threads", &*self.threads)]);
        results.about(&labels)?;
        self.additions.apply(results)
    }

    /// The main score if `secondary` is empty. Of the rest, only figures for each operation count:
    /// a profiler's totals and rates rise when the code gets faster.
    fn measure<'a>(&self, secondary: &'a str, unit: &'a str) -> Option<Measure<'a>> {
        let name = secondary.rsplit('·').next().unwrap_or(secondary);
        let percentile = name.starts_with("p0.") || name == "p1.00";
        match name {
            "" if self.mode == "thrpt" => Some(higher("value", unit)),
            "" => Some(lower("value", unit)),
            _ if name.contains("churn") || (percentile && name != "p0.99") => None,
            _ if unit.ends_with("/op") => Some(lower(name, unit)),
            _ => unit.starts_with("ops/").then_some(unsaid(name, unit)),
        }
    }

    /// A score with half the width of its 99.9% interval.
    fn score(
        &self,
        secondary: &str,
        unit: &str,
        figures: [f64; 3],
        results: &mut Results,
    ) -> Result<()> {
        let (Some(measure), [score, reach, samples]) = (self.measure(secondary, unit), figures)
        else {
            return Ok(());
        };
        self.announce(results)?;
        let error = match samples >= 2.0 {
            true => reach / t_critical(0.001, samples.floor() - 1.0),
            false => f64::NAN,
        };
        results.estimate(measure, score, error, samples)
    }
}

/// The mean of each iteration of each fork.
fn forks(metric: &Value) -> Vec<Vec<f64>> {
    let mean = |histogram: &Value| {
        let bins = items(histogram)
            .iter()
            .map(|it| (float(&it[0]), float(&it[1])));
        bins.clone().map(|it| it.0 * it.1).sum::<f64>() / bins.map(|it| it.1).sum::<f64>()
    };
    let sampled = items(&metric["rawDataHistogram"]).iter();
    let sampled = sampled.map(|fork| items(fork).iter().map(mean).collect());
    items(&metric["rawData"])
        .iter()
        .map(floats)
        .chain(sampled)
        .collect()
}

pub fn json(document: &Value, results: &mut Results) -> Result<()> {
    for it in items(document)
        .iter()
        .filter(|it| it["primaryMetric"].is_object())
    {
        let parameters = fields(&it["params"]).map(|it| (it.0.clone(), string(it.1).into()));
        let benchmark = Benchmark {
            name: string(&it["benchmark"]).into(),
            mode: words::fold(&string(&it["mode"])),
            threads: string(&it["threads"]).into(),
            parameters: parameters.collect(),
            ..Benchmark::default()
        };
        results.describe("JDK", &string(&it["jdkVersion"]));
        benchmark.announce(results)?;
        let secondary = fields(&it["secondaryMetrics"]).map(|it| (it.0.as_str(), it.1));
        for (name, metric) in [("", &it["primaryMetric"])].into_iter().chain(secondary) {
            let (unit, forks) = (string(&metric["scoreUnit"]), forks(metric));
            if forks.is_empty() {
                let samples = float(&it["forks"]).max(1.0) * float(&it["measurementIterations"]);
                let figures = [
                    float(&metric["score"]),
                    float(&metric["scoreError"]),
                    samples,
                ];
                benchmark.score(name, &unit, figures, results)?;
            } else if let Some(measure) = benchmark.measure(name, &unit) {
                (forks.iter()).try_for_each(|it| results.samples(measure, it, f64::NAN))?;
            }
        }
    }
    Ok(())
}

pub fn csv(text: &str, results: &mut Results) -> Result<()> {
    let own = [
        "benchmark",
        "mode",
        "threads",
        "samples",
        "score",
        "scoreerror999",
        "unit",
    ];
    sheet::read(text, &["benchmark", "mode", "score", "unit"], |row| {
        let (whole, mode) = (row.get("benchmark"), words::fold(row.get("mode")));
        if !["thrpt", "avgt", "sample", "ss"].contains(&&*mode) {
            return Ok(());
        }
        let (name, secondary) = whole.split_once(':').unwrap_or((whole, ""));
        let given = row
            .cells()
            .filter(|it| it.1.starts_with("param") && !it.2.is_empty());
        let parameter = |(title, _, value): (&str, &str, &str)| {
            (
                title
                    .split_once([':', ' '])
                    .map_or(title, |it| it.1)
                    .trim()
                    .into(),
                value.into(),
            )
        };
        let benchmark = Benchmark {
            name: name.into(),
            mode,
            threads: row.get("threads").into(),
            parameters: given.map(parameter).collect(),
            additions: row.additions(|it| own.contains(&it) || it.starts_with("param")),
        };
        results.stamp.line = row.line;
        let score = if secondary.is_empty() {
            row.result("score", results)
        } else {
            row.number("score")
        };
        let figures = [score, row.number("scoreerror999"), row.number("samples")];
        benchmark.score(secondary, row.get("unit"), figures, results)
    })
}

/// What JMH prints while it runs.
#[derive(Default)]
struct Log<'a> {
    benchmark: Benchmark,
    fork: Vec<f64>,
    unit: &'a str,
    /// The names, spelled backwards, of the benchmarks whose iterations were seen.
    seen: BTreeSet<String>,
}

fn backwards(name: &str) -> String {
    name.chars().rev().collect()
}

impl<'a> Log<'a> {
    fn end_fork(&mut self, results: &mut Results) -> Result<()> {
        let fork = std::mem::take(&mut self.fork);
        match self.benchmark.measure("", self.unit) {
            Some(measure) if !fork.is_empty() => {
                self.benchmark.announce(results)?;
                self.seen.insert(backwards(&self.benchmark.name));
                results.samples(measure, &fork, f64::NAN)
            }
            _ => Ok(()),
        }
    }

    /// The full name of a benchmark that the closing table has shortened, as in `o.d.Codec.encode`.
    fn full_name(&self, short: &str) -> Option<String> {
        let parts = Vec::from_iter(short.split('.').skip_while(|it| it.len() == 1));
        let end = backwards(&parts.join("."));
        let mut later = self.seen.range(end.clone()..).take(100);
        let found = later.find(|it| {
            it.strip_prefix(&end)
                .is_some_and(|it| it.is_empty() || it.starts_with('.'))
        });
        found.map(|it| backwards(it))
    }

    fn read(&mut self, line: &'a str, results: &mut Results) -> Result<()> {
        if line.ends_with("<failure>") || line.starts_with("<forked VM failed") {
            self.fork.clear();
            self.benchmark.announce(results)?;
            return results.failure("JMH reports a failure");
        }
        if let Some([score, unit]) = groups!(line, r"^Iteration +\d+: +([\d.,]+) .*?(\S+/\S+)$") {
            if !self.benchmark.name.is_empty() {
                self.fork.push(number(score));
                self.unit = unit;
            }
        } else if let Some((key, value)) =
            line.strip_prefix("# ").and_then(|it| it.split_once(": "))
        {
            self.end_fork(results)?;
            let first = value.split([' ', ',']).next().unwrap_or("");
            match (key, first) {
                ("Threads", _) => self.benchmark.threads = first.into(),
                ("Benchmark mode", "Throughput") => self.benchmark.mode = "thrpt".into(),
                ("Benchmark mode", "Average") => self.benchmark.mode = "avgt".into(),
                ("Benchmark mode", "Sampling") => self.benchmark.mode = "sample".into(),
                ("Benchmark mode", _) => self.benchmark.mode = "ss".into(),
                ("Benchmark", _) => {
                    self.benchmark.name = value.into();
                    self.benchmark.parameters.clear();
                }
                ("Parameters", _) => {
                    let list = value.strip_prefix('(').and_then(|it| it.strip_suffix(')'));
                    let pairs = list
                        .unwrap_or(value)
                        .split(", ")
                        .filter_map(|it| it.split_once(" = "));
                    self.benchmark.parameters =
                        pairs.map(|it| (it.0.into(), it.1.into())).collect();
                }
                _ => {}
            }
        }
        Ok(())
    }
}

pub fn text(text: &str, results: &mut Results) -> Result<()> {
    let (mut log, mut titles, mut headed) = (Log::default(), Vec::new(), false);
    for (place, line) in lines(text) {
        log.read(line, results)?;
        results.stamp.line = place;
        if line.contains("Benchmark ") && line.contains(" Mode ") {
            headed = true;
            log.end_fork(results)?;
            let parameters = line
                .split_whitespace()
                .filter_map(|it| it.strip_prefix('(')?.strip_suffix(')'));
            titles = parameters.collect();
        }
        // Terminals mangle the ± in many ways.
        let Some([whole, values, mode, samples, score, reach, unit]) = groups!(
            line,
            r"^(?:\* +)?(\S+) +(.*? )?(thrpt|avgt|sample|ss) +(\d+ +)?(\d+[.,]\d+|\S+ (?:10\S+|0)) +",
            r"(?:(?:[^\d\s]{1,4} *)?(\d+[.,]\d+|NaN) +)?([^\d\s]\S*)(?:\s.*)?$"
        ) else {
            continue;
        };
        if !headed && !whole.contains('.') {
            continue;
        }
        let (short, secondary) = whole.split_once(':').unwrap_or((whole, ""));
        let logged = log.full_name(short);
        if logged.is_some() && secondary.is_empty() {
            continue;
        }
        let mut cells = Vec::from_iter(values.split_whitespace());
        if cells.len() != titles.len() {
            cells = values
                .split("  ")
                .map(str::trim)
                .filter(|it| !it.is_empty())
                .collect();
        }
        let title = |at: usize| {
            titles
                .get(at)
                .map_or(format!("parameter {}", at + 1), |it| it.to_string())
        };
        let benchmark = Benchmark {
            threads: if logged.is_some() {
                log.benchmark.threads.clone()
            } else {
                String::new()
            },
            name: logged.unwrap_or(short.into()),
            mode: mode.into(),
            parameters: cells
                .iter()
                .enumerate()
                .map(|it| (title(it.0), it.1.to_string()))
                .collect(),
            ..Benchmark::default()
        };
        if number(score).is_nan() && secondary.is_empty() {
            let short = words::excerpt(short);
            (results.notes()).warn(format!(
                "{short} is too small for its unit, and is left out; give JMH -tu ns."
            ));
        }
        benchmark.score(
            secondary,
            unit,
            [score, reach, samples].map(number),
            results,
        )?;
    }
    log.end_fork(results)
}
