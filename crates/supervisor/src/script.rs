//! A shell command that the supervisor runs outside the gate.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use safetimer_kernel::process::{self, Account};

use crate::variables::{self, Variables};

pub fn shell(text: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", text]).stdin(Stdio::null());
    command
}

/// Dropping one that still runs kills its process group.
pub struct Script(Option<Child>);

impl Script {
    pub fn spawn(
        command: &mut Command,
        account: Option<&Account>,
        variables: &Variables,
    ) -> io::Result<Self> {
        variables::forget_inherited(command);
        command.envs(variables.iter().cloned()).process_group(0);
        process::prepare(command, account);
        Ok(Self(Some(command.spawn()?)))
    }

    pub fn status(&mut self) -> Option<ExitStatus> {
        self.0.as_mut()?.try_wait().ok()?
    }
}

impl Drop for Script {
    /// One that hangs on a dead disk may never exit, so another thread waits for it.
    fn drop(&mut self) {
        if self.status().is_none()
            && let Some(mut child) = self.0.take()
        {
            let _already_gone = killpg(Pid::from_raw(child.id() as i32), Signal::SIGKILL);
            let _left_a_zombie = std::thread::Builder::new().spawn(move || child.wait());
        }
    }
}
