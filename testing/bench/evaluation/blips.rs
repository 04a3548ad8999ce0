//! What an outage, a pause and reordering cost, when nothing has failed.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use safetimer_agent::config::DEFAULT_TIMEOUT;
use safetimer_lab::cluster::{Cluster, Watch, says};
use safetimer_lab::now;
use safetimer_protocol::{Rule, Timing};

use crate::report::Report;
use crate::start;
use crate::stats::Estimate;

const OUTAGES: [(u64, u32); 3] = [(300, 11), (5_000, 5), (60_000, 1)];
const CROWD: usize = 50;

pub fn measure(report: &Report) -> Result<()> {
    let mut rows = Vec::new();
    for (millis, trials) in &OUTAGES[..report.size(3, 1)] {
        for witness in [true, false] {
            rows.push(outages(Duration::from_millis(*millis), witness, *trials)?);
        }
    }
    rows.push(pauses(report.size(32, 2))?);
    let header = [
        "fault",
        "trials",
        "members ended",
        "serves again after, ms",
        "at worst",
    ];
    report.table("blips", &header, &rows)?;
    let header = ["members", "seconds", "muted", "ended"];
    report.table("reordering", &header, &[reordering(report.size(12, 1))?])
}

fn outages(length: Duration, witness: bool, trials: u32) -> Result<Vec<String>> {
    let cluster = start(Rule::Quorum, DEFAULT_TIMEOUT)?;
    if !witness {
        cluster.stop_agent("c")?;
    }
    let down = if witness {
        ""
    } else {
        ", with the witness down"
    };
    let label = format!("total outage of {} s{down}", length.as_secs_f64());
    play(&cluster, label, trials, || {
        cluster.lab.blackout()?;
        sleep(length);
        let healing = now();
        cluster.lab.heal().map(|()| healing)
    })
}

fn pauses(trials: u32) -> Result<Vec<String>> {
    let cluster = start(Rule::Quorum, DEFAULT_TIMEOUT)?;
    let length = Timing::with_defaults(Rule::Quorum, DEFAULT_TIMEOUT).hold() * 7 / 10;
    let (label, agent) = (
        format!("the holder's agent paused for {length:?}"),
        cluster.agent("a"),
    );
    play(&cluster, label, trials, || {
        let end = now() + length;
        agent.freeze()?;
        sleep(end.saturating_sub(now()));
        agent.thaw().map(|()| end)
    })
}

/// `fault` returns when it ended. The faults are spread evenly over the time between two heartbeats.
fn play(
    cluster: &Cluster,
    label: String,
    trials: u32,
    fault: impl Fn() -> Result<Duration>,
) -> Result<Vec<String>> {
    let (watch, _runs) = (cluster.watch("b")?, cluster.primary_and_standby()?);
    let interval = Timing::with_defaults(Rule::Quorum, DEFAULT_TIMEOUT).interval();
    let mut waits = Vec::new();
    for trial in 0..trials {
        eprintln!("{label}: trial {} of {trials}", trial + 1);
        sleep(DEFAULT_TIMEOUT * 2 + interval * trial / trials);
        let ended = fault()?;
        sleep(DEFAULT_TIMEOUT * 8);
        let history = cluster.history()?;
        let next = history.writes().iter().find(|it| it.time > ended);
        waits.push(next.context("nobody serves")?.time - ended);
    }
    let worst = waits.iter().max().context("no trials")?;
    Ok(vec![
        label,
        trials.to_string(),
        count(&watch, r#""event":"dead""#).to_string(),
        Estimate::in_millis(&waits).to_string(),
        format!("{:.1}", worst.as_secs_f64() * 1e3),
    ])
}

fn reordering(seconds: u64) -> Result<Vec<String>> {
    let cluster = start(Rule::Quorum, DEFAULT_TIMEOUT)?;
    let (watch, mut runs) = (cluster.watch("a")?, Vec::new());
    for name in (0..CROWD).map(|it| format!("m{it}")) {
        let script = "echo up; exec sleep 600";
        runs.push(cluster.spawn("a", &["run", "--name", &name, "sh", "-c", script])?);
        says(&runs[runs.len() - 1], "up")?;
    }
    let delay = Duration::from_millis(3)..=Duration::from_millis(7);
    cluster.lab.with_delay("a", delay, || {
        sleep(Duration::from_secs(seconds));
        Ok(())
    })?;
    let [muted, ended] = [r#""cause":"muted""#, r#""event":"dead""#].map(|it| count(&watch, it));
    Ok([CROWD, seconds as usize, muted, ended]
        .map(|it| it.to_string())
        .into())
}

fn count(watch: &Watch, text: &str) -> usize {
    (watch.0.lines().iter())
        .filter(|it| it.text.contains(text))
        .count()
}
