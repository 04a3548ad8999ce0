//! fio's normal and JSON output, from 2.x on. Totals of bytes and requests only follow from the run's
//! length, and are not compared.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use serde_json::Value;

use super::results::{Results, higher, lower};
use super::scan::{float, groups, items, lines, moment, number, string};
use crate::units::Unit;

const DIRECTIONS: [&str; 3] = ["read", "write", "trim"];
const SETTINGS: [&str; 3] = ["rw", "bs", "iodepth"];

/// One process's reads, writes or trims, in KiB and microseconds.
#[derive(Clone, Copy)]
struct Flow {
    iops: f64,
    bandwidth: f64,
    latency: f64,
    tail: f64,
}

#[derive(Default)]
struct Job<'a> {
    flows: BTreeMap<&'a str, Vec<Flow>>,
    error: Option<String>,
}

/// The jobs of one run, by name and settings. With `numjobs`, several processes share those.
#[derive(Default)]
struct Jobs<'a>(BTreeMap<(String, [String; 3]), Job<'a>>);

impl Jobs<'_> {
    fn finish(&mut self, results: &mut Results) -> Result<()> {
        for ((name, settings), job) in std::mem::take(&mut self.0) {
            let mut labels = vec![("job name", name)];
            labels.extend(SETTINGS.into_iter().zip(settings));
            results.about(&labels)?;
            if let Some(error) = job.error {
                results.failure(&format!("error {error}"))?;
                continue;
            }
            for (direction, flows) in job.flows {
                let sum = |part: fn(&Flow) -> f64| flows.iter().map(part).sum::<f64>();
                let name = |what: &str| format!("{direction} {what}");
                let iops = sum(|it| it.iops);
                let latency = sum(|it| it.latency * it.iops) / iops;
                let tail = flows.iter().fold(f64::NAN, |most, it| most.max(it.tail));
                results.figure(higher(&name("bandwidth"), "KiB/s"), sum(|it| it.bandwidth))?;
                results.figure(higher(&name("IOPS"), "IOPS"), iops)?;
                results.figure(lower(&name("latency avg"), "us"), latency)?;
                results.figure(lower(&name("latency p99"), "us"), tail)?;
            }
        }
        Ok(())
    }
}

fn flow(it: &Value) -> Flow {
    // Before 3.0, latencies were in microseconds.
    let kinds = [
        ("lat_ns", 1e-3),
        ("clat_ns", 1e-3),
        ("lat", 1.0),
        ("clat", 1.0),
    ];
    let first = |pointer: &str| {
        let values =
            kinds.map(|(kind, scale)| it[kind].pointer(pointer).map(|it| float(it) * scale));
        values
            .into_iter()
            .flatten()
            .find(|it| *it > 0.0)
            .unwrap_or(f64::NAN)
    };
    Flow {
        iops: float(&it["iops"]),
        bandwidth: float(&it["bw"]),
        latency: first("/mean"),
        tail: first("/percentile/99.000000"),
    }
}

pub fn json(document: &Value, results: &mut Results) -> Result<()> {
    if !document["fio version"].is_string() {
        return Ok(());
    }
    results.recognised();
    results.describe("fio", &string(&document["fio version"]));
    results.made(moment(&document["timestamp"]), "");
    let mut jobs = Jobs::default();
    let all = items(&document["jobs"])
        .iter()
        .chain(items(&document["client_stats"]));
    for it in all.filter(|it| it["jobname"].is_string() && it["jobname"] != "All clients") {
        let setting = |name: &str| {
            let value = it["job options"]
                .get(name)
                .unwrap_or(&document["global options"][name]);
            crate::words::excerpt(&string(value))
        };
        let key = (string(&it["jobname"]).into(), SETTINGS.map(setting));
        let job = jobs.0.entry(key).or_default();
        if float(&it["error"]) > 0.0 {
            job.error = Some(it["error"].to_string());
        }
        for direction in DIRECTIONS.into_iter().chain(["mixed"]) {
            let flow = flow(&it[direction]);
            if flow.iops > 0.0 || flow.bandwidth > 0.0 {
                job.flows.entry(direction).or_default().push(flow);
            }
        }
    }
    jobs.finish(results)
}

