//! Watching a member's process, and starting one with the right identity.

use std::ffi::{CString, OsStr};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{self, Gid, Pid, Uid, User};
use safetimer_protocol::Instant;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    /// The letter that `ps` shows.
    pub state: u8,
    pub parent: Option<Pid>,
    pub uid: Uid,
    /// It grows whenever the process runs and then stops running.
    pub switches: u64,
    ignored: u64,
}

impl Status {
    pub fn ignores(&self, signal: Signal) -> bool {
        self.ignored & 1 << (signal as u32 - 1) != 0
    }

    pub fn of(pid: Pid) -> io::Result<Self> {
        Self::read(&File::open(format!("/proc/{pid}/status"))?)
    }

    /// Unlike `stat`, this file can be read while the process is stuck in `execve`.
    fn read(file: &File) -> io::Result<Self> {
        let mut buffer = [0; 8192];
        let len = file.read_at(&mut buffer, 0)?;
        let field = |name: &[u8]| {
            let mut lines = buffer[..len].split(|byte| *byte == b'\n');
            let value = lines.find_map(|line| line.strip_prefix(name))?;
            std::str::from_utf8(value).ok()?.split_whitespace().next()
        };
        let number = |name| field(name)?.parse::<u64>().ok();
        let parse = || {
            let parent = number(b"PPid:").filter(|pid| *pid != 0);
            Some(Self {
                state: field(b"State:")?.bytes().next()?,
                parent: parent.map(|pid| Pid::from_raw(pid as i32)),
                uid: Uid::from_raw(number(b"Uid:")? as u32),
                switches: number(b"voluntary_ctxt_switches:").unwrap_or(0),
                ignored: field(b"SigIgn:")
                    .and_then(|mask| u64::from_str_radix(mask, 16).ok())
                    .unwrap_or(0),
            })
        };
        parse().ok_or_else(|| io::ErrorKind::InvalidData.into())
    }
}

/// Every process that this one can see, by rising id.
pub fn all() -> Vec<Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.map(Pid::from_raw).collect()
}

/// The last part of a process's first argument. For a script, that names the interpreter.
pub fn program_of(pid: Pid) -> Option<String> {
    let arguments = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
    let first = arguments.split(|byte| *byte == 0).next()?;
    let name = first.rsplit(|byte| *byte == b'/').next()?;
    // A login shell's has a dash in front.
    Some(String::from_utf8_lossy(name).trim_start_matches('-').into())
}

/// A handle that keeps naming one process when its id is reused. It is readable after the exit.
#[derive(Debug)]
pub struct Process {
    pid: Pid,
    pidfd: OwnedFd,
    status: File,
}

impl Process {
    pub fn open(pid: Pid) -> io::Result<Self> {
        // SAFETY: the call takes only integers.
        let fd = Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, pid.as_raw(), 0) })?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        let pidfd = unsafe { OwnedFd::from_raw_fd(fd as RawFd) };
        let status = File::open(format!("/proc/{pid}/status"))?;
        Ok(Self { pid, pidfd, status })
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    pub fn status(&self) -> io::Result<Status> {
        Status::read(&self.status)
    }

    pub fn has_exited(&self) -> bool {
        crate::clock::wait([self.as_fd()], Instant::ZERO)[0]
    }

    pub fn signal(&self, signal: Signal) -> nix::Result<()> {
        let (fd, no_info) = (self.pidfd.as_raw_fd(), std::ptr::null::<libc::siginfo_t>());
        // SAFETY: the call takes integers, and a pointer that may be null.
        let sent =
            unsafe { libc::syscall(libc::SYS_pidfd_send_signal, fd, signal as i32, no_info, 0) };
        Errno::result(sent).map(drop)
    }

    /// As `ps` shows it.
    pub fn name(&self) -> Option<String> {
        let name = fs::read(format!("/proc/{}/comm", self.pid)).ok()?;
        Some(name.trim_ascii_end().escape_ascii().to_string())
    }

    /// The inodes of its sockets. Seeing another user's takes `CAP_SYS_PTRACE`.
    pub fn sockets(&self) -> Vec<u64> {
        let entries = fs::read_dir(format!("/proc/{}/fd", self.pid));
        let inode = |entry: fs::DirEntry| {
            let target = fs::read_link(entry.path()).ok()?;
            let number = target.to_str()?.strip_prefix("socket:[")?;
            number.strip_suffix(']')?.parse().ok()
        };
        (entries.into_iter().flatten().flatten().filter_map(inode)).collect()
    }

    /// The cgroup v1 freezer leaves a process looking as if it waited for a disk.
    pub fn in_v1_freezer(&self) -> bool {
        let listing = fs::read_to_string(format!("/proc/{}/cgroup", self.pid)).unwrap_or_default();
        let Some((_, path)) = listing
            .lines()
            .find_map(|line| line.split_once(":freezer:"))
        else {
            return false;
        };
        let state = fs::read_to_string(format!("/sys/fs/cgroup/freezer{path}/freezer.state"));
        state.is_ok_and(|state| state.trim() == "FROZEN")
    }
}

