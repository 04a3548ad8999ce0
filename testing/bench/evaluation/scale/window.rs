//! What watchers cost and report over a span of time.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use safetimer_client::{Change, Event};
use safetimer_lab::{Process, now};

use crate::overhead::programs::enable_statistics;
use crate::stats::Estimate;

const SLICES: u32 = 10;

pub struct Window {
    /// Percent of a core for the mean watcher: its threads and its voter together.
    pub cost: Estimate,
    pub voter: f64,
    /// Members that were alive at the start.
    pub tracked: usize,
    /// Incarnations that any of the watches called so, though nothing was done to them.
    pub dead: usize,
    pub suspect: usize,
}

pub fn observe(watchers: &[Arc<Process>], watches: &[Process], time: Duration) -> Result<Window> {
    let _statistics = enable_statistics()?;
    let tracked = watches.iter().map(|it| alive(it).len()).min().unwrap_or(0);
    let (start, mut slices) = (now(), Vec::new());
    let mut before = (start, busy(watchers)?);
    for _ in 0..SLICES {
        sleep(time / SLICES);
        let after = (now(), busy(watchers)?);
        let whole = (after.0 - before.0).as_nanos() as f64 * watchers.len() as f64;
        slices.push([0, 1].map(|part| (after.1[part] - before.1[part]) / whole * 100.0));
        before = after;
    }
    let (mut dead, mut suspect) = (HashSet::new(), HashSet::new());
    for (_, change) in watches.iter().flat_map(changes).filter(|it| it.0 >= start) {
        match change {
            Change::Dead(it) => dead.insert(it.incarnation),
            Change::Suspect(it) => suspect.insert(it.incarnation),
            _ => false,
        };
    }
    Ok(Window {
        cost: Estimate::of(slices.iter().map(|[threads, voter]| threads + voter)),
        voter: Estimate::of(slices.iter().map(|[_, voter]| *voter)).median,
        tracked,
        dead: dead.len(),
        suspect: suspect.len(),
    })
}

pub fn cores_used(agents: &[Arc<Process>], time: Duration) -> Result<f64> {
    let (start, [before, _]) = (now(), busy(agents)?);
    sleep(time);
    let (end, [after, _]) = (now(), busy(agents)?);
    Ok((after - before) / (end - start).as_nanos() as f64)
}

/// The names whose latest incarnation a `watch --json` has called alive, and not dead since.
pub fn alive(watch: &Process) -> HashSet<String> {
    let mut names = HashMap::new();
    for (_, change) in changes(watch) {
        match change {
            Change::Alive(it) => names.insert(it.incarnation, it.member),
            Change::Dead(it) => names.remove(&it.incarnation),
            _ => None,
        };
    }
    names.into_values().collect()
}

fn changes(watch: &Process) -> impl Iterator<Item = (Duration, Change)> {
    watch.lines().into_iter().filter_map(|line| {
        let event: Event = serde_json::from_str(&line.text).ok()?;
        Some((line.time, event.change))
    })
}

/// Nanoseconds so far in the agents' threads, and in their voters.
fn busy(agents: &[Arc<Process>]) -> Result<[f64; 2]> {
    let (mut threads, mut voters) = (0.0, HashMap::new());
    for agent in agents {
        // Threads and descriptors come and go.
        let files = |dir, file| {
            let entries = fs::read_dir(format!("/proc/{}/{dir}", agent.pid()))?.flatten();
            let read = move |it: fs::DirEntry| match file {
                Some(file) => fs::read_to_string(it.path().join(file)).ok(),
                None => fs::read_to_string(it.path()).ok(),
            };
            anyhow::Ok(Vec::from_iter(entries.filter_map(read)))
        };
        for stat in files("task", Some("schedstat"))? {
            threads += (stat.split(' ').next().unwrap_or_default()).parse::<f64>()?;
        }
        // A program that the agent runs itself counts twice, which errs against it.
        for info in files("fdinfo", None)? {
            let field = |name| info.lines().find_map(|line| line.strip_prefix(name));
            if let (Some(id), Some(nanos)) = (field("prog_id:"), field("run_time_ns:")) {
                voters.insert(id.to_owned(), nanos.trim().parse::<f64>()?);
            }
        }
    }
    Ok([threads, voters.values().sum()])
}
