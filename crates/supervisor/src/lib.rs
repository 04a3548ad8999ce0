//! `safetimer run`: starts an unmodified program as a member, and keeps watch on it.
//!
//! The promise rests on none of this. If the supervisor is frozen or killed, the gate still closes.

mod backoff;
mod commands;
mod deadline;
mod exit_code;
mod family;
mod health;
mod hooks;
mod job;
mod launch;
pub mod lease;
mod life;
mod link;
mod notices;
mod program;
mod script;
mod signals;
mod supervisor;
mod title;
mod unit;
mod vacancy;
mod variables;

use anyhow::{Result, bail};
use safetimer_kernel::process::Account;
use safetimer_kernel::sockets;

pub use exit_code::{FAILED, FENCED};
pub use health::{CHECK_RUNNER, run_check};
pub use job::{Check, Job};
pub use launch::{LAUNCH_COMMAND, launch};
use lease::Keepers;
use notices::say;
use signals::Signals;
use supervisor::Supervisor;
use unit::Protection;
pub use unit::{Selection, Unit, unprotect};

/// Returns the exit code.
pub fn run(job: &Job) -> Result<u8> {
    let signals = Signals::catch()?;
    let mut job = job.completed()?;
    if job.terms.host_scope.is_none() {
        let lines = (&job.command[..], job.on_promote.as_deref());
        commands::daemons::refuse(lines, job.has_command(), !job.terms.addresses.is_empty())?;
    }
    launch::searches::make_truthful(&job)?;
    if let Some(fd) = sockets::inherited_network_socket()? {
        bail!(
            "descriptor {fd} is a network socket, which the command would inherit and the gate \
             could not mute; close it, and let the command open its own sockets"
        );
    }
    let account = job.user.as_deref().map(Account::find).transpose()?;
    if let Some(program) = job.command.first()
        && let Err((code, message)) = program::check_runnable(program)
    {
        say!("{message}");
        return Ok(code);
    }
    let keepers = (job.lease.as_ref()).map(|it| Keepers::find(&job.run_dir, it, job.is_warm()));
    let keepers = keepers.transpose()?;
    let protection = job.unit.clone().map(Protection::claim).transpose()?;
    job.terms.slice = protection.as_ref().map(Protection::slice);
    Supervisor::new(&job, account.as_ref(), &signals, keepers, protection).run()
}
