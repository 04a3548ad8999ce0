//! `--on-promote`. It acts as the holder, so it runs behind the holder's gate, in a process that the
//! launcher forked there as a child of the supervisor.

use std::io::Read;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use safetimer_protocol::{Cause, Instant, Millis};

use crate::deadline::Deadline;
use crate::notices::say;
use crate::variables::{self, Variables};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Waiting,
    Running { until: Instant },
    Passed,
    Failed,
}

pub struct Promotion {
    channel: UnixStream,
    timeout: Duration,
    stage: Stage,
    pid: Option<Pid>,
    reaped: bool,
}

impl Promotion {
    pub fn new(channel: UnixStream, timeout: Duration) -> Self {
        Self {
            channel,
            timeout,
            stage: Stage::Waiting,
            pid: None,
            reaped: false,
        }
    }

    pub fn begin(&mut self, now: Instant, variables: &Variables) {
        if self.stage == Stage::Waiting {
            let _its_exit_is_noticed = variables::send(&self.channel, variables);
            let until = now + self.timeout;
            self.stage = Stage::Running { until };
        }
    }

    /// Whether the hook has begun, or failed, and has not succeeded.
    pub fn is_unsettled(&self) -> bool {
        !matches!(self.stage, Stage::Waiting | Stage::Passed)
    }

    pub fn poll(&mut self, now: Instant) -> Deadline {
        match (self.stage, self.reap()) {
            (Stage::Running { .. }, Some(Ok(()))) => {
                say!("the --on-promote hook succeeded");
                self.stage = Stage::Passed;
            }
            // A standby that has lost the hook's process could not be promoted.
            (Stage::Running { .. } | Stage::Waiting, Some(Err(why))) => self.fail(&why),
            (Stage::Running { until }, None) if now >= until => {
                self.fail(&format!("no end in {}", Millis(self.timeout)));
            }
            _ => {}
        }
        match self.stage {
            Stage::Waiting | Stage::Passed => Deadline::NONE,
            Stage::Running { until } => Deadline::new(until, Cause::HookFailed),
            Stage::Failed => Deadline::new(Instant::ZERO, Cause::HookFailed),
        }
    }

    fn fail(&mut self, why: &str) {
        say!("the --on-promote hook failed: {why}");
        self.stage = Stage::Failed;
    }

    /// Returns how the process ended, once.
    fn reap(&mut self) -> Option<Result<(), String>> {
        let pid = self.pid().filter(|_| !self.reaped)?;
        let outcome = match waitpid(pid, Some(WaitPidFlag::WNOHANG)) {
            Ok(WaitStatus::Exited(_, 0)) => Ok(()),
            Ok(WaitStatus::Exited(_, code)) => Err(format!("exit status: {code}")),
            Ok(WaitStatus::Signaled(_, signal, _)) => Err(format!("killed by {signal}")),
            Ok(_) => return None,
            Err(error) => Err(format!("cannot wait for it: {error}")),
        };
        self.reaped = true;
        Some(outcome)
    }

    pub fn pid(&mut self) -> Option<Pid> {
        if self.pid.is_none() {
            let mut bytes = [0; 4];
            self.channel.set_nonblocking(true).ok()?;
            let read = self.channel.read_exact(&mut bytes);
            // Any other number would name a group of processes.
            let pid = read.ok().map(|()| i32::from_ne_bytes(bytes));
            self.pid = pid.filter(|pid| *pid > 1).map(Pid::from_raw);
        }
        self.pid
    }
}

impl Drop for Promotion {
    /// The agent kills it with the cgroup, but the agent may be frozen or gone.
    fn drop(&mut self) {
        self.reap();
        if let Some(pid) = self.pid.filter(|_| !self.reaped) {
            let _ = (kill(pid, Signal::SIGKILL), killpg(pid, Signal::SIGKILL));
            let _ = waitpid(pid, None);
        }
    }
}
