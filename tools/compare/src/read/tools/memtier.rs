//! memtier_benchmark's table and its `--json-out-file`.

use anyhow::Result;
use serde_json::Value;

use super::load::Run;
use super::results::{Results, higher, lower};
use super::scan::{fields, float, groups, lines, moment, number, pattern, string};

/// More commands than this in one table are not memtier's.
const MOST_COMMANDS: usize = 100;

/// Hits, misses and bytes follow from the keys that were asked for, and are not compared.
fn command<'a>(run: &mut Run, name: &str, figures: impl Iterator<Item = (&'a str, f64)> + Clone) {
    let busy = figures.clone().any(|it| it.0 == "Ops/sec" && it.1 > 0.0);
    for (title, value) in figures {
        let rank = groups!(title, r"^p([\d.]{1,8})(?: Latency)?$").map(|[it]| number(it));
        let statistic = match (title, rank) {
            ("Ops/sec", _) if busy || name == "Totals" => {
                run.total(higher(&format!("{name} Ops/sec"), "ops/s"), value);
                continue;
            }
            ("Latency" | "Avg. Latency" | "Average Latency", _) if busy => "avg".into(),
            (_, Some(rank)) if busy && rank < 100.0 => format!("p{rank}"),
            _ => continue,
        };
        run.total(lower(&format!("{name} latency {statistic}"), "ms"), value);
    }
}

pub fn text(text: &str, results: &mut Results) -> Result<()> {
    let (mut run, mut titles, mut extreme, mut commands) = (Run::default(), Vec::new(), false, 0);
    for (place, line) in lines(text) {
        if let Some([count, what]) = groups!(line, r"^(\d+) +(Threads|Connections per thread)$") {
            run.set(
                if what == "Threads" {
                    "threads"
                } else {
                    "clients"
                },
                count,
            );
        } else if let Some((_, why)) = line.split_once(" handle error response: ") {
            run.failure.get_or_insert_with(|| why.into());
        } else if line.contains("RUN RESULTS")
            || line.starts_with("ALL STATS")
            || line.starts_with("AGGREGATED")
        {
            // With several runs, the best and the worst come before the average of all.
            extreme = line.contains("RUN RESULTS");
        } else if line.starts_with("Type ") && line.contains(" Ops/sec") && !extreme {
            let found = pattern!(r"\S+ Latency|\S+").find_iter(line);
            titles = found.skip(1).take(30).map(|it| it.as_str()).collect();
            (results.stamp.line, commands) = (place, 0);
        } else if !titles.is_empty() && !line.starts_with("--") && !line.is_empty() {
            let cells = Vec::from_iter(line.split_whitespace());
            let whole = cells.len() == titles.len() + 1 && commands < MOST_COMMANDS;
            if whole {
                commands += 1;
                let values = cells[1..].iter().map(|it| number(it));
                command(&mut run, cells[0], titles.iter().copied().zip(values));
            }
            if !whole || cells[0] == "Totals" {
                titles.clear();
                run.finish(results)?;
            }
        }
    }
    run.finish(results)
}

pub fn json(document: &Value, results: &mut Results) -> Result<()> {
    let all = |it: &(&String, &Value)| it.0 == "ALL STATS" || it.0.starts_with("AGGREGATED");
    let Some((_, stats)) = fields(document).find(all) else {
        return Ok(());
    };
    let mut run = Run::default();
    for setting in ["threads", "clients", "pipeline", "ratio", "data_size"] {
        run.set(setting, &string(&document["configuration"][setting]));
    }
    results.made(moment(&stats["Runtime"]["Start time"]), "");
    if stats["Runtime"]["Interrupted"] == "true" {
        run.failure = Some("it was interrupted".into());
    }
    for (name, it) in fields(stats).take(MOST_COMMANDS) {
        let figures = fields(it).chain(fields(&it["Percentile Latencies"]));
        let figures = Vec::from_iter(figures.take(100).map(|it| (it.0.as_str(), float(it.1))));
        command(&mut run, name, figures.into_iter());
    }
    let totals = &stats["Totals"];
    let errors = totals["Connection Errors"].as_f64();
    run.operations = errors.map(|it| (it, it + float(&totals["Count"])));
    let seconds = (0..).map_while(|it: u32| totals["Time-Serie"].get(it.to_string()));
    let mut seconds = Vec::from_iter(seconds);
    // The last second is cut short.
    seconds.pop();
    for (end, it) in (1..).map(f64::from).zip(seconds) {
        run.interval(higher("Totals Ops/sec", "ops/s"), end, float(&it["Count"]));
        let latency = float(&it["Average Latency"]);
        run.interval(lower("Totals latency avg", "ms"), end, latency);
    }
    run.finish(results)
}
