//! The `safetimer` command: arguments in, text out.

mod arguments;
mod commands;
mod render;

use std::process::ExitCode;

use arguments::{Arguments, Command};
use clap::Parser;
use safetimer_agent::log;
use safetimer_supervisor::FAILED;

const USAGE: u8 = 2;

fn main() -> ExitCode {
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        // Any other code of `run` could be taken for its command's.
        Err(error) if error.use_stderr() && arguments::is_run() => {
            let _ = error.print();
            return FAILED.into();
        }
        Err(error) => error.exit(),
    };
    let failure = match arguments.command {
        Command::Run(_) | Command::Launch { .. } => FAILED,
        _ => USAGE,
    };
    let code = commands::execute(arguments).unwrap_or_else(|error| {
        let cause = error.root_cause().downcast_ref::<std::io::Error>();
        if cause.is_some_and(|cause| cause.kind() == std::io::ErrorKind::BrokenPipe) {
            return 0;
        }
        log::write_error(format!("safetimer: {error:#}"));
        failure
    });
    log::flush();
    code.into()
}
