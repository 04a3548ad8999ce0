//! pgbench's summary and its `--progress` lines, from PostgreSQL 9 on.

use anyhow::Result;

use super::load::Run;
use super::results::{Measure, Results, higher, lower};
use super::scan::{groups, lines, number};

const TPS: Measure = higher("tps", "tps");
const LATENCY: Measure = lower("latency average", "ms");

fn progress(line: &str) -> Option<[f64; 3]> {
    let found: Option<[&str; 3]> = groups!(line, r"^progress: (\S+) s, (\S+) tps, lat (\S+) ms");
    found.map(|it| it.map(number))
}

pub fn text(text: &str, results: &mut Results) -> Result<()> {
    let (mut run, mut processed) = (Run::default(), 0.0);
    for (place, line) in lines(text) {
        let report = progress(line);
        let opening = [
            "pgbench (",
            "transaction type",
            "number of clients",
            "latency average",
        ];
        let second_rate = line.contains("excluding connections");
        let again = line.starts_with("tps = ") && !second_rate;
        let opens = report.is_some() || again || opening.iter().any(|it| line.starts_with(it));
        if (opens && run.has(TPS))
            || report.is_some_and(|it| run.is_past(it[0]))
            || line.starts_with("pgbench (")
        {
            run.finish(results)?;
        }
        let (key, value) = line.split_once([':', '=']).unwrap_or_default();
        let first = number(
            value
                .split([' ', '/'])
                .find(|it| !it.is_empty())
                .unwrap_or(""),
        );
        match key.trim_end() {
            "progress" => {
                let Some([second, tps, latency]) = report else {
                    continue;
                };
                run.interval(TPS, second, tps);
                // With no transaction, it prints a latency of zero.
                if tps > 0.0 {
                    run.interval(LATENCY, second, latency);
                }
            }
            "tps" if line.ends_with(')') => run.total(TPS, first),
            "latency average" => run.total(LATENCY, first),
            "transaction type" => run.set(
                "script",
                value.replace("<builtin:", "").trim_end_matches('>'),
            ),
            "number of clients" => run.set("clients", value),
            "scaling factor" => run.set("scale", value),
            "query mode" => run.set("query mode", value),
            "number of threads" => results.describe("threads", value.trim()),
            "number of transactions actually processed" => processed = first,
            "number of failed transactions" => run.operations = Some((first, first + processed)),
            "pgbench" if value.starts_with(" error:") || value.starts_with(" fatal:") => {
                // Before a run, it only complains of tables that it cannot vacuum.
                if !line.contains("does not exist")
                    || line.contains("connection")
                    || line.contains("aborted")
                {
                    run.failure.get_or_insert_with(|| value.trim().into());
                }
            }
            _ if line.starts_with("client ") && line.contains(" aborted ") => {
                run.failure = Some(line.into());
            }
            _ => continue,
        }
        if report.is_none() {
            results.stamp.line = place;
        }
    }
    run.finish(results)
}