impl AsFd for Process {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pidfd.as_fd()
    }
}

/// A user to run a command as.
#[derive(Clone, Debug)]
pub struct Account {
    pub uid: Uid,
    pub gid: Gid,
    groups: Vec<Gid>,
    entry: Option<User>,
}

/// An account's user, group and other groups, in a form that another process can be given.
pub type Ids = (u32, u32, Vec<u32>);

impl From<Ids> for Account {
    fn from((uid, gid, groups): Ids) -> Self {
        Self {
            uid: Uid::from_raw(uid),
            gid: Gid::from_raw(gid),
            groups: groups.into_iter().map(Gid::from_raw).collect(),
            entry: None,
        }
    }
}

impl Account {
    /// `user` is a name or a number. A number needs no entry in the user database.
    pub fn find(user: &str) -> Result<Self> {
        let number = user.parse().ok().map(Uid::from_raw);
        let entry = match number {
            Some(uid) => User::from_uid(uid),
            None => User::from_name(user),
        };
        let Some(entry) = entry.context("cannot read the user database")? else {
            let uid = number.with_context(|| format!("there is no user named `{user}`"))?;
            return Ok(Self {
                uid,
                gid: Gid::from_raw(uid.as_raw()),
                groups: Vec::new(),
                entry: None,
            });
        };
        Ok(Self {
            uid: entry.uid,
            gid: entry.gid,
            groups: unistd::getgrouplist(&CString::new(entry.name.as_str())?, entry.gid)?,
            entry: Some(entry),
        })
    }

    pub fn ids(&self) -> Ids {
        let groups = self.groups.iter().map(|it| it.as_raw()).collect();
        (self.uid.as_raw(), self.gid.as_raw(), groups)
    }

    /// Those that a login would set.
    pub fn variables(&self) -> impl Iterator<Item = (&'static str, &OsStr)> {
        self.entry.iter().flat_map(|user| {
            let (home, name) = (user.dir.as_os_str(), OsStr::new(&user.name));
            [("HOME", home), ("USER", name), ("LOGNAME", name)]
        })
    }

    fn assume(&self) -> nix::Result<()> {
        if Uid::effective() != self.uid || self.uid.is_root() {
            unistd::setgroups(&self.groups)?;
            unistd::setresgid(self.gid, self.gid, self.gid)?;
            unistd::setresuid(self.uid, self.uid, self.uid)?;
        }
        Ok(())
    }
}

/// Makes a command start with no signal blocked, and as `account` if one is given.
pub fn prepare(command: &mut Command, account: Option<&Account>) {
    command.envs(account.into_iter().flat_map(Account::variables));
    let account = account.cloned();
    let setup = move || {
        account.as_ref().map_or(Ok(()), Account::assume)?;
        Ok(SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: between fork and exec the closure only makes system calls, and does not allocate.
    unsafe { command.pre_exec(setup) };
}

/// Leaves `fd` open in this command alone, and returns the number that it has there.
pub fn hand_down(command: &mut Command, fd: OwnedFd) -> RawFd {
    let number = fd.as_raw_fd();
    let keep_open = move || Ok(fcntl(&fd, FcntlArg::F_SETFD(FdFlag::empty())).map(drop)?);
    // SAFETY: between fork and exec the closure only makes a system call.
    unsafe { command.pre_exec(keep_open) };
    number
}

/// Takes over a descriptor from [`hand_down`], so that it goes no further.
pub fn take_handed_down(number: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: the call takes only integers, and fails if the descriptor is not open.
    Errno::result(unsafe { libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) })?;
    // SAFETY: it is open, and was left open for this purpose alone.
    Ok(unsafe { OwnedFd::from_raw_fd(number) })
}

/// Forks, but as a child of this process's parent: it inherits the cgroup, and a program that this
/// process then becomes never meets a child that it did not start. Returns `None` in the new one.
pub fn fork_sibling() -> io::Result<Option<Pid>> {
    if fs::read_dir("/proc/self/task")?.count() != 1 {
        return Err(io::Error::other("a process with threads cannot fork"));
    }
    let flags = libc::c_long::from(libc::CLONE_PARENT | libc::SIGCHLD);
    let (first, second) = if cfg!(target_arch = "s390x") {
        (0, flags)
    } else {
        (flags, 0)
    };
    // SAFETY: with no stack and no shared memory this is `fork`, and there is no other thread whose
    // locks the copy could inherit.
    let pid = Errno::result(unsafe { libc::syscall(libc::SYS_clone, first, second, 0, 0, 0) })?;
    Ok((pid != 0).then(|| Pid::from_raw(pid as i32)))
}
