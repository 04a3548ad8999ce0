//! sysbench's report and its `--report-interval` lines, from 0.4 to 1.1.

use anyhow::Result;

use super::load::Run;
use super::results::{Measure, Results, higher, lower};
use super::scan::{groups, lines, number, pattern};

const EVENTS: Measure = higher("events per second", "events/s");
const TRANSACTIONS: Measure = higher("transactions", "tps");
const QUERIES: Measure = higher("queries", "qps");
const READ: Measure = higher("read", "MiB/s");
const WRITTEN: Measure = higher("written", "MiB/s");
const TRANSFERRED: Measure = higher("transferred", "MiB/s");

#[derive(Default)]
struct Report {
    run: Run,
    seconds: f64,
    events: Option<f64>,
    transactions: f64,
    /// Whether it has printed totals, so that whatever opens a run opens the next.
    summed_up: bool,
}

impl Report {
    fn progress(&mut self, second: f64, rest: &str) {
        let pairs = pattern!(r"([a-z]+)(?: \(ms,(\d+)%\))?: +([\d.]+)(?:ms \((\d+)%\))?( MiB/s)?");
        for found in pairs.captures_iter(rest) {
            let value = number(&found[3]);
            let percentile = found.get(2).or(found.get(4));
            let name = format!("latency p{}", percentile.map_or("", |it| it.as_str()));
            let measure = match &found[1] {
                "thds" | "threads" => {
                    self.run.set("threads", &found[3]);
                    continue;
                }
                "tps" => TRANSACTIONS,
                "qps" => QUERIES,
                "eps" => EVENTS,
                "reads" if found.get(5).is_some() => READ,
                "writes" if found.get(5).is_some() => WRITTEN,
                _ if percentile.is_some() && value > 0.0 => lower(&name, "ms"),
                _ => continue,
            };
            self.run.interval(measure, second, value);
        }
        if let Some([rate]) = groups!(rest, r"^([\d.]+) MiB/sec") {
            self.run.interval(TRANSFERRED, second, number(rate));
        }
    }

    fn total(&mut self, key: &str, value: &str) {
        let [first, unit, rate] =
            groups!(value, r"^([\d.]+) ?(ms|s)?(?: *\( *([\d.]+) per sec)?").unwrap_or([""; 3]);
        let (first, rate) = (number(first), number(rate));
        let latency = |name| lower(name, if unit.is_empty() { "ms" } else { unit });
        match key {
            "transactions" => {
                self.transactions = first;
                self.run.total(TRANSACTIONS, rate);
            }
            "queries" | "read/write requests" => self.run.total(QUERIES, rate),
            "ignored errors" | "deadlocks" => {
                self.run.operations = Some((first, first + self.transactions));
            }
            "events per second" | "events/s (eps)" | "Total operations" => {
                self.run
                    .total(EVENTS, if rate.is_nan() { first } else { rate });
            }
            "read, MiB/s" => self.run.total(READ, first),
            "written, MiB/s" => self.run.total(WRITTEN, first),
            "total time" | "time elapsed" => self.seconds = first,
            "total number of events" => self.events = Some(first),
            // Zero is all that two decimals leave of a short time.
            "avg" if first > 0.0 => self.run.total(latency("latency avg"), first),
            _ => match groups!(key, r"^(?:approx\. +)?(\d+)(?:th)? percentile$") {
                Some([rank]) if first > 0.0 => {
                    self.run.total(latency(&format!("latency p{rank}")), first);
                }
                _ => return,
            },
        }
        self.summed_up |= self.events.is_some() || self.run.has(TRANSACTIONS);
    }

    fn finish(&mut self, results: &mut Results) -> Result<()> {
        let mut report = std::mem::take(self);
        let counted = report.run.has(EVENTS) || report.run.has(TRANSACTIONS);
        if let Some(events) = report.events.filter(|_| !counted) {
            report.run.total(EVENTS, events / report.seconds);
        }
        report.run.finish(results)
    }
}

pub fn text(text: &str, results: &mut Results) -> Result<()> {
    let mut report = Report::default();
    for (place, line) in lines(text) {
        let (key, value) = line.split_once(':').unwrap_or_default();
        let progress = groups!(line, r"^\[ *(\d+)s ?\] (.*)")
            .filter(|it: &[&str; 2]| !it[1].starts_with("queue"));
        let opens = progress.is_some() || key == "Number of threads";
        if pattern!(r"^sysbench \d").is_match(line)
            || (opens && report.summed_up)
            || progress.is_some_and(|it| report.run.is_past(number(it[0])))
            || (key == "transactions" && report.run.has(TRANSACTIONS))
            || (key == "total time" && report.events.is_some())
            || (key == "events per second" && report.summed_up)
        {
            report.finish(results)?;
        }
        if let Some([second, rest]) = progress {
            report.progress(number(second), rest);
        } else if let Some([rate]) = groups!(line, r"^[\d.]+ Mi?B transferred \(([\d.]+) Mi?B/sec")
        {
            report.run.total(TRANSFERRED, number(rate));
        } else if line == "Threads started!" {
            report.run.started = true;
        } else if let Some([mode]) = groups!(line, r"^Doing (.*) test$") {
            report.run.set("mode", mode);
        } else {
            match key {
                "Number of threads" => report.run.set("threads", value),
                "block size" => report.run.set("block size", value),
                "operation" => report.run.set("mode", value),
                "Prime numbers limit" => report.run.set("primes", value),
                "FATAL" => drop(
                    report
                        .run
                        .failure
                        .get_or_insert_with(|| value.trim().into()),
                ),
                "" => continue,
                _ => report.total(key, value.trim()),
            }
            results.stamp.line = place;
        }
    }
    report.finish(results)
}
