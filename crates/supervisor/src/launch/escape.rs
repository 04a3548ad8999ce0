//! A command that leaves its cgroup leaves its gate. `su` does so with no ill will, through PAM.
//! Nothing can mute it then, so all that can be done is to notice soon, and to kill it.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use safetimer_kernel::process::Status;
use safetimer_protocol::Instant;

/// Each look takes a lock that all cgroups share.
const GAP: Duration = Duration::from_millis(50);
/// These move the service to another cgroup, or ask a daemon to run it.
const LAUNCHERS: [&str; 11] = [
    "su",
    "runuser",
    "sudo",
    "systemd-run",
    "systemctl",
    "machinectl",
    "snap",
    "docker",
    "podman",
    "nerdctl",
    "virsh",
];

pub fn is_prone(program: &OsStr) -> bool {
    let name = Path::new(program).file_name();
    LAUNCHERS.iter().any(|it| name == Some(it.as_ref()))
}

pub struct Confinement {
    command: Pid,
    cell: Option<PathBuf>,
    next_look: Instant,
}

impl Confinement {
    /// `command` has been put behind its gate, and has not run yet.
    pub fn new(command: Pid) -> Self {
        Self {
            command,
            cell: cgroup_of(command),
            next_look: Instant::ZERO,
        }
    }

    /// Whether it is time for another [`is_broken`](Self::is_broken).
    pub fn is_due(&mut self, now: Instant) -> bool {
        let due = now >= self.next_look;
        if due {
            self.next_look = now + GAP;
        }
        due
    }

    /// The command must not have been waited for.
    pub fn is_broken(&self) -> bool {
        let places = cgroup_of(self.command).zip(self.cell.as_ref());
        let runs = || Status::of(self.command).is_ok_and(|it| it.state != b'Z');
        places.is_some_and(|(now, cell)| !now.starts_with(cell)) && runs()
    }

    /// Stops the command and kills what descends from it. Each is stopped before its children are
    /// sought, so it can neither start more nor free their ids.
    pub fn halt(&self) {
        let mut family = vec![self.command];
        let mut next = 0;
        while let Some(&pid) = family.get(next) {
            let _just_exited = kill(pid, Signal::SIGSTOP);
            family.extend(children_of(pid));
            next += 1;
        }
        for pid in family[1..].iter().rev() {
            let _just_exited = kill(*pid, Signal::SIGKILL);
        }
    }
}

fn children_of(parent: Pid) -> Vec<Pid> {
    let threads = fs::read_dir(format!("/proc/{parent}/task"))
        .into_iter()
        .flatten()
        .flatten();
    let lists = threads.filter_map(|it| fs::read_to_string(it.path().join("children")).ok());
    let ids = lists.collect::<String>();
    let pids = ids.split_whitespace().filter_map(|it| it.parse().ok());
    pids.map(Pid::from_raw).collect()
}

fn cgroup_of(pid: Pid) -> Option<PathBuf> {
    let listing = fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
    let path = listing.lines().find_map(|line| line.strip_prefix("0::"));
    path.map(PathBuf::from)
}
