//! The CPU time of each eBPF program, from the kernel's own statistics.

use std::collections::BTreeMap;
use std::os::fd::{FromRawFd, OwnedFd};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::libc::{SYS_bpf, syscall};
use serde_json::Value;

use super::pair::{Case, Pair};
use crate::stats::Estimate;

pub const HEADER: [&str; 5] = [
    "case",
    "program",
    "ns a run",
    "runs a round trip",
    "ns a round trip",
];
const TURN_SECONDS: f64 = 0.05;

/// The kernel times every program until the descriptor closes. Unlike the sysctl, that cannot
/// outlive this process.
#[allow(unsafe_code)]
pub fn enable_statistics() -> Result<OwnedFd> {
    const BPF_ENABLE_STATS: i32 = 32;
    let run_time = 0u32;
    // SAFETY: the kernel only reads the four bytes that it is given.
    let fd = unsafe { syscall(SYS_bpf, BPF_ENABLE_STATS, &raw const run_time, 4usize) };
    let fd = Errno::result(fd).context("cannot enable eBPF statistics")?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
}

/// What a pair of the smallest size runs.
pub fn measure(case: Case, turns: usize) -> Result<Vec<Vec<String>>> {
    let earlier = loaded()?.iter().filter_map(|it| it["id"].as_u64()).max();
    let mut pair = Pair::start(case)?;
    pair.begin_sitting()?;
    let _statistics = enable_statistics()?;
    let (mut samples, mut before) = (BTreeMap::<_, Vec<_>>::new(), totals(earlier)?);
    for _ in 0..turns {
        let trips = pair.turn((0, TURN_SECONDS, None))?.0 * TURN_SECONDS;
        let after = totals(earlier)?;
        for (name, (nanos, runs)) in &after {
            let (old_nanos, old_runs) = before.get(name).copied().unwrap_or_default();
            let (nanos, runs) = (nanos - old_nanos, runs - old_runs);
            // The others run only for heartbeats.
            if runs > trips / 2.0 {
                (samples.entry(name.clone()).or_default()).push((nanos / runs, runs / trips));
            }
        }
        before = after;
    }
    let row = |(name, samples): (String, Vec<(f64, f64)>)| {
        let nanos = Estimate::of(samples.iter().map(|it| it.0));
        let runs = Estimate::of(samples.iter().map(|it| it.1)).median;
        vec![
            case.to_string(),
            format!("`{name}`"),
            format!("{nanos:.0}"),
            format!("{runs:.0}"),
            format!("{:.0}", nanos.median * runs.round()),
        ]
    };
    Ok(samples.into_iter().map(row).collect())
}

/// Nanoseconds and runs by name, of the programs that are newer than `earlier`.
fn totals(earlier: Option<u64>) -> Result<BTreeMap<String, (f64, f64)>> {
    let mut totals = BTreeMap::<_, (f64, f64)>::new();
    for program in loaded()?.iter().filter(|it| it["id"].as_u64() > earlier) {
        let name = program["name"].as_str().unwrap_or_default();
        let total = totals.entry(name.to_owned()).or_default();
        total.0 += program["run_time_ns"].as_f64().unwrap_or_default();
        total.1 += program["run_cnt"].as_f64().unwrap_or_default();
    }
    Ok(totals)
}

fn loaded() -> Result<Vec<Value>> {
    let output = Command::new("bpftool").args(["--json", "prog"]).output();
    let output = output.context("cannot run bpftool")?;
    ensure!(output.status.success(), "bpftool cannot list the programs");
    Ok(serde_json::from_slice(&output.stdout)?)
}
