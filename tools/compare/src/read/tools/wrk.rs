//! The report of wrk and wrk2.

use anyhow::Result;

use super::load::Run;
use super::results::{Measure, Results, higher, lower};
use super::scan::{groups, lines, number};

const RATE: Measure = higher("Requests/sec", "req/s");

fn latency<'a>(name: &'a str, unit: &'a str) -> Measure<'a> {
    lower(name, if unit == "m" { "min" } else { unit })
}

pub fn text(text: &str, results: &mut Results) -> Result<()> {
    let (mut run, mut is_wrk) = (Run::default(), false);
    // Other load generators print a line of `Requests/sec:` too, among lines of their own.
    let bare = text
        .lines()
        .all(|it| it.trim().is_empty() || it.contains("/sec:"));
    for (place, line) in lines(text) {
        if let Some([url]) = groups!(line, r"^Running \S+ test @ (\S+)") {
            run.finish(results)?;
            run.set("url", url);
            run.started = true;
        } else if let Some([threads, all]) = groups!(line, r"^(\d+) threads and (\d+) connections")
        {
            results.describe("threads", threads);
            run.set("connections", all);
        } else if line.starts_with("Thread Stats") {
            is_wrk = true;
        } else if let Some([value, unit]) = groups!(line, r"^Latency +([\d.]+)(us|ms|s|m|h) ") {
            // With no response at all, the average is zero.
            if is_wrk && number(value) > 0.0 {
                run.total(latency("Latency avg", unit), number(value));
            }
        } else if let Some([rank, value, unit]) =
            groups!(line, r"^(50|99)(?:\.000)?% +([\d.]+)(us|ms|s|m|h)$")
        {
            let name = format!("Latency p{rank}");
            // wrk2 may go on to latencies that are not corrected for the requests that it held back.
            if is_wrk && number(value) > 0.0 && !run.has(latency(&name, unit)) {
                run.total(latency(&name, unit), number(value));
            }
        } else if let Some([requests]) = groups!(line, r"^(\d+) requests in \S+, \S+ read") {
            is_wrk = true;
            run.operations = Some((0.0, number(requests)));
        } else if let Some(counts) = line.strip_prefix("Socket errors:") {
            let counts = counts
                .split([' ', ','])
                .filter_map(|it| it.parse::<f64>().ok());
            let errors: f64 = counts.sum();
            run.operations = run.operations.map(|it| (it.0 + errors, it.1 + errors));
        } else if let Some(errors) = line.strip_prefix("Non-2xx or 3xx responses:") {
            run.operations = run.operations.map(|it| (it.0 + number(errors), it.1));
        } else if let Some(rate) = line
            .strip_prefix("Requests/sec:")
            .filter(|_| is_wrk || bare)
        {
            results.stamp.line = place;
            run.total(RATE, number(rate));
            run.finish(results)?;
        } else if line.starts_with("unable to connect to ") {
            run.failure = Some(line.into());
            run.finish(results)?;
        }
    }
    run.finish(results)
}
