//! How soon a crash and an exit are reported, and what an idle agent costs.

use std::fs;
use std::io::Read;
use std::net::TcpListener;
use std::thread::{scope, sleep};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use safetimer_agent::config::DEFAULT_TIMEOUT;
use safetimer_lab::cluster::{PATIENCE, PORT, Watch, command_of, says};
use safetimer_lab::{Packet, now};
use safetimer_protocol::wire::Kind;
use safetimer_protocol::{Cause, Rule, Timing};

use crate::report::Report;
use crate::stats::Estimate;
use crate::{RULES, start};

const TIMEOUTS: [Duration; 2] = [DEFAULT_TIMEOUT, Duration::from_millis(50)];

pub fn measure(report: &Report) -> Result<()> {
    let trials = report.size(21, 2);
    let cases = RULES
        .iter()
        .flat_map(|rule| TIMEOUTS.map(|timeout| (*rule, timeout)));
    let rows = cases.map(|(rule, timeout)| crashes(rule, timeout, trials));
    let header = [
        "rule",
        "timeout",
        "after the crash, ms",
        "after its last heartbeat, ms",
        "that, over the timeout",
    ];
    report.table("crashes", &header, &rows.collect::<Result<Vec<_>>>()?)?;

    let rows = RULES.into_iter().map(|rule| exits(rule, trials));
    let header = [
        "rule",
        "`dead`, ms",
        "the close of its TCP connection, ms",
        "ratio",
    ];
    report.table("exits", &header, &rows.collect::<Result<Vec<_>>>()?)?;

    let time = Duration::from_secs(report.size(10, 1));
    let rows = RULES.into_iter().map(|rule| idle(rule, time));
    let header = ["rule", "state", "resident memory", "share of a core"];
    report.table("idle", &header, &rows.collect::<Result<Vec<_>>>()?.concat())
}

