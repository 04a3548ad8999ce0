//! How a command's result becomes its exit code.

use std::io;
use std::process::ExitCode;

use anyhow::Result;
use safetimer_agent::log;

/// What most commands exit with when they fail.
pub const USAGE: u8 = 2;

/// Reports an error, and exits with `failure` for it, unless the reader of the output has left.
pub fn finish(result: Result<u8>, failure: u8) -> ExitCode {
    let code = result.unwrap_or_else(|error| {
        let cause = error.root_cause().downcast_ref::<io::Error>();
        if cause.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe) {
            return 0;
        }
        log::write_error(format!("safetimer: {error:#}"));
        failure
    });
    log::flush();
    code.into()
}
