//! The arguments of `safetimer diagnose`.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use clap::builder::ArgPredicate;

use crate::live::Selector;

const EXAMPLES: &str = "\
Examples:
  sudo safetimer diagnose                     this host's sockets, now
  sudo safetimer diagnose --watch             say so as soon as a stall begins
  sudo safetimer diagnose --abort :443        reset the stuck connections to port 443, after asking
  ss -tanmoi | safetimer diagnose -           saved or piped evidence; no root is needed
  safetimer diagnose ss.txt trace.pcap.gz eventlog --html report.html
  safetimer diagnose today.log --baseline last-week.log

Exit codes: 0 if nothing is stalled, 1 if there is a finding, 2 for a usage or input error,
or if too little of the evidence was understood.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// The output of ss, netstat or nstat, captures, tcpdump's text, Spark event logs, application logs, or folders
    /// of those, compressed or not. `-` is standard input. With none, it looks at live sockets
    #[arg(value_name = "FILE")]
    pub(super) files: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    pub(super) json: bool,
    /// Also write a self-contained report, with plots
    #[arg(long, value_name = "FILE")]
    pub(super) html: Option<PathBuf>,
    /// Show every finding in full, however many are alike
    #[arg(long)]
    pub(super) all: bool,
    /// A log of a healthy time, to compare application logs with
    #[arg(long, value_name = "FILE")]
    pub(super) baseline: Vec<PathBuf>,
    /// The shortest wait on a connection that counts as a stall
    #[arg(long, value_name = "DUR", default_value = "1s", value_parser = span)]
    pub(super) min_stall: Duration,
    /// When the log of a running Spark job was copied: `now`, or as in 2026-01-31T12:00:00Z
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub(super) as_of: Option<SystemTime>,
    /// Look at live sockets as well as the files
    #[arg(long, help_heading = "Live")]
    pub(super) live: bool,
    /// Look at this network namespace: a name from `ip netns`, a process id, or a path
    #[arg(long, value_name = "NS", help_heading = "Live")]
    pub(super) netns: Option<String>,
    /// The least time over which to sample [default: 250ms, or 1s with --watch]
    #[arg(long, value_name = "DUR", value_parser = span, help_heading = "Live")]
    #[arg(default_value = "250ms", hide_default_value = true)]
    #[arg(default_value_if("watch", ArgPredicate::Equals("true".into()), "1s"))]
    pub(super) interval: Duration,
    /// Keep looking, and report each stall as it begins and ends
    #[arg(long, conflicts_with_all = ["files", "html", "baseline"], help_heading = "Live")]
    pub(super) watch: bool,
    /// Reset connections that are proven stuck, after showing them and asking. WHICH is a finding's
    /// subject, ADDRESS:PORT, ADDRESS, :PORT, pid=N or `all`
    #[arg(
        long,
        value_name = "WHICH",
        conflicts_with = "files",
        help_heading = "Live"
    )]
    pub(super) abort: Vec<Selector>,
    /// Confirm --abort without being asked
    #[arg(long, requires = "abort", help_heading = "Live")]
    pub(super) yes: bool,
}

fn span(text: &str) -> Result<Duration> {
    let span = humantime::parse_duration(text)?;
    let usable = Duration::from_millis(10)..=Duration::from_secs(86_400);
    ensure!(usable.contains(&span), "it must be from 10ms to 24h");
    Ok(span)
}

fn time(text: &str) -> Result<SystemTime> {
    match text {
        "now" => Ok(SystemTime::now()),
        _ => Ok(humantime::parse_rfc3339_weak(text)?),
    }
}
