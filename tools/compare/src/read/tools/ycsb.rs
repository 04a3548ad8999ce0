//! The output of YCSB, from 0.1 to 0.17. A file may hold several runs.

use std::collections::BTreeMap;

use anyhow::Result;

use super::results::{Results, unsaid};
use crate::units::Unit;
use crate::words::count;

/// `[READ], AverageLatency(us), 38.4`
struct Figure<'a> {
    operation: &'a str,
    name: &'a str,
    value: f64,
    line: usize,
}

fn figure(line: &str, number: usize) -> Option<Figure<'_>> {
    let (operation, rest) = line.trim_start().strip_prefix('[')?.split_once("],")?;
    let (name, value) = rest.split_once(',')?;
    let value = value.trim().replace(',', ".").parse::<f64>().ok()?;
    (value.abs() < 1e100).then_some(Figure {
        operation,
        name: name.trim(),
        value,
        line: number + 1,
    })
}

#[derive(Default)]
struct Run<'a> {
    command: &'a str,
    started: bool,
    crashed: bool,
    figures: Vec<Figure<'a>>,
}

impl Run<'_> {
    /// Each operation's failures, by its return codes or else by its section of failures.
    fn failures(&self) -> BTreeMap<&str, f64> {
        let (mut by_code, mut by_section) = (BTreeMap::new(), BTreeMap::new());
        for it in self.figures.iter().filter(|it| it.value > 0.0) {
            if let Some(code) = it.name.strip_prefix("Return=") {
                if !["OK", "0", "BATCHED_OK"].contains(&code) {
                    *by_code.entry(it.operation).or_default() += it.value;
                }
            } else if let Some(operation) = it.operation.strip_suffix("-FAILED")
                && it.name == "Operations"
            {
                by_section.insert(operation, it.value);
            }
        }
        by_section.extend(by_code);
        by_section
    }

    fn announce(&self, results: &mut Results) -> Result<()> {
        let arguments = Vec::from_iter(self.command.split_whitespace());
        let mut workload = "";
        for pair in arguments.windows(2) {
            match (pair[0], pair[1].split_once('=')) {
                ("-P", _) if workload.is_empty() => {
                    workload = pair[1].rsplit('/').next().unwrap_or("");
                }
                ("-db" | "-threads" | "-target", _) => results.describe(&pair[0][1..], pair[1]),
                // Other properties may be passwords.
                ("-p", Some((key, value))) if key.ends_with("count") || key == "target" => {
                    results.describe(key, value);
                }
                _ => {}
            }
        }
        let phase = if arguments.contains(&"-load") {
            "load"
        } else {
            ""
        };
        results.unnamed();
        results.under("ycsb file", workload)?;
        results.under("phase", phase)
    }

    fn report(&self, results: &mut Results) -> Result<()> {
        self.announce(results)?;
        let has = |operation: &str, name: &str| {
            (self.figures.iter()).any(|it| it.operation == operation && it.name.starts_with(name))
        };
        let idle = |it: &Figure| it.name.starts_with("Throughput") && it.value == 0.0;
        let latencies = self.figures.iter().any(|it| it.name.contains("Latency"));
        let cut_short = self.started && !(latencies && has("OVERALL", "Throughput"));
        if self.figures.is_empty() || cut_short || self.crashed || self.figures.iter().any(idle) {
            let why = match self.crashed {
                true => "a client thread died",
                false => "it printed no full result",
            };
            return results.failure(&format!("YCSB aborted, and {why}"));
        }
        let failures = self.failures();
        let failed: f64 = failures.values().sum();
        let returns = self
            .figures
            .iter()
            .filter(|it| it.name.starts_with("Return="));
        let all = returns.map(|it| it.value).sum::<f64>().max(failed);
        // Old versions time failed operations together with the rest.
        let apart = |operation: &str| {
            let section = format!("{operation}-");
            (self.figures.iter()).any(|it| it.operation.starts_with(&section))
        };
        for (operation, number) in &failures {
            let fate = match apart(operation) {
                true => "Its latency and throughput count only those that succeeded",
                false => "Its latencies include them, and are left out",
            };
            results.notes().warn(format!(
                "{number} {operation} operations failed in the run at line {}. {fate}.",
                self.figures[0].line
            ));
        }
        results.stamp.line = self.figures[0].line as u32;
        results.operations(failed, all.max(1.0))?;
        for it in &self.figures {
            let broken = it.operation.ends_with("-FAILED")
                || failures.keys().any(|operation| {
                    let code = it.operation.strip_prefix(operation);
                    code.is_some_and(|code| match code {
                        "" => !apart(operation),
                        _ => code.starts_with('-') && code != "-MODIFY-WRITE",
                    })
                });
            let latency = it.name.starts_with("AverageLatency") || it.name.contains("Percentile");
            let value = match it.operation {
                "OVERALL" if it.name.starts_with("Throughput") && failed > 0.0 => {
                    it.value * (1.0 - failed / all)
                }
                "OVERALL" if failed == 0.0 => it.value,
                _ if latency && !broken && !it.operation.ends_with("CLEANUP") => it.value,
                _ => continue,
            };
            if it.name.ends_with("PercentileLatency(ms)") {
                results
                    .notes()
                    .say("its percentiles are rounded down to whole milliseconds.".into());
            }
            results.stamp.line = it.line as u32;
            let measure = format!("{} {}", it.operation, it.name);
            results.row(unsaid(&measure, &Unit::split_name(it.name).1.symbol), value)?;
        }
        Ok(())
    }
}

pub fn text(text: &str, results: &mut Results) -> Result<()> {
    let marks = ["[OVERALL],", "[READ],", "[UPDATE],", "YCSB Client "];
    if !(text.lines()).any(|line| marks.iter().any(|it| line.trim_start().starts_with(it))) {
        return Ok(());
    }
    let (mut runs, mut run) = (Vec::new(), Run::default());
    for (number, line) in text.lines().enumerate() {
        let found = figure(line, number).filter(|it| it.name.parse::<f64>().is_err());
        let command = line.strip_prefix("Command line:");
        let repeated = found.as_ref().is_some_and(|new| {
            let same = |it: &Figure| (it.operation, it.name) == (new.operation, new.name);
            run.figures.first().is_some_and(same)
        });
        let starts = line.starts_with("Starting test");
        if repeated || ((starts || command.is_some()) && (run.started || !run.figures.is_empty())) {
            runs.push(std::mem::take(&mut run));
        }
        run.figures.extend(found);
        run.command = command.unwrap_or(run.command);
        run.started |= starts;
        run.crashed |= line.starts_with("Exception in thread");
        if let Some(version) = line.strip_prefix("YCSB Client ") {
            results.describe("YCSB", version.trim());
        }
    }
    runs.push(run);
    results.notes().say(format!(
        "{} of YCSB; minima, maxima, clean-up and garbage collection are not compared.",
        count(runs.len(), "run")
    ));
    runs.iter().try_for_each(|run| run.report(results))
}
