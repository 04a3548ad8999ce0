//! pgbench's built-in TPC-B, from the switch.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use safetimer_lab::{Line, Process, now};

use super::pair::Pair;
use crate::{PATIENCE, version};

pub const CLIENTS: u32 = 8;
/// Transactions a second.
pub const RATE: u32 = 200;

/// The script has the connection string as `$0`.
fn command(pair: &Pair, script: &str) -> Command {
    let (hosts, options) = pair.target();
    let script = format!(
        "{} && PATH={}:$PATH && {script}",
        version::provide(),
        version::bin()
    );
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", &script]);
    command.arg(format!("host={} {options}", hosts.join(",")));
    command.env("LC_ALL", "C");
    command
}

fn run(pair: &Pair, arguments: &str) -> Result<String> {
    let command = command(pair, &format!("exec pgbench {arguments} \"$0\""));
    let output = pair.cluster.lab.switch().output(&command)?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "pgbench failed: {complaint}");
    Ok(String::from_utf8(output.stdout)?)
}

pub fn fill(pair: &Pair, scale: u32) -> Result<()> {
    run(pair, &format!("--initialize --scale {scale}")).map(drop)
}

/// Transactions a second with no limit, not counting the time to connect.
pub fn throughput(pair: &Pair, seconds: u32) -> Result<f64> {
    let report = run(
        pair,
        &format!("--no-vacuum --client {CLIENTS} --time {seconds}"),
    )?;
    let rate = (report.lines()).find_map(|it| it.strip_prefix("tps = ")?.split(' ').next());
    Ok(rate.context("pgbench tells no rate")?.parse()?)
}

/// pgbench at [`RATE`], started again whenever it aborts. It skips what is a second late, so that
/// one trial leaves no backlog for the next. It ends with the lab.
pub struct Load(Process);

impl Load {
    pub fn start(pair: &Pair) -> Result<Self> {
        let script = format!(
            "for _ in $(seq 5000); do pgbench --no-vacuum --client {CLIENTS} --rate {RATE} \
             --latency-limit 1000 --time 600 --progress 1 \"$0\"; sleep 0.1; done"
        );
        let command = command(pair, &script);
        pair.cluster.lab.switch().spawn(&command).map(Self)
    }

    /// Waits for the end of a second in which it committed, and returns its rate in that second.
    pub fn next_rate(&self) -> Result<f64> {
        let start = now();
        let rate = |line: &Line| {
            let progress = line.text.strip_prefix("progress: ")?;
            progress.split(' ').nth(2)?.parse::<f64>().ok()
        };
        let commits = |line: &Line| line.time > start && rate(line).is_some_and(|it| it > 0.0);
        rate(&self.0.wait_for_line(commits, PATIENCE)?).context("pgbench tells no rate")
    }
}
