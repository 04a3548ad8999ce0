//! `safetimer`: the agent, and the commands that talk to it.

use std::process::ExitCode;

use clap::FromArgMatches;
use safetimer::arguments::{Arguments, Command};
use safetimer::exit::{USAGE, finish};
use safetimer::globals::Logging;
use safetimer::{commands, companion};
use safetimer_supervisor::{CHECK_RUNNER, FAILED};

fn main() -> ExitCode {
    // It starts several times a second, so it is spared the parsing.
    if std::env::args_os()
        .next()
        .is_some_and(|it| it == CHECK_RUNNER)
    {
        return safetimer_supervisor::run_check().into();
    }
    let line = companion::parse_leniently();
    if companion::is_wanted(&line) {
        if let Ok(logging) = Logging::from_arg_matches(&line) {
            logging.apply();
        }
        return finish(companion::exec(), USAGE);
    }
    let matches = companion::whole_command_line().try_get_matches();
    let arguments = match matches.and_then(|it| Arguments::from_arg_matches(&it)) {
        Ok(arguments) => arguments,
        // Any other code of `run` could be taken for its command's.
        Err(error) if error.use_stderr() && line.subcommand_name() == Some("run") => {
            let _ = error.print();
            return FAILED.into();
        }
        Err(error) => error.exit(),
    };
    let failure = match arguments.command {
        Command::Run(_) | Command::Launch { .. } => FAILED,
        _ => USAGE,
    };
    finish(commands::execute(arguments), failure)
}
