//! The process that becomes the command. It is started first and waits, so that it is behind the
//! gate before the command can open a socket, and so that a failover only has to `exec`.

pub mod daemons;
mod reading;
mod runtimes;
mod waiting;

use std::ffi::OsStr;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{AccessFlags, Pid, access};
use safetimer_kernel::process::{self, Account};

use crate::Job;
use crate::variables::{self, Variables};
pub use waiting::launch;

/// The hidden subcommand of this program that calls [`launch`].
pub const LAUNCH_COMMAND: &str = "launch";

const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// Carries the `--on-promote` hook to the launcher, and goes no further.
const HOOK: &str = "SAFETIMER_ON_PROMOTE";
/// Tells the launcher that the command runs containers, and goes no further.
const NEST: &str = "SAFETIMER_NEST";

pub struct Launcher {
    child: Child,
    channel: Option<UnixStream>,
    runs_containers: bool,
}

impl Launcher {
    pub fn spawn(job: &Job, account: Option<&Account>) -> Result<Self> {
        let (waits_on, channel) = UnixStream::pair()?;
        let mut command = Command::new("/proc/self/exe");
        let fd = process::hand_down(&mut command, waits_on.into());
        command.arg0("safetimer").arg(LAUNCH_COMMAND);
        command.arg(fd.to_string()).arg("--").args(&job.command);
        variables::forget_inherited(&mut command);
        command.env(variables::RUN_DIR, std::path::absolute(&job.run_dir)?);
        if job.watchdog.is_some() {
            command.env_remove("WATCHDOG_PID");
        }
        process::prepare(&mut command, account);
        let child = command.spawn().with_context(|| match &job.user {
            Some(user) => format!("cannot start the command as {user}, which takes root"),
            None => "cannot start a process for the command".into(),
        })?;
        Ok(Self {
            child,
            channel: Some(channel),
            runs_containers: job.terms.host_scope.is_none()
                && runtimes::are_used(&job.command, job.on_promote.as_deref()),
        })
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub fn is_released(&self) -> bool {
        self.channel.is_none()
    }

    /// Lets it become the command, with these variables added. Given a hook, it first forks a
    /// process that waits to become that, and the channel to it is returned.
    pub fn release(&mut self, mut variables: Variables, hook: Option<&str>) -> Option<UnixStream> {
        let channel = self.channel.take()?;
        variables.extend(hook.map(|hook| (HOOK, hook.into())));
        variables.extend(self.runs_containers.then(|| (NEST, String::new())));
        let _its_exit_is_noticed = variables::send(&channel, &variables);
        hook.map(|_| channel)
    }

    pub fn signal(&mut self, signal: Signal) {
        // Once it has been waited for, its id may be another process's.
        if self.exit_code().is_none() {
            let _just_exited = kill(self.pid(), signal);
        }
    }

    /// As a shell would report it, once the process has exited.
    pub fn exit_code(&mut self) -> Option<u8> {
        let status = self.child.try_wait().ok()??;
        Some(
            status
                .code()
                .or(status.signal().map(|signal| 128 + signal))? as u8,
        )
    }
}

impl Drop for Launcher {
    /// The wait is short unless the process is stuck in the kernel. A successor on this host should
    /// not start beside that one, and the gate and the other hosts do not wait for it.
    fn drop(&mut self) {
        let _already_gone = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// The places where `exec` would look for a program.
pub fn search(program: &OsStr) -> Vec<PathBuf> {
    if program.as_encoded_bytes().contains(&b'/') {
        vec![program.into()]
    } else {
        let path = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
        (std::env::split_paths(&path).map(|dir| dir.join(program))).collect()
    }
}

pub fn is_runnable(path: &Path) -> bool {
    path.is_file() && access(path, AccessFlags::X_OK).is_ok()
}

/// A standby must find a mistyped command now, not during a failover.
pub fn check_runnable(program: &OsStr) -> Result<(), (u8, String)> {
    let candidates = search(program);
    let shown = program.display();
    if candidates.iter().any(|path| is_runnable(path)) {
        Ok(())
    } else if candidates.iter().any(|path| path.exists()) {
        Err((NOT_EXECUTABLE, format!("{shown} is not executable")))
    } else {
        Err((NOT_FOUND, format!("{shown}: command not found")))
    }
}
