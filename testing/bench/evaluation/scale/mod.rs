//! What a watcher costs as its cluster grows, and whether it stays right.

mod crowd;
mod fleet;
mod generator;
mod network;
mod phantom;
mod plot;
mod stand_in;
mod window;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use safetimer_agent::config::DEFAULT_TIMEOUT;
use window::Window;

use crate::report::Report;
use crate::stats::Estimate;

const COLUMNS: [&str; 6] = [
    "timeout",
    "alive at the start",
    "needless `dead`",
    "needless `suspect`",
    "a watcher, % of a core",
    "of that, the voter",
];

#[derive(Clone, Copy)]
struct Trial {
    size: usize,
    timeout: Duration,
    /// For how long the watchers are observed.
    time: Duration,
    give_up: Instant,
}

struct Point {
    size: usize,
    cost: Estimate,
    voter: f64,
}

pub fn measure(report: &Report) -> Result<()> {
    let start = Instant::now();
    let first = |seconds, until| Trial {
        size: 0,
        timeout: DEFAULT_TIMEOUT,
        time: Duration::from_secs(report.size(seconds, 1)),
        give_up: start + Duration::from_secs(until),
    };
    let sizes = report.size(&[1000, 2500, 5000, 10_000][..], &[250, 1000]);
    let (rows, crowds) = series(
        "members",
        sizes,
        first(5, report.size(70, 10)),
        crowd::measure,
    );
    ensure!(!crowds.is_empty(), "the watcher kept no crowd: {rows:?}");
    let header = [&["members"][..], &COLUMNS, &crowd::COLUMNS];
    report.table("members", &header.concat(), &rows)?;

    let sizes = report.size(&[25, 50, 100, 200][..], &[10, 25]);
    let (rows, fleets) = series("agents", sizes, first(8, report.size(210, 25)), |trial| {
        Ok((fleet::measure(trial)?, Vec::new()))
    });
    ensure!(!fleets.is_empty(), "no cluster kept its members: {rows:?}");
    report.table("agents", &[&["agents"][..], &COLUMNS].concat(), &rows)?;
    plot::draw(&report.plot("scale")?, &fleets, &crowds)
}

/// Every size gets a trial at the default timeout, and a point if it keeps all its members. In the
/// time that is left, the other sizes are tried at longer timeouts. Every trial gets a row.
fn series(
    what: &str,
    sizes: &[usize],
    first: Trial,
    measure: impl Fn(Trial) -> Result<(Window, Vec<String>)>,
) -> (Vec<Vec<String>>, Vec<Point>) {
    let mut trials = VecDeque::from_iter(sizes.iter().map(|&size| Trial { size, ..first }));
    let (mut rows, mut points) = (Vec::new(), Vec::new());
    while let Some(trial) = trials.pop_front() {
        let Trial { size, timeout, .. } = trial;
        if Instant::now() >= trial.give_up {
            rows.push((size, failure(trial, "out of time")));
            continue;
        }
        eprintln!("{size} {what} at {timeout:?}");
        let held = match measure(trial) {
            Ok((window, more)) => {
                rows.push((size, [cells(trial, &window), more].concat()));
                let Window { cost, voter, .. } = window;
                let held = window.dead == 0 && window.tracked == size;
                if held && timeout == first.timeout {
                    points.push(Point { size, cost, voter });
                }
                held
            }
            Err(error) => {
                eprintln!("that failed: {error:#}");
                rows.push((size, failure(trial, &error.to_string())));
                false
            }
        };
        if !held && timeout < first.timeout * 4 {
            let timeout = timeout * 2;
            trials.push_back(Trial { timeout, ..trial });
        }
    }
    rows.sort_by_key(|(size, _)| *size);
    (rows.into_iter().map(|(_, row)| row).collect(), points)
}

fn cells(trial: Trial, window: &Window) -> Vec<String> {
    vec![
        trial.size.to_string(),
        format!("{} ms", trial.timeout.as_millis()),
        window.tracked.to_string(),
        window.dead.to_string(),
        window.suspect.to_string(),
        window.cost.to_string(),
        format!("{:.1}", window.voter),
    ]
}

fn failure(trial: Trial, why: &str) -> Vec<String> {
    vec![
        trial.size.to_string(),
        format!("{} ms", trial.timeout.as_millis()),
        format!("not measured: {}", why.lines().next().unwrap_or_default()),
    ]
}
