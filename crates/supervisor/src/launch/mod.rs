//! The process that becomes the command. It is started first and waits, so that it is behind the
//! gate before the command can open a socket, and so that a failover only has to `exec`.

pub mod searches;
mod waiting;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use safetimer_kernel::process::{self, Account};

use crate::commands::runtimes;
use crate::job::Job;
use crate::unit::stand_in::{Line, Order};
use crate::variables::{self, HOOK, HOOK_USER, NEST, NO_NET_ADMIN, UNIT, Variables};
pub use waiting::launch;

/// The hidden subcommand of this program that calls [`launch`].
pub const LAUNCH_COMMAND: &str = "launch";

pub struct Launcher {
    child: Child,
    channel: Option<UnixStream>,
    /// Those that are meant for the launcher itself.
    orders: Variables,
    /// With the number of its other end, if it stands in for a unit.
    line: Option<(Line, RawFd)>,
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
        let line = job
            .unit
            .as_ref()
            .map(|_| connect(&mut command))
            .transpose()?;
        process::prepare(&mut command, account.filter(|_| line.is_none()));
        let child = command.spawn().with_context(|| match &job.user {
            Some(user) => format!("cannot start the command as {user}, which takes root"),
            None => "cannot start a process for the command".into(),
        })?;
        let hook = job.on_promote.as_deref();
        let nests = job.terms.host_scope.is_none() && runtimes::are_used(&job.command, hook);
        let orders = [
            (NEST, (nests && line.is_none()).then(String::new)),
            (NO_NET_ADMIN, job.no_net_admin.then(String::new)),
            (HOOK, job.on_promote.clone()),
            (HOOK_USER, job.user.clone().filter(|_| line.is_some())),
        ];
        Ok(Self {
            child,
            channel: Some(channel),
            orders: Vec::from_iter(
                orders
                    .into_iter()
                    .filter_map(|(it, value)| Some((it, value?))),
            ),
            line,
        })
    }

    pub fn line(&self) -> Option<&Line> {
        self.line.as_ref().map(|(line, _)| line)
    }

    pub fn read_line(&mut self) {
        self.line.iter_mut().for_each(|(line, _)| line.read());
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub fn is_released(&self) -> bool {
        self.channel.is_none()
    }

    /// Lets it become the command, with these variables added. If there is a hook, it first forks a
    /// process that waits to become that, and the channel to it is returned.
    pub fn release(
        &mut self,
        job: &Job,
        mut variables: Variables,
        timeout: Duration,
    ) -> Option<UnixStream> {
        let channel = self.channel.take()?;
        variables.append(&mut self.orders);
        if let (Some(unit), Some(slice), Some((_, line))) =
            (&job.unit, &job.terms.slice, &self.line)
        {
            let order = Order {
                unit: unit.clone(),
                slice: slice.clone(),
                stillness: timeout / 2,
                line: *line,
            };
            variables.extend(serde_json::to_string(&order).map(|it| (UNIT, it)));
        }
        let _its_exit_is_noticed = variables::send(&channel, &variables);
        job.on_promote.as_ref().map(|_| channel)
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

/// For a unit's stand-in. It and the hook leave the cgroup of `run`, by which the journal would know
/// their lines for the member's, so those pass through `run`.
fn connect(command: &mut Command) -> io::Result<(Line, RawFd)> {
    let ((theirs, ours), (mut reader, writer)) = (UnixStream::pair()?, io::pipe()?);
    command.stdout(writer.try_clone()?).stderr(writer);
    let mut log = File::from(io::stderr().as_fd().try_clone_to_owned()?);
    std::thread::Builder::new().spawn(move || io::copy(&mut reader, &mut log))?;
    Ok((Line::new(ours)?, process::hand_down(command, theirs.into())))
}

impl Drop for Launcher {
    /// The wait is short unless the process is stuck in the kernel. A successor on this host should
    /// not start beside that one, and the gate and the other hosts do not wait for it.
    fn drop(&mut self) {
        let _already_gone = self.child.kill().and_then(|()| self.child.wait());
    }
}
