//! `safetimer compare`.

use std::io::{IsTerminal, Write, stderr, stdout};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use indicatif::{ProgressBar, ProgressStyle};

use super::input::{Input, fraction};
use super::output::Output;
use crate::compare::{Comparison, Load, Nights, Settings};
use crate::data::Dataset;
use crate::gather::{Gathering, Progress};

const EXAMPLES: &str = "\
Examples:
  safetimer compare old.txt new.txt
  safetimer compare nightly.csv --at 2018-01-03 --window 7d --control 2.2
  safetimer compare old/ new/ --cpu-before 40% --cpu-after 52% --load 70%
  safetimer compare --run-before ./old --run-after ./new
  safetimer compare --run ./bench --save runs/     (now, and again after a reboot)";

#[derive(clap::Args)]
#[command(after_help = format!("{EXAMPLES}\n\n{}", super::FORMATS))]
pub struct Options {
    /// A file or a folder of runs: a table, or a benchmark's output
    before: Option<PathBuf>,
    /// The same, after the change
    after: Option<PathBuf>,
    /// In one file, the two columns, labels or commands to compare
    #[arg(long, num_args = 2, value_names = ["BEFORE", "AFTER"])]
    #[arg(requires = "before", conflicts_with_all = ["after", "at"])]
    sides: Option<Vec<String>>,
    /// `same` means shown to be within this
    #[arg(long, default_value = "2%", value_name = "PERCENT", value_parser = fraction)]
    margin: f64,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    nightly: Nightly,
    #[command(flatten)]
    headroom: Headroom,
    #[command(flatten)]
    runs: Runs,
    #[command(flatten)]
    input: Input,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Nightly results")]
struct Nightly {
    /// In one dated file, compare the nights before and after this day
    #[arg(long, value_name = "DATE", requires = "before", conflicts_with_all = ["after", "per"])]
    at: Option<String>,
    /// How far to look on each side, as in 7d or 2w
    #[arg(long, default_value = "7d", value_name = "DAYS", value_parser = days, requires = "at")]
    window: Duration,
    /// The label of a pinned version, to tell the platform's change from the software's
    #[arg(long, value_name = "LABEL", requires = "at")]
    control: Option<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Headroom")]
struct Headroom {
    /// CPU use in the test before the change
    #[arg(long, value_name = "PERCENT", value_parser = cpu_use, requires = "cpu_after")]
    cpu_before: Option<f64>,
    /// CPU use in the test after it
    #[arg(long, value_name = "PERCENT", value_parser = cpu_use, requires = "cpu_before")]
    cpu_after: Option<f64>,
    /// Today's CPU use where the change will go [default: that of the test]
    #[arg(long, value_name = "PERCENT", value_parser = cpu_use)]
    load: Option<f64>,
    /// The most CPU use that leaves enough headroom
    #[arg(long, default_value = "80%", value_name = "PERCENT", value_parser = cpu_use)]
    ceiling: f64,
    /// Cores in a node, to give the cost of an operation as a time
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    cores: Option<u32>,
    /// Nodes in the cluster, to say how many to add
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    nodes: Option<u32>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Gathering runs")]
struct Runs {
    /// Run this shell command, interleaved with that of --run-after
    #[arg(long, value_name = "CMD", requires = "run_after", group = "commands")]
    run_before: Option<String>,
    /// The command after the change
    #[arg(long, value_name = "CMD", requires = "run_before")]
    run_after: Option<String>,
    /// Save runs of this command; the second time, as after a reboot, compare with the first
    #[arg(long, value_name = "CMD", requires = "save", group = "commands")]
    run: Option<String>,
    /// Runs of each side
    #[arg(long, default_value_t = 10, value_name = "N", requires = "commands")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=100_000))]
    runs: u32,
    /// Runs of each side that come first and do not count
    #[arg(long, default_value_t = 1, value_name = "N", requires = "commands")]
    warmup: u16,
    /// Keep the runs in this folder
    #[arg(long, value_name = "DIR", requires = "commands")]
    save: Option<PathBuf>,
}

fn cpu_use(text: &str) -> Result<f64, String> {
    let fraction = fraction(text).ok().filter(|it| *it > 0.0 && *it <= 1.0);
    fraction.ok_or("expected a share of all cores, above 0 and up to 100%".into())
}

fn days(text: &str) -> Result<Duration, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let days = match (number.trim().parse::<u16>(), unit) {
        (Ok(days @ 1..), "" | "d" | "day" | "days") => u64::from(days),
        (Ok(weeks @ 1..), "w" | "week" | "weeks") => 7 * u64::from(weeks),
        _ => return Err("expected whole days or weeks, as in 7d or 2w".into()),
    };
    Ok(Duration::from_secs(days * 86_400))
}

/// Returns nothing if only the side before was gathered.
fn gather(options: &Options) -> Result<Option<[Dataset; 2]>> {
    let runs = &options.runs;
    let gathering = Gathering {
        runs: runs.runs as usize,
        warmup: runs.warmup.into(),
        save: runs.save.clone(),
        reading: options.input.reading(),
    };
    let style = ProgressStyle::with_template("{msg:6} {wide_bar} {pos}/{len}, {eta} left")?;
    let bar = ProgressBar::no_length().with_style(style);
    let progress = |Progress { done, total, side }| {
        bar.set_length(total as u64);
        bar.set_position(done as u64);
        bar.set_message(side);
        if !stderr().is_terminal() {
            let _ = writeln!(stderr(), "Run {} of {total}: {side}", done + 1);
        }
    };
    let sides = match (&runs.run_before, &runs.run_after, &runs.run) {
        (Some(before), Some(after), _) => {
            gathering.interleaved([before, after], progress).map(Some)
        }
        (.., command) => gathering.in_turn(command.as_deref().unwrap_or_default(), progress),
    };
    bar.finish_and_clear();
    sides
}

pub fn run(options: &Options) -> Result<u8> {
    let Options {
        nightly,
        headroom,
        output,
        ..
    } = options;
    let settings = Settings {
        margin: options.margin,
        load: Load {
            cpu: headroom.cpu_before.zip(headroom.cpu_after).map(Into::into),
            production: headroom.load,
            ceiling: headroom.ceiling,
            cores: headroom.cores,
            nodes: headroom.nodes,
        },
    };
    output.check(options.before.iter().chain(&options.after))?;
    let mut reading = options.input.reading();
    reading.both_sides = options.after.is_none() && nightly.at.is_none();
    let read = |path: &PathBuf| Dataset::read(path, &reading);
    let gathers = options.runs.run.is_some() || options.runs.run_before.is_some();
    let comparison = match (&options.before, &options.after, &nightly.at) {
        (Some(_), ..) if gathers => bail!("give either files or commands to run, not both"),
        (Some(before), Some(after), _) => Comparison::of(read(before)?, read(after)?, &settings)?,
        (Some(history), None, Some(at)) => {
            let nights = Nights {
                at: at.clone(),
                window: nightly.window,
                control: nightly.control.clone(),
            };
            Comparison::nightly(read(history)?, &nights, &settings)?
        }
        (Some(both), None, None) => {
            let sides = options.sides.as_ref().map(|it| [&*it[0], &*it[1]]);
            Comparison::within(read(both)?, sides, &settings)?
        }
        _ if gathers => match gather(options)? {
            Some([before, after]) => Comparison::of(before, after, &settings)?,
            None => {
                let next =
                    "Saved the runs before. Make the change, and give the same command again.";
                match output.json {
                    true => writeln!(
                        stdout(),
                        r#"{{"version":1,"metrics":[],"notes":["{next}"]}}"#
                    )?,
                    false => writeln!(stdout(), "{next}")?,
                }
                return Ok(0);
            }
        },
        _ if settings.load.cpu.is_some() => Comparison::of_load(&settings)?,
        _ => bail!("give the results BEFORE and AFTER; `safetimer compare --help` has examples"),
    };
    output.write(
        || serde_json::to_string(&comparison),
        |all| comparison.report(all),
        |all| comparison.html(all),
    )?;
    Ok(super::exit_code(
        comparison.regressed(),
        comparison.judged(),
    ))
}
