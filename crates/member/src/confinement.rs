//! A process that leaves the gated cgroup leaves the gate. `su` does so with no ill will, through
//! PAM. Nothing can mute it then, so it must be dead before the member's lease is given up.

use std::collections::HashSet;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::libc;
use nix::sys::signal::Signal;
use safetimer_kernel::cgroup::{self, Cgroup};
use safetimer_kernel::clock;
use safetimer_kernel::lineage::Lineage;
use safetimer_kernel::process::{self, Process};
use safetimer_kernel::sock_diag::Table;

/// A killed process that outlasts this is stuck in the kernel, and will run no more of its code.
const DYING: Duration = Duration::from_secs(1);

/// How a member's command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Clean,
    Failed,
    /// By one of the signals that ask a process to stop.
    Interrupted,
    /// By any other signal.
    Crashed,
}

impl Exit {
    /// Of the command in this gated cgroup, once it has exited.
    pub fn of(lineage: &Lineage, cgroup: &Cgroup) -> Self {
        match lineage.record(cgroup.id()).status {
            0 => Self::Clean,
            status if libc::WIFEXITED(status) => Self::Failed,
            status => match libc::WTERMSIG(status) {
                libc::SIGTERM | libc::SIGINT | libc::SIGQUIT | libc::SIGHUP => Self::Interrupted,
                _ => Self::Crashed,
            },
        }
    }
}

/// Follows one member's processes until it is dropped.
pub struct Confinement {
    lineage: Arc<Lineage>,
    cgroup: Arc<Cgroup>,
}

impl Confinement {
    /// Takes in whatever is in the cgroup already.
    pub fn begin(lineage: &Arc<Lineage>, cgroup: &Arc<Cgroup>) -> Result<Self> {
        (lineage.track(cgroup.id())).context("cannot follow the member's processes")?;
        let this = Self {
            lineage: Arc::clone(lineage),
            cgroup: Arc::clone(cgroup),
        };
        // Those of a member within this one are that member's, whichever comes first.
        for process in cgroup.open_processes(cgroup.processes()) {
            if lineage.home_of(&process) < Some(cgroup.id()) {
                let _has_exited = lineage.mark(&process, cgroup.id(), false);
            }
        }
        Ok(this)
    }

    /// Names the command, which is in the cgroup.
    pub fn follow(&self, command: &Process) -> Result<()> {
        (self.lineage.mark(command, self.cgroup.id(), true)).context("cannot follow the command")
    }

    /// For a member that only its cgroup's gate mutes.
    pub fn enforce(&self) -> Result<()> {
        (self.lineage.enforce(self.cgroup.id())).context("cannot confine the member's processes")
    }

    pub fn cgroup(&self) -> &Cgroup {
        &self.cgroup
    }

    pub fn exit(&self) -> Exit {
        Exit::of(&self.lineage, &self.cgroup)
    }

    /// How the command ended, unless it exited with 0.
    pub fn failure(&self) -> Option<String> {
        match self.lineage.record(self.cgroup.id()).status {
            0 => None,
            it if libc::WIFEXITED(it) => {
                Some(format!("its exit code was {}", libc::WEXITSTATUS(it)))
            }
            it => Some(match Signal::try_from(libc::WTERMSIG(it)) {
                Ok(signal) => format!("it was killed by {signal}"),
                Err(_) => format!("it was killed by signal {}", libc::WTERMSIG(it)),
            }),
        }
    }

    pub fn is_broken(&self) -> bool {
        self.escapes() > 0
    }

    /// Kills every process of the member, wherever it is, and waits for that. One that has come
    /// back may hold a socket from outside, so none is spared. Returns what to tell the operator.
    pub fn kill_all(&self) -> String {
        let give_up = clock::now() + DYING;
        let mut culprit = None;
        loop {
            // Each birth outside counts, so a process that forks and exits cannot dodge the search.
            let escapes = self.escapes();
            let found = self.halt();
            culprit = culprit.or_else(|| found.iter().find_map(|it| self.describe_if_outside(it)));
            self.reset_connections(&found);
            for process in &found {
                // An agent with no CAP_KILL can still kill through the cgroup.
                if process.signal(Signal::SIGKILL).is_err() && !process.has_exited() {
                    let _found_again = self.cgroup.add_below("escaped", process.pid());
                }
            }
            let _each_was_signalled = self.cgroup.kill();
            for process in &found {
                clock::wait([process.as_fd()], give_up);
            }
            let settled = found.is_empty() || clock::now() >= give_up;
            if settled && escapes == self.escapes() {
                break;
            }
        }
        format!(
            "{}, where the gate cannot mute it, so the member's processes were killed; in place of \
             `su`, `runuser`, `sudo` or `systemd-run`, use --user or `setpriv`, and call podman \
             in the command's own script, with --cgroup-manager=cgroupfs",
            culprit.unwrap_or_else(|| "a process of the member went to another cgroup".into())
        )
    }

    fn escapes(&self) -> u64 {
        self.lineage.record(self.cgroup.id()).escapes
    }

    /// Stops the member's processes, so that they open no more sockets.
    fn halt(&self) -> Vec<Process> {
        let newest_first = process::all().into_iter().rev();
        (newest_first.filter_map(|pid| Process::open(pid).ok()))
            .filter(|it| self.lineage.home_of(it) == Some(self.cgroup.id()) && !it.has_exited())
            .inspect(|it| _ = it.signal(Signal::SIGSTOP))
            .collect()
    }

    fn describe_if_outside(&self, process: &Process) -> Option<String> {
        let place = cgroup::path_of(process.pid()).ok()?;
        let (pid, name) = (process.pid(), process.name()?);
        (!place.starts_with(self.cgroup.path())).then(|| {
            format!(
                "{name} (process {pid}) went to the cgroup {}",
                place.display()
            )
        })
    }

    /// A socket would go on sending what it has queued, long after its owner's death.
    fn reset_connections(&self, owners: &[Process]) {
        let held = HashSet::<u64>::from_iter(owners.iter().flat_map(Process::sockets));
        let Some(mut table) = Table::open().ok().filter(|_| !held.is_empty()) else {
            return;
        };
        let mut ungated = Vec::new();
        let _as_many_as_were_listed = table.each(|socket| {
            if held.contains(&socket.inode.into()) && socket.cgroup != self.cgroup.id() {
                ungated.push(socket.id);
            }
        });
        for id in ungated {
            let _already_gone = table.destroy(&id);
        }
    }
}

impl Drop for Confinement {
    fn drop(&mut self) {
        self.lineage.forget(self.cgroup.id());
    }
}
