//! `rados bench` with and without SafeTimer, and who spends the processors' time.
//!
//! A cluster keeps the speed that it happened to start with, so each sample is a fresh one. It has
//! the machine to itself, so SafeTimer's fixed costs count against SafeTimer alone.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use safetimer_ceph_suite::Options;
use safetimer_compare::Median;

use crate::rig::Rig;

const ROUNDS: usize = 11;
/// A gated cluster starts more slowly. Both wait this long in all, so that the kernel has had the same
/// time to clear away the one before.
const START: Duration = Duration::from_secs(10);
const WARM_UP: &[&str] = &["1", "write", "-b", "4096", "--no-cleanup"];
const LOADS: [(&str, &[&str]); 2] = [
    (
        "4 KiB writes",
        &["3", "write", "-b", "4096", "--no-cleanup"],
    ),
    ("4 KiB reads", &["4", "rand"]),
];
const FIGURES: [&str; 4] = [
    "operations a second",
    "the OSDs' CPU time for each, in us",
    "the probes, % of a core",
    "the agents, `run` and the bridge, % of a core",
];

type Sample = [[f64; FIGURES.len()]; LOADS.len()];

pub fn measure(sides: [Options; 2]) -> Result<()> {
    let mut samples = [vec![], vec![]];
    for round in 0..ROUNDS {
        for side in [round % 2, 1 - round % 2] {
            samples[side].push(sample(sides[side])?);
        }
    }
    for (load, (name, _)) in LOADS.into_iter().enumerate() {
        for (figure, label) in FIGURES.into_iter().enumerate() {
            let [stock, gated] = (samples.each_ref())
                .map(|side| Vec::from_iter(side.iter().map(|it: &Sample| it[load][figure])));
            println!("{name}, {label}");
            print_median("SafeTimer", gated.iter().copied());
            if figure < 2 {
                print_median("stock", stock.iter().copied());
                print_median("ratio", gated.iter().zip(&stock).map(|(a, b)| a / b));
            }
        }
    }
    Ok(())
}

fn print_median(label: &str, values: impl Iterator<Item = f64>) {
    let Median { median, low, high } = Median::of(values);
    println!("  {label}: {median:.3} ({low:.3} to {high:.3})");
}

/// In memory, so that no disk hides what the gates and probes cost.
fn sample(options: Options) -> Result<Sample> {
    let (store, began) = ("memstore", Instant::now());
    let rig = Rig::start(Options { store, ..options })?;
    eprintln!("a cluster started in {:.1?}", began.elapsed());
    sleep(START.saturating_sub(began.elapsed()));
    rig.cluster.rados(&[&["bench"], WARM_UP].concat())?;
    let [writes, reads] = LOADS.map(|(_, arguments)| bench(&rig, arguments));
    Ok([writes?, reads?])
}

fn bench(rig: &Rig, arguments: &[&str]) -> Result<[f64; FIGURES.len()]> {
    let (start, before) = (Instant::now(), cpu_seconds(rig)?);
    let report = rig.cluster.rados(&[&["bench"], arguments].concat())?;
    let (seconds, after) = (start.elapsed().as_secs_f64(), cpu_seconds(rig)?);
    let [osds, probes, hosts] = [0, 1, 2].map(|part| after[part] - before[part]);
    Ok([
        number_after(&report, "Average IOPS:")?,
        osds * 1e6 / number_after(&report, " made:")?,
        probes / seconds * 100.0,
        (hosts - osds - probes) / seconds * 100.0,
    ])
}

/// So far: of the OSDs, of their probes, and of all that runs on the hosts that may have an agent.
fn cpu_seconds(rig: &Rig) -> Result<[f64; 3]> {
    let mut sums = [0.0; 3];
    for osd in &rig.osds {
        sums[0] += osd.cpu_time()?.as_secs_f64();
        sums[1] += osd.probe_cpu_time()?.as_secs_f64();
    }
    for host in rig.cluster.agent_hosts() {
        let stat = fs::read_to_string(host.cgroup().join("cpu.stat"))?;
        sums[2] += number_after(&stat, "usage_usec")? / 1e6;
    }
    Ok(sums)
}

fn number_after(text: &str, label: &str) -> Result<f64> {
    let word = (text.split_once(label)).and_then(|(_, rest)| rest.split_whitespace().next());
    Ok(word
        .with_context(|| format!("no {label:?} in {text}"))?
        .parse()?)
}
