//! Who gets SIGTERM, and when. A service such as PostgreSQL stops its workers in an order of its
//! own, so a process is left to its parent until that has gone or plainly does not pass it on.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::Signal;
use nix::unistd::Pid;
use safetimer_kernel::cgroup::Cgroup;
use safetimer_kernel::process::{self, Status};
use safetimer_protocol::Instant;

/// A shell runs no trap while it waits for a command. One that can run it has done so by now.
const SHELL_PATIENCE: Duration = Duration::from_millis(300);
const LONGEST_SCRIPT: u64 = 1 << 18;

/// Whether a program of this name, with no directory, is a shell.
pub fn is_shell(name: &str) -> bool {
    ["sh", "ash", "dash", "bash", "ksh", "mksh", "zsh"].contains(&name)
}

pub struct Signalling {
    command: Pid,
    /// The processes from before the stop. Later ones are part of it, such as a trap's commands.
    elders: HashSet<Pid>,
    /// When each was asked to stop, by any signal.
    asked: HashMap<Pid, Instant>,
    terminated: HashSet<Pid>,
    /// Those that have started a process since the stop began, and so are dealing with it.
    busy: HashSet<Pid>,
    /// From then on no parent is waited for.
    last_call: Instant,
    /// Whether this process lacked the right to signal one.
    pub was_denied: bool,
}

impl Signalling {
    pub fn new(cgroup: &Cgroup, command: Pid, last_call: Instant) -> Self {
        Self {
            command,
            elders: HashSet::from_iter(cgroup.processes()),
            asked: HashMap::new(),
            terminated: HashSet::new(),
            busy: HashSet::new(),
            last_call,
            was_denied: false,
        }
    }

    /// The command has had this signal from somebody else.
    pub fn note(&mut self, signal: Signal, now: Instant) {
        self.asked.insert(self.command, now);
        if signal == Signal::SIGTERM {
            self.terminated.insert(self.command);
        }
    }

    pub fn terminate(&mut self, cgroup: &Cgroup, pids: Vec<Pid>, now: Instant) {
        for process in cgroup.open_processes(pids) {
            self.was_denied |= process.signal(Signal::SIGTERM) == Err(Errno::EPERM);
            let _as_above = process.signal(Signal::SIGCONT);
            self.asked.entry(process.pid()).or_insert(now);
            self.terminated.insert(process.pid());
        }
    }

    /// Signals those whose turn has come.
    pub fn advance(&mut self, cgroup: &Cgroup, now: Instant) {
        let alive = HashSet::<Pid>::from_iter(cgroup.processes());
        // Their ids may be used again.
        self.asked.retain(|pid, _| alive.contains(pid));
        for set in [&mut self.elders, &mut self.terminated, &mut self.busy] {
            set.retain(|pid| alive.contains(pid));
        }
        let mut children = HashMap::<Option<Pid>, Vec<Pid>>::new();
        for &pid in alive.difference(&self.terminated) {
            let Ok(status) = Status::of(pid) else {
                continue;
            };
            let parent = status.parent.filter(|it| alive.contains(it));
            children.entry(parent).or_default().push(pid);
            self.busy
                .extend(parent.filter(|_| !self.elders.contains(&pid)));
        }
        let mut due = Vec::new();
        for (parent, mut pids) in children {
            let all = match parent {
                None => !alive.contains(&self.command),
                Some(parent) => self.withholds(parent, now),
            };
            pids.retain(|pid| all || (now >= self.last_call && self.elders.contains(pid)));
            due.extend(pids);
        }
        self.terminate(cgroup, due, now);
    }

    fn withholds(&self, parent: Pid, now: Instant) -> bool {
        let Some(&asked) = self.asked.get(&parent) else {
            return false;
        };
        if self.busy.contains(&parent) {
            return false;
        }
        let deaf = Status::of(parent).is_ok_and(|it| it.ignores(Signal::SIGTERM));
        let in_shell = || process::program_of(parent).is_some_and(|it| is_shell(&it));
        now >= asked + SHELL_PATIENCE && (deaf || (in_shell() && !forwards_signals(parent)))
    }
}

/// A trap that only calls `kill` and `wait` starts no process, so only the script shows it. A second
/// signal would turn many a server's graceful stop into a hard one.
fn forwards_signals(shell: Pid) -> bool {
    // A script is in the arguments, or open as descriptor 10 of dash or 255 of bash.
    ["cmdline", "fd/10", "fd/255"].into_iter().any(|place| {
        let text = read_script(&format!("/proc/{shell}/{place}")).unwrap_or_default();
        let has = |word: &str| {
            (text.split(|it| !it.is_ascii_alphabetic())).any(|it| it == word.as_bytes())
        };
        has("trap") && has("kill") && has("wait")
    })
}

/// The member chooses what its descriptors are, and merely opening a device can act on it.
fn read_script(path: &str) -> io::Result<Vec<u8>> {
    let open = |path: &str, flags| File::options().read(true).custom_flags(flags).open(path);
    let (found, mut text) = (open(path, libc::O_PATH)?, Vec::new());
    let metadata = found.metadata()?;
    // The kernel's own files, which a read can use up, have no size.
    if metadata.is_file() && (metadata.len() > 0 || path.ends_with("cmdline")) {
        let same = open(
            &format!("/proc/self/fd/{}", found.as_raw_fd()),
            libc::O_NONBLOCK,
        )?;
        same.take(LONGEST_SCRIPT).read_to_end(&mut text)?;
    }
    Ok(text)
}
