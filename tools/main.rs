//! `safetimer-tools`: the commands that need no agent. `safetimer` starts it in its own place.

mod manuals;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use safetimer::companion;
use safetimer::exit::{USAGE, finish};
use safetimer::globals::{Logging, Places};
use safetimer_compare::command::{compare, trend};
use safetimer_demo::{command as demo, plain, service};
use safetimer_diagnose::command as diagnose;

/// The commands of `safetimer` that need no agent
#[derive(Parser)]
#[command(name = "safetimer", version, max_term_width = 100)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    places: Places,
    #[command(flatten)]
    logging: Logging,
}

#[derive(Subcommand)]
enum Command {
    #[command(about = companion::DEMO)]
    Demo(demo::Options),
    #[command(about = companion::DIAGNOSE)]
    Diagnose(Box<diagnose::Options>),
    #[command(about = companion::COMPARE)]
    Compare(Box<compare::Options>),
    #[command(about = companion::TREND)]
    Trend(Box<trend::Options>),
    /// The lab's stand-in for a service: sends a numbered datagram every millisecond
    #[command(hide = true)]
    Witness {
        sink: SocketAddr,
        #[arg(value_parser = humantime::parse_duration)]
        duration: Duration,
    },
    /// The demo's stand-in for Redis
    #[command(hide = true, name = service::COMMAND)]
    DemoService { address: SocketAddr },
    /// The demo's plain timeout: a heartbeat daemon with no fence
    #[command(hide = true, name = plain::COMMAND)]
    DemoPlain(plain::Settings),
    /// Writes the man pages and shell completions
    #[command(hide = true)]
    Manuals { share: PathBuf },
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    arguments.logging.apply();
    finish(execute(arguments.command), USAGE)
}

/// Returns the exit code.
fn execute(command: Command) -> Result<u8> {
    match command {
        Command::Demo(options) => return demo::run(&options),
        Command::Diagnose(options) => return diagnose::run(&options),
        Command::Compare(options) => return compare::run(&options),
        Command::Trend(options) => return trend::run(&options),
        Command::Witness { sink, duration } => drop(safetimer_lab::witness::serve(sink, duration)?),
        Command::DemoService { address } => service::serve(address)?,
        Command::DemoPlain(settings) => plain::run(&settings)?,
        Command::Manuals { share } => manuals::write(&Arguments::command(), &share)?,
    }
    Ok(0)
}
