//! The commands that `safetimer-tools` carries out. They are a program of their own because the
//! agent locks all of this one in memory.

use std::env;
use std::os::unix::process::CommandExt;
use std::process;

use anyhow::{Context, Result};
use clap::{ArgMatches, Command, CommandFactory};

use crate::arguments::Arguments;

const PROGRAM: &str = "safetimer-tools";

pub const DEMO: &str =
    "Play six faults on a private cluster, under a plain timeout and under SafeTimer";
pub const DIAGNOSE: &str = "Say why connections or tasks are stalled: live, or from saved evidence";
pub const COMPARE: &str = "Say whether a change slowed a workload";
pub const TREND: &str = "Say when a series of results shifted";

/// Names and summaries, for `--help`. Only the companion knows their arguments.
fn commands() -> [Command; 5] {
    [
        Command::new("demo").about(DEMO).display_order(0),
        Command::new("diagnose").about(DIAGNOSE),
        Command::new("compare").about(COMPARE),
        Command::new("trend").about(TREND),
        Command::new("witness").hide(true),
    ]
}

/// The commands of both programs.
pub fn whole_command_line() -> Command {
    Arguments::command().subcommands(commands())
}

/// Finds the command on this process's command line, which may be wrong in other ways.
pub fn parse_leniently() -> ArgMatches {
    // With no subcommand defined, all that follows the command's name is left unread.
    let globals = Arguments::command()
        .get_arguments()
        .cloned()
        .collect::<Vec<_>>();
    let lenient = Command::new("safetimer")
        .args(globals)
        .allow_external_subcommands(true);
    lenient
        .ignore_errors(true)
        .try_get_matches()
        .unwrap_or_default()
}

/// Whether the line names one of the companion's commands, or asks for help on one.
pub fn is_wanted(line: &ArgMatches) -> bool {
    let name = match line.subcommand() {
        Some(("help", rest)) => rest
            .get_raw("")
            .and_then(|mut words| words.next()?.to_str()),
        _ => line.subcommand_name(),
    };
    commands().iter().any(|it| name == Some(it.get_name()))
}

/// Replaces this process, and so returns only an error. PATH is not searched: under `sudo`, it
/// could lead to another release or to another user's file.
pub fn exec() -> Result<u8> {
    let own = env::current_exe().context("cannot find this program's own file")?;
    let program = own.with_file_name(PROGRAM);
    let mut words = env::args_os();
    // Usage messages then name the program that the user typed.
    let called = words.next().unwrap_or_default();
    let error = process::Command::new(&program)
        .arg0(called)
        .args(words)
        .exec();
    Err(error).with_context(|| {
        format!(
            "this command needs {PROGRAM}, which is built and installed with safetimer and must be \
             in the same folder; cannot run {}",
            program.display()
        )
    })
}
