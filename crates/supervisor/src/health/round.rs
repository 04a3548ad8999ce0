//! One check that is under way, as the supervisor sees it. A [`runner`] carries it out.

use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use nix::unistd::Pid;
use safetimer_kernel::process::{self, Account};

use super::output;
use super::runner::{self, Order};
use crate::family;
use crate::job::Check;
use crate::variables::{self, Variables};

/// Dropping one kills all of its processes.
pub struct Round {
    /// It ends the check when its standard input closes, and so also when the supervisor dies.
    runner: Child,
    output: File,
}

impl Round {
    pub fn begin(
        check: &Check,
        account: Option<&Account>,
        variables: &Variables,
    ) -> io::Result<Self> {
        let output = output::create()?;
        let order = Order {
            text: check.command.clone(),
            no_net_admin: check.no_net_admin,
            ids: account.map(Account::ids),
        };
        let mut command = Command::new("/proc/self/exe");
        command.arg0(runner::NAME).process_group(0);
        variables::forget_inherited(&mut command);
        command.envs(variables.iter().cloned());
        command.envs(account.into_iter().flat_map(Account::variables));
        command.env(variables::CHECK, serde_json::to_string(&order)?);
        (command.stdin(Stdio::piped()).stdout(output.try_clone()?)).stderr(Stdio::null());
        // It keeps the supervisor's user, so that it may kill what the check starts through `sudo`.
        process::prepare(&mut command, None);
        let runner = command.spawn()?;
        Ok(Self { runner, output })
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.runner.id() as i32)
    }

    /// `None` while it runs.
    pub fn result(&mut self) -> Option<Result<(), String>> {
        let status = self.runner.try_wait().ok()??;
        Some(match status.success() {
            true => Ok(()),
            false => Err(self.explain(&status.to_string())),
        })
    }

    /// Adds the last lines that the check has written.
    pub fn explain(&self, failure: &str) -> String {
        match output::quote(&self.output) {
            Some(lines) => format!("{failure}; it wrote {lines}"),
            None => failure.into(),
        }
    }
}

impl Drop for Round {
    /// The runner would do the same, but perhaps only after the supervisor has exited. It is not
    /// waited for, since it may hang on a dead disk: it is reaped like any orphan.
    fn drop(&mut self) {
        if let Ok(None) = self.runner.try_wait() {
            family::kill_descendants(self.pid());
        }
    }
}
