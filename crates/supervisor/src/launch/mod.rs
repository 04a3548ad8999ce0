//! The process that becomes the command. It is started first and waits, so that it is behind the
//! gate before the command can open a socket, and so that a failover only has to `exec`.

pub mod daemons;
mod reading;
mod runtimes;
pub mod searches;
mod waiting;

use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use safetimer_kernel::process::{self, Account};

use crate::job::Job;
use crate::variables::{self, HOOK, NEST, NO_NET_ADMIN, Variables};
pub use waiting::launch;

/// The hidden subcommand of this program that calls [`launch`].
pub const LAUNCH_COMMAND: &str = "launch";

pub struct Launcher {
    child: Child,
    channel: Option<UnixStream>,
    runs_containers: bool,
    no_net_admin: bool,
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
            no_net_admin: job.no_net_admin,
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
        variables.extend(self.no_net_admin.then(|| (NO_NET_ADMIN, String::new())));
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