/// When a user's `safetimer watch` printed the verdict.
fn reported_dead(watch: &Watch, member: &str) -> Result<Duration> {
    let verdict = format!(r#"{{"event":"dead","member":"{member}""#);
    let line = watch
        .0
        .wait_for_line(|line| line.text.starts_with(&verdict), PATIENCE);
    Ok(line?.time)
}

/// To the watchers, an agent that is killed is a host that has stopped: no goodbye comes.
fn crashes(rule: Rule, timeout: Duration, trials: u32) -> Result<Vec<String>> {
    let cluster = start(rule, timeout)?;
    let watch = cluster.watch("b")?;
    let interval = Timing::with_defaults(rule, timeout).interval();
    let (mut after_crash, mut after_heartbeat) = (Vec::new(), Vec::new());
    for trial in 0..trials {
        eprintln!("crashes at {timeout:?}: trial {} of {trials}", trial + 1);
        let name = format!("m{trial}");
        let run = cluster.spawn("a", &["run", "--name", &name, "sleep", "60"])?;
        // One that is fenced at birth is never alive.
        watch.wait_for(|event| event["member"] == name)?;
        // Under `sent`, a crash usually finds the tracepoints off.
        if Timing::with_defaults(rule, timeout)
            .tracepoints_linger()
            .is_some()
        {
            cluster.calms_down()?;
        }
        // The crashes are spread evenly over the time between two heartbeats.
        sleep(timeout * 2 + interval * trial / trials);
        let left_out = || eprintln!("{name} was fenced needlessly, and is left out");
        if run.status()?.is_some() {
            left_out();
            continue;
        }
        let crash = now();
        cluster.agent("a").signal(Signal::SIGKILL)?;
        let dead = reported_dead(&watch, &name)?;
        let frames = cluster.wire.frames()?;
        let to_b = frames.iter().rfind(|frame| {
            let to_b = |it: &Packet| it.destination == (cluster.host("b").address(), PORT).into();
            let kind = frame.packet().filter(to_b).map(|packet| packet.payload[5]);
            let beats = [Kind::SentHeartbeat, Kind::QuorumHeartbeat].map(|kind| Some(kind as u8));
            &*frame.host == "a" && beats.contains(&kind)
        });
        // A fence just before the crash is reported by its goodbye, which would flatter the result.
        let cause = watch.wait("dead", &name)?["cause"].clone();
        if cause == Cause::Silent.key() || cause == Cause::Unheard.key() {
            after_crash.push(dead.saturating_sub(crash));
            after_heartbeat.push(dead.saturating_sub(to_b.context("no heartbeat")?.time));
        } else {
            left_out();
        }
        cluster.start_agent("a")?;
    }
    let heartbeat = Estimate::in_millis(&after_heartbeat);
    Ok(vec![
        format!("`{rule}`"),
        format!("{} ms", timeout.as_millis()),
        Estimate::in_millis(&after_crash).to_string(),
        heartbeat.to_string(),
        format!("{:.3}", heartbeat.median / timeout.as_millis() as f64),
    ])
}

/// The yardstick is the kernel's own quickest sign of an exit: the close of a TCP connection.
fn exits(rule: Rule, trials: u32) -> Result<Vec<String>> {
    let cluster = start(rule, DEFAULT_TIMEOUT)?;
    let (b, watch) = (cluster.host("b"), cluster.watch("b")?);
    let listener = b.enter(|| Ok(TcpListener::bind((b.address(), 0))?))?;
    let (ip, port) = (b.address(), listener.local_addr()?.port());
    let (mut verdicts, mut closes) = (Vec::new(), Vec::new());
    for trial in 0..trials {
        eprintln!("exits: trial {} of {trials}", trial + 1);
        let service = format!("exec 3<>/dev/tcp/{ip}/{port}; echo open; exec sleep 60");
        let name = format!("m{trial}");
        let run = cluster.spawn("a", &["run", "--name", &name, "bash", "-c", &service])?;
        says(&run, "open")?;
        let (mut connection, _) = listener.accept()?;
        let command = command_of(&run)?;
        scope(|threads| {
            let closed = threads.spawn(move || connection.read(&mut [0]).map(|_| now()));
            sleep(DEFAULT_TIMEOUT);
            let killed = now();
            kill(command, Signal::SIGKILL)?;
            verdicts.push(reported_dead(&watch, &name)? - killed);
            closes.push(closed.join().expect("it does not panic")? - killed);
            anyhow::Ok(())
        })?;
    }
    let (verdict, close) = (Estimate::in_millis(&verdicts), Estimate::in_millis(&closes));
    let ratio = format!("{:.1}", verdict.median / close.median);
    Ok(vec![
        format!("`{rule}`"),
        format!("{verdict:.2}"),
        format!("{close:.2}"),
        ratio,
    ])
}

fn idle(rule: Rule, time: Duration) -> Result<Vec<Vec<String>>> {
    let cluster = start(rule, DEFAULT_TIMEOUT)?;
    let pid = cluster.agent("a").pid();
    let busy = || -> Result<Duration> {
        let mut total = Duration::ZERO;
        for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
            let stat = fs::read_to_string(thread?.path().join("schedstat"))?;
            total += Duration::from_nanos(stat.split(' ').next().unwrap_or_default().parse()?);
        }
        Ok(total)
    };
    let measure = |label: &str| {
        eprintln!("idle: {label}, for {time:?}");
        sleep(Duration::from_secs(1));
        cluster.calms_down()?;
        let before = busy()?;
        sleep(time);
        let share = (busy()? - before).div_duration_f64(time) * 100.0;
        let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
        let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
        let kib: f64 = resident
            .context("no VmRSS")?
            .replace("kB", "")
            .trim()
            .parse()?;
        let memory = format!("{:.1} MB", kib * 1024.0 / 1e6);
        anyhow::Ok(vec![
            format!("`{rule}`"),
            label.into(),
            memory,
            format!("{share:.2}%"),
        ])
    };
    let empty = measure("no members")?;
    let holder = cluster.spawn("a", &["run", "--role", "db", "sleep", "120"])?;
    says(&holder, "holds the role")?;
    let _standby = cluster.spawn("b", &["run", "--role", "db", "sleep", "120"])?;
    Ok(vec![empty, measure("holding a role, with a standby")?])
}