/// As in `10.2k`.
fn count(text: &str) -> f64 {
    let digits = text.trim_end_matches(['k', 'K', 'M']);
    match &text[digits.len()..] {
        "" => number(digits),
        "M" => number(digits) * 1e6,
        _ => number(digits) * 1e3,
    }
}

fn microseconds(unit: &str) -> f64 {
    Unit::named(unit).scale * 1e6
}

/// The line that opens a direction's figures.
fn opening(line: &str) -> Option<(&str, Flow)> {
    let [direction, rest] = groups!(line, r"^(read|write|trim|mixed) ?: (.*)")?;
    let [iops] = groups!(rest, r"(?i)iops= *([\d.]+[km]?)")?;
    // Before 3.0, KB meant KiB.
    let [bandwidth, prefix] = groups!(rest, r"(?i)bw= *([\d.]+) ?([kmgt]?)i?B/s")?;
    let power = ["", "K", "M", "G", "T"]
        .iter()
        .position(|it| it.eq_ignore_ascii_case(prefix))?;
    let flow = Flow {
        iops: count(iops),
        bandwidth: number(bandwidth) * 1024f64.powi(power as i32 - 1),
        latency: f64::NAN,
        tail: f64::NAN,
    };
    Some((direction, flow))
}

pub fn text(text: &str, results: &mut Results) -> Result<()> {
    let (mut jobs, mut settings) = (Jobs::default(), HashMap::new());
    let (mut key, mut direction, mut scale, mut several) = (None, "", f64::NAN, false);
    // The jobs of a run that has started, until one of them reports.
    let (mut listed, mut owed) = (Vec::new(), Vec::new());
    for (place, line) in lines(text) {
        if let Some([name, rw, bs, depth]) = groups!(
            line,
            r"^(.+): \(g=\d+\): rw=(\w+), bs=(?:\(R\) )?([\w.]+).*iodepth=(\d+)"
        ) {
            jobs.finish(results)?;
            unreported(&mut owed, results)?;
            let these = [rw, bs, depth].map(crate::words::excerpt);
            listed.push((name.to_owned(), these.clone()));
            settings.insert(name, these);
        } else if let Some([processes]) = groups!(line, r"^Starting (\d+) ") {
            several = processes != "1";
            owed = std::mem::take(&mut listed);
        } else if let Some([name, error]) =
            groups!(line, r"^(.+): \(groupid=\d+, jobs=\d+\): err= ?(\d+)")
        {
            if !several {
                jobs.finish(results)?;
            }
            owed.clear();
            results.stamp.line = place;
            let this = (
                name.to_owned(),
                settings.get(name).cloned().unwrap_or_default(),
            );
            let job = jobs.0.entry(this.clone()).or_default();
            if error != "0" {
                job.error = Some(error.into());
            }
            (key, direction) = (Some(this), "");
        } else if line.starts_with("Run status group") {
            jobs.finish(results)?;
        } else if let Some(job) = key.as_ref().and_then(|it| jobs.0.get_mut(it)) {
            if let Some((opened, flow)) = opening(line) {
                direction = opened;
                job.flows.entry(direction).or_default().push(flow);
            } else if line.starts_with("fsync") || line.starts_with("cpu") {
                direction = "";
            } else if let Some(flow) = job.flows.get_mut(direction).and_then(|it| it.last_mut()) {
                // The whole latency comes after that of completion, and replaces it.
                if let Some([unit, mean]) = groups!(line, r"^c?lat \((\w+)\): min.*avg= *([\d.]+)")
                {
                    flow.latency = number(mean) * microseconds(unit);
                } else if let Some([unit]) =
                    groups!(line, r"^(?:c?lat percentiles \((\w+)\)|slat p)")
                {
                    scale = if unit.is_empty() {
                        f64::NAN
                    } else {
                        microseconds(unit)
                    };
                } else if let Some([tail]) = groups!(line, r"99\.0+th=\[ *(\d+)\]") {
                    flow.tail = number(tail) * scale;
                }
            }
        }
    }
    jobs.finish(results)?;
    unreported(&mut owed, results)
}

fn unreported(owed: &mut Vec<(String, [String; 3])>, results: &mut Results) -> Result<()> {
    let failed = || Job {
        error: Some("before its report".into()),
        ..Job::default()
    };
    Jobs(owed.drain(..).map(|it| (it, failed())).collect()).finish(results)
}
