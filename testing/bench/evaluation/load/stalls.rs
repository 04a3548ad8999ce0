//! The longest times for which a real-time thread could not run, which no timeout can hide.

use std::thread::{available_parallelism, scope, sleep};
use std::time::Duration;

use anyhow::Result;
use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;
use safetimer_kernel::realtime;
use safetimer_lab::now;

/// Above that of every contender.
const PRIORITY: i32 = 60;
const NAP: Duration = Duration::from_millis(2);
const THRESHOLDS_MS: [u64; 4] = [5, 10, 24, 37];

pub const HEADER: [&str; 6] = [
    "stalled",
    "over 5 ms",
    "over 10 ms",
    "over 24 ms",
    "over 37 ms",
    "longest, ms",
];

/// When it began and ended.
type Stall = (Duration, Duration);

#[derive(Default)]
pub struct Stalls {
    pub rows: Vec<Vec<String>>,
    /// The lengths of those that struck all cores at once.
    pub total: Vec<Duration>,
}

/// Watches every core for `time`, beside `work`.
pub fn during(time: Duration, work: impl FnOnce() -> Result<()>) -> Result<Stalls> {
    let cores = 0..available_parallelism()?.get();
    let by_core = scope(|threads| {
        let probes = Vec::from_iter(cores.map(|core| threads.spawn(move || probe(core, time))));
        work()?;
        let ended = probes.into_iter().map(|it| it.join());
        (ended.map(|it| it.expect("it does not panic"))).collect::<Result<Vec<_>>>()
    })?;
    let together = by_core.iter().cloned().reduce(|a, b| overlaps(&a, &b));
    let together = together.unwrap_or_default();
    Ok(Stalls {
        rows: vec![
            row("any core", &by_core.concat()),
            row("all cores at once", &together),
        ],
        total: together.iter().map(|it| it.1 - it.0).collect(),
    })
}

fn probe(core: usize, time: Duration) -> Result<Vec<Stall>> {
    let mut cores = CpuSet::new();
    cores.set(core)?;
    sched_setaffinity(Pid::from_raw(0), &cores)?;
    realtime::raise_thread(PRIORITY)?;
    let (end, mut stalls) = (now() + time, Vec::new());
    let mut woken = now();
    while woken < end {
        let due = woken + NAP;
        sleep(NAP);
        woken = now();
        if woken > due + NAP {
            stalls.push((due, woken));
        }
    }
    Ok(stalls)
}

fn overlaps(a: &[Stall], b: &[Stall]) -> Vec<Stall> {
    let shared = |&(began, ended): &Stall| {
        let later = &b[b.partition_point(|it| it.1 <= began)..];
        let during = later.iter().take_while(move |it| it.0 < ended);
        during.map(move |it| (it.0.max(began), it.1.min(ended)))
    };
    a.iter().flat_map(shared).collect()
}

fn row(label: &str, stalls: &[Stall]) -> Vec<String> {
    let lengths = || stalls.iter().map(|(began, ended)| *ended - *began);
    let over = |ms| (lengths().filter(|it| *it > Duration::from_millis(ms))).count();
    let longest = lengths().max().unwrap_or_default().as_secs_f64() * 1e3;
    let mut row = vec![label.into()];
    row.extend(THRESHOLDS_MS.map(|ms| over(ms).to_string()));
    row.push(format!("{longest:.1}"));
    row
}
