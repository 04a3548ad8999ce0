//! The formats that benchmarks write. Each says what its units are, which way is better, and what
//! was repeated, so nothing here is guessed.

mod action;
pub mod asv;
mod cargo;
pub mod criterion;
mod fio;
mod go;
mod google;
mod hyperfine;
mod iperf;
mod jmh;
mod load;
mod memtier;
mod pgbench;
mod pytest;
mod results;
mod scan;
mod sheet;
mod sysbench;
mod wrk;
mod ycsb;

use std::borrow::Cow;

use anyhow::{Context, Result};
use serde_json::Value;

use super::json;
use crate::data::{Dataset, Point};
use results::Results;

/// A format's name, words of which its files hold at least one, and its reader. A reader passes
/// over whatever is not its own.
type Format<Input> = (
    &'static str,
    &'static [&'static str],
    fn(&Input, &mut Results) -> Result<()>,
);

#[rustfmt::skip]
const JSON: [Format<Value>; 10] = [
    ("JMH's JSON", &["\"primaryMetric\""], jmh::json),
    ("Google Benchmark's JSON", &["\"cpu_time\"", "\"mhz_per_cpu\""], google::json),
    ("pytest-benchmark's JSON", &["\"rounds\"", "\"machine_info\""], pytest::json),
    ("criterion's JSON", &["\"iters\"", "\"point_estimate\"", "\"benchmark-complete\""], criterion::json),
    ("asv's results", &["\"commit_hash\""], asv::json),
    ("github-action-benchmark's data", &["\"benches\"", "\"lastUpdate\""], action::json),
    ("hyperfine's JSON", &["\"times\""], hyperfine::json),
    ("fio's JSON", &["\"fio version\""], fio::json),
    ("iperf3's JSON", &["\"bits_per_second\"", "\"intervals\""], iperf::json),
    ("memtier_benchmark's JSON", &["\"Ops/sec\""], memtier::json),
];

#[rustfmt::skip]
const CSV: [Format<str>; 4] = [
    ("hyperfine's CSV", &["stddev", "Stddev", "StdDev", "STDDEV"], hyperfine::csv),
    ("JMH's CSV", &["Score", "score", "SCORE"], jmh::csv),
    ("Google Benchmark's CSV", &["terations", "ITERATIONS"], google::csv),
    ("criterion's CSV", &["sample_measured_value"], criterion::csv),
];

#[rustfmt::skip]
const TEXT: [Format<str>; 13] = [
    ("YCSB output", &["[OVERALL],", "[READ],", "[UPDATE],", "YCSB Client "], ycsb::text),
    ("Go benchmark text", &["/op", "--- FAIL: Benchmark", "goos: "], go::text),
    ("JMH's text", &["# Benchmark mode:", " thrpt ", " avgt ", " sample ", " ss "], jmh::text),
    ("Google Benchmark's text", &[" Iterations"], google::text),
    ("pytest-benchmark's text", &["Name (time in "], pytest::text),
    ("criterion's text", &["time:   [", "time: ["], criterion::text),
    ("the text of `cargo bench`", &["bench:"], cargo::text),
    ("pgbench's text", &["tps = ", " tps, lat ", "pgbench: "], pgbench::text),
    ("sysbench's text", &["sysbench ", "total number of events:", "] thds: ", " per sec.)"], sysbench::text),
    ("wrk's text", &["Thread Stats", " requests in ", "Requests/sec:"], wrk::text),
    ("memtier_benchmark's text", &["Ops/sec"], memtier::text),
    ("fio's text", &["(groupid="], fio::text),
    ("iperf3's text", &["its/sec", "ytes/sec", "iperf3: "], iperf::text),
];

fn marked<'a, Input: ?Sized>(formats: &'a [Format<Input>], text: &str) -> Vec<&'a Format<Input>> {
    let present = |it: &&Format<Input>| it.1.iter().any(|mark| text.contains(mark));
    formats.iter().filter(present).collect()
}

/// Gives the input to each reader, and keeps what they find.
fn offer<Input: ?Sized>(formats: &[&Format<Input>], input: &Input, to: &mut Results) -> Result<()> {
    for (name, _, read) in formats {
        let before = to.found();
        to.stamp = Point::default();
        read(input, to).with_context(|| format!("read as {name}"))?;
        if to.found() > before {
            to.notes().say(format!("{name}."));
        }
    }
    Ok(())
}

fn from_json(text: &str, results: &mut Results) -> Result<()> {
    let formats = marked(&JSON, text);
    if formats.is_empty() {
        return Ok(());
    }
    let text = scan::undecorated(text);
    for document in json::embedded(&json::standard(&text)) {
        match document {
            Ok(document) => offer(&formats, &document, results)?,
            Err(error) if results.found() > 0 => {
                results
                    .notes()
                    .warn(format!("some JSON is left out: {error}."));
            }
            Err(_) => {}
        }
    }
    Ok(())
}

/// Text as a terminal would show it: with no colour codes, and one kind of line end and of space.
pub fn plain(text: &str) -> Cow<'_, str> {
    if !text.contains(['\r', '\u{a0}', '\x1b']) {
        return text.into();
    }
    let text = text
        .replace("\r\n", "\n")
        .replace('\r', "\n")
        .replace('\u{a0}', " ");
    anstream::adapter::strip_str(&text).to_string().into()
}

/// The results of every benchmark that we know in this text, which may be a whole CI job's log.
pub fn read(text: &str) -> Result<Option<Dataset>> {
    let mut results = Results::default();
    from_json(text, &mut results)?;
    for formats in [marked(&CSV, text), marked(&TEXT, text)] {
        if results.found() == 0 && !formats.is_empty() {
            offer(&formats, &*scan::undecorated(text), &mut results)?;
        }
    }
    Ok(results.finish())
}
