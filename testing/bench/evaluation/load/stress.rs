//! CPU, memory and disk load from stress-ng.

use std::fs;
use std::process::Command;
use std::thread::available_parallelism;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use safetimer_lab::{Lab, now};

use crate::report::Report;

/// For workers that are still writing when their time is up.
const GRACE: Duration = Duration::from_secs(30);

pub struct Stress {
    pub time: Duration,
    command: Command,
    /// Removes the workers and their files, also if the benchmark is interrupted.
    lab: Lab,
}

impl Stress {
    pub fn new(report: &Report) -> Result<Self> {
        let lab = Lab::builder().hosts(["stress"]).build()?;
        let seconds = report.size(600, 5);
        let cpu = report.size(2 * available_parallelism()?.get(), 1);
        let memory = report.size(4000, 64).min(available_megabytes()? / 2);
        let disk = report.size(950, 16);
        // Versions differ in whether a size is for each worker or for all, so each kind has one.
        let options = format!(
            "--timeout {seconds}s --cpu {cpu} --vm 1 --vm-bytes {}k --hdd 1 --hdd-bytes {disk}m \
             --hdd-opts fsync",
            memory * 1_000_000 / 1024
        );
        eprintln!("stress-ng {options}");
        let mut command = Command::new("stress-ng");
        command.args(options.split(' '));
        command.arg("--temp-path").arg(lab.host("stress").dir());
        Ok(Self {
            time: Duration::from_secs(seconds),
            command,
            lab,
        })
    }

    /// Fails only if the load was cut short, since the counts stand however it ends after that.
    pub fn run(&self) -> Result<()> {
        let (began, workers) = (now(), self.lab.host("stress").spawn(&self.command)?);
        // Waiting for the exit would poll every millisecond.
        let last_words = workers.wait_for_line(|_| false, self.time + GRACE);
        let lasted = now() - began >= self.time.mul_f64(0.95);
        ensure!(lasted, "the load ended early: {last_words:?}");
        Ok(())
    }
}

fn available_megabytes() -> Result<u64> {
    let text = fs::read_to_string("/proc/meminfo")?;
    let line = text.lines().find_map(|it| it.strip_prefix("MemAvailable:"));
    let kib = line.and_then(|it| it.split_whitespace().next());
    Ok(kib.context("no MemAvailable")?.parse::<u64>()? / 1000)
}
