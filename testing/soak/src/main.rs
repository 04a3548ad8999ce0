//! Random faults against a replicated register on five private hosts. See docs/internals/soak.md.

mod check;
mod clients;
mod cluster;
mod faults;
mod journal;
mod register;
mod report;
mod soak;

use std::net::IpAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use humantime::parse_duration;

const HOSTS: [&str; 5] = ["a", "b", "c", "d", "e"];
/// How long the cluster may go without service while it has no fault. The machine may be busy.
const PATIENCE: Duration = Duration::from_secs(40);

/// Plays random faults against a replicated register on five private hosts, and checks its history.
///
/// It needs root. It exits with 1 on a violation, and with 2 if it cannot run.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true, max_term_width = 100)]
struct Arguments {
    #[command(subcommand)]
    part: Option<Part>,
    #[command(flatten)]
    options: Options,
}

#[derive(Args)]
struct Options {
    /// Stop after this long [default: 1min, or no limit with --failovers]
    #[arg(long, value_name = "DUR", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Stop after this many failovers
    #[arg(long, value_name = "N")]
    failovers: Option<u64>,
    /// Chooses the faults [default: a random one]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The cluster's timeout
    #[arg(long, value_name = "DUR", value_parser = parse_duration, default_value = "50ms")]
    timeout: Duration,
    /// Use the `sent` rule, which partitions break, to show that the checks can fail
    #[arg(long)]
    unprotected: bool,
    /// The folder for the logs [default: that of this program]
    #[arg(long, value_name = "DIR")]
    logs: Option<PathBuf>,
    /// The binary under test [default: the one beside this program]
    #[arg(long, value_name = "FILE")]
    safetimer: Option<PathBuf>,
}

/// The register's own processes.
#[derive(Subcommand)]
enum Part {
    #[command(hide = true)]
    Holder {
        #[arg(long, env = "SAFETIMER_EPOCH")]
        epoch: Option<u64>,
        #[command(flatten)]
        place: register::Place,
        stores: Vec<IpAddr>,
    },
    #[command(hide = true)]
    Store {
        #[command(flatten)]
        place: register::Place,
        file: PathBuf,
    },
}

fn main() -> ExitCode {
    let Arguments { part, options } = Arguments::parse();
    let outcome = match part {
        None => soak::run(&options),
        Some(Part::Holder {
            epoch,
            place,
            stores,
        }) => register::holder::serve(epoch, place, stores),
        Some(Part::Store { place, file }) => register::store::serve(place, &file),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("safetimer-soak: {error:#}");
        ExitCode::from(2)
    })
}
