//! `safetimer diagnose`.

mod abort;
mod files;
mod html;
mod piped;
mod plot;
mod text;
mod watch;

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use clap::builder::ArgPredicate;
use safetimer_diagnose::live::{Muting, Observer, Selector};
use safetimer_diagnose::sockets::Gate;
use safetimer_diagnose::words::printable;
use safetimer_diagnose::{Case, Settings};
use safetimer_kernel::muted::Muted;
use safetimer_kernel::sock_diag;

const EXAMPLES: &str = "\
Examples:
  sudo safetimer diagnose                     this host's sockets, now
  sudo safetimer diagnose --watch             say so as soon as a stall begins
  sudo safetimer diagnose --abort :443        reset the stuck connections to port 443, after asking
  ss -tanmoi | safetimer diagnose -           saved or piped evidence; no root is needed
  safetimer diagnose ss.txt trace.pcap.gz eventlog --html report.html
  safetimer diagnose today.log --baseline last-week.log

Exit codes: 0 if nothing is stalled, 1 if there is a finding, 2 for a usage or input error.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// The output of ss, netstat or nstat, captures, Spark event logs, application logs, or folders
    /// of those, compressed or not. `-` is standard input. With none, it looks at live sockets
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Also write a self-contained report, with plots
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Show every finding in full, however many are alike
    #[arg(long)]
    all: bool,
    /// A log of a healthy time, to compare application logs with
    #[arg(long, value_name = "FILE")]
    baseline: Vec<PathBuf>,
    /// The shortest wait on a connection that counts as a stall
    #[arg(long, value_name = "DUR", default_value = "1s", value_parser = span)]
    min_stall: Duration,
    /// When the log of a running Spark job was copied: `now`, or as in 2026-01-31T12:00:00Z
    #[arg(long, value_name = "TIME", value_parser = time)]
    as_of: Option<SystemTime>,
    /// Look at live sockets as well as the files
    #[arg(long, help_heading = "Live")]
    live: bool,
    /// Look at this network namespace: a name from `ip netns`, a process id, or a path
    #[arg(long, value_name = "NS", help_heading = "Live")]
    netns: Option<String>,
    /// The least time over which to sample [default: 250ms, or 1s with --watch]
    #[arg(long, value_name = "DUR", value_parser = span, help_heading = "Live")]
    #[arg(default_value = "250ms", hide_default_value = true)]
    #[arg(default_value_if("watch", ArgPredicate::Equals("true".into()), "1s"))]
    interval: Duration,
    /// Keep looking, and report each stall as it begins and ends
    #[arg(long, conflicts_with_all = ["files", "html", "baseline"], help_heading = "Live")]
    watch: bool,
    /// Reset connections that are proven stuck, after showing them and asking. WHICH is a finding's
    /// subject, ADDRESS:PORT, ADDRESS, :PORT, pid=N or `all`
    #[arg(
        long,
        value_name = "WHICH",
        conflicts_with = "files",
        help_heading = "Live"
    )]
    abort: Vec<Selector>,
    /// Confirm --abort without being asked
    #[arg(long, requires = "abort", help_heading = "Live")]
    yes: bool,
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

/// Without the privileges to read gates, a muted socket is reported as any local drop is.
fn gates() -> Muting {
    let muted = Muted::find().unwrap_or_default();
    Box::new(move |socket| {
        let (local, remote) = (socket.id.local().ip(), socket.id.remote().ip());
        let leaves = !remote.is_loopback() && remote != local;
        (muted.cgroups.get(&socket.cgroup).cloned().map(Gate::Member))
            .or((leaves && muted.addresses.contains(&local)).then_some(Gate::Address))
            .or((leaves && muted.host).then_some(Gate::Host))
    })
}

fn observer(options: &Options, settings: &Settings) -> Result<Observer> {
    if let Some(name) = &options.netns {
        let named = Path::new("/run/netns").join(name);
        let path = match name.parse::<u32>() {
            Ok(pid) if !named.exists() => format!("/proc/{pid}/ns/net").into(),
            _ if name.contains('/') => name.into(),
            _ => named,
        };
        sock_diag::enter_namespace(&path)
            .with_context(|| format!("cannot enter the network namespace at {}", path.display()))?;
    }
    Observer::new(settings, gates)
}

pub fn run(options: &Options, _places: &crate::arguments::Places) -> Result<u8> {
    let settings = Settings {
        min_stall: options.min_stall,
        plots: options.html.is_some(),
        as_of: options.as_of,
    };
    if options.watch {
        ensure!(
            options.abort.is_empty() || options.yes,
            "--watch cannot stop to ask, so --abort needs --yes"
        );
        return watch::run(options, &mut observer(options, &settings)?);
    }
    if let Some(page) = &options.html {
        html::check_target(page)?;
    }
    let mut case = Case::new(settings);
    let files = files::chosen(options);
    files::read(&mut case, &files, &options.baseline)?;
    let mut live = None;
    if files.is_empty() || options.live || options.netns.is_some() {
        ensure!(
            options.baseline.is_empty() || !files.is_empty(),
            "--baseline needs a log to compare with it"
        );
        let mut observer = observer(options, &settings)?;
        let survey = observer.survey(options.interval)?;
        case.add_live("live", &survey);
        live = Some((observer, survey.stalls));
    }
    let report = case.finish();

    if let Some(page) = &options.html {
        std::fs::write(page, html::page(&report))
            .with_context(|| format!("cannot write {}", page.display()))?;
    }
    for warning in &report.warnings {
        let _ = writeln!(std::io::stderr(), "safetimer: warning: {warning}");
    }
    // A reader that has left, as `head` does, must not turn a finding into success.
    let print = |text: String| match stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    };
    if !options.json {
        print(text::Style::for_stdout().report(&report, options.all))?;
        if let Some(page) = &options.html {
            print(format!("Wrote {}.\n", printable(&page.to_string_lossy())))?;
        }
    }
    let mut aborts = None;
    if let Some((observer, stalls)) = live.as_mut().filter(|_| !options.abort.is_empty()) {
        aborts = Some(abort::run(options, observer, stalls.iter())?);
    }
    if options.json {
        let mut json = serde_json::to_value(&report)?;
        if let Some(aborts) = aborts {
            json["aborts"] = aborts.into();
        }
        print(format!("{json}\n"))?;
    }
    Ok(u8::from(!report.findings.is_empty()))
}
