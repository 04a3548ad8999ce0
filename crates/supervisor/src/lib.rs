//! `safetimer run`: starts an unmodified program as a member, and keeps watch on it.
//!
//! The promise rests on none of this. If the supervisor is frozen or killed, the gate still closes.

mod backoff;
mod deadline;
mod family;
mod health;
mod hooks;
mod job;
mod launch;
pub mod lease;
mod life;
mod link;
mod notices;
mod script;
mod signals;
mod succession;
mod variables;

use anyhow::{Result, bail};
use safetimer_kernel::process::Account;
use safetimer_kernel::sockets;

pub use job::{Check, Job};
pub use launch::{LAUNCH_COMMAND, launch};
use lease::Keepers;
use signals::Signals;
use succession::Succession;

/// The exit code of a member that was fenced: `EX_TEMPFAIL`.
pub const FENCED: u8 = 75;
/// The exit code of the supervisor's own failures.
pub const FAILED: u8 = 125;

/// Writes a line to standard error without ever waiting for it.
macro_rules! say {
    ($($arguments:tt)*) => {
        safetimer_agent::log::write(format!("safetimer: {}", format_args!($($arguments)*)))
    };
}
pub(crate) use say;

/// Returns the exit code.
pub fn run(job: &Job) -> Result<u8> {
    let signals = Signals::catch()?;
    let job = job.completed()?;
    launch::daemons::refuse(&job)?;
    if let Some(fd) = sockets::inherited_network_socket()? {
        bail!(
            "descriptor {fd} is a network socket, which the command would inherit and the gate \
             could not mute; close it, and let the command open its own sockets"
        );
    }
    let account = job.user.as_deref().map(Account::find).transpose()?;
    if let Some(program) = job.command.first()
        && let Err((code, message)) = launch::check_runnable(program)
    {
        say!("{message}");
        return Ok(code);
    }
    let keepers = job.lease.as_ref().map(|it| Keepers::find(&job, it));
    Succession::new(&job, account.as_ref(), &signals, keepers.transpose()?).run()
}
