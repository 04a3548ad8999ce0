//! The cgroup v2 hierarchy, and the fresh cgroup of each incarnation.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use nix::unistd::Pid;

use crate::process::{self, Process};

/// Where the hierarchy is mounted, and which of its cgroups is at the top of that mount.
#[derive(Debug)]
pub struct Hierarchy {
    mount: PathBuf,
    root: PathBuf,
    /// Keeps `mount` valid, whatever becomes of the process that it was found through.
    handle: Arc<File>,
}

impl Hierarchy {
    /// `ip netns exec` and some sandboxes hide the mount, so it is also sought through this
    /// process's ancestors.
    pub fn find() -> Result<Self> {
        let parent = |pid: &Pid| process::Status::of(*pid).ok()?.parent;
        let mut viewers = std::iter::successors(Some(Pid::this()), parent);
        viewers.find_map(Self::as_seen_by).context(
            "no cgroup v2 hierarchy is mounted; mount one, for example with \
             `mount -t cgroup2 none /sys/fs/cgroup`",
        )
    }

    fn as_seen_by(pid: Pid) -> Option<Self> {
        let mounts = fs::read_to_string(format!("/proc/{pid}/mountinfo")).ok()?;
        let mut cgroup2 = mounts.lines().filter(|line| line.contains(" - cgroup2 "));
        cgroup2.find_map(|line| {
            let mut fields = line.split(' ').skip(3);
            let (root, point) = (fields.next()?, fields.next()?.replace("\\040", " "));
            let path = format!("/proc/{pid}/root{point}");
            // Another mount may cover it.
            fs::metadata(format!("{path}/cgroup.controllers")).ok()?;
            let handle = File::open(path).ok()?;
            Some(Self {
                mount: through(&handle),
                root: root.into(),
                handle: Arc::new(handle),
            })
        })
    }

    pub(crate) fn top(&self) -> &Path {
        &self.mount
    }

    /// Makes a cgroup. It fails if there is one at that path.
    pub fn create(&self, path: PathBuf) -> Result<Cgroup> {
        let directory = self.directory(&path)?;
        fs::create_dir(&directory)
            .with_context(|| format!("cannot create the cgroup {}", path.display()))?;
        // Accounting for pressure in one more cgroup slows every context switch, and the parent's
        // figures include this one's.
        let _kernel_has_none = fs::write(directory.join("cgroup.pressure"), "0");
        self.open(path)
    }

    /// Opens the cgroup that a process is in.
    pub fn around(&self, pid: Pid) -> Result<Cgroup> {
        self.open(path_of(pid)?)
    }

    /// Opens a cgroup that was made earlier, if it is still there.
    pub fn reopen(&self, path: &Path, id: u64) -> Option<Cgroup> {
        self.open(path.into()).ok().filter(|it| it.id == id)
    }

    pub fn open(&self, path: PathBuf) -> Result<Cgroup> {
        let entry = self.directory(&path)?;
        let handle = File::open(&entry)?;
        let directory = through(&handle);
        Ok(Cgroup {
            path,
            id: handle.metadata()?.ino(),
            handle,
            events: File::open(directory.join("cgroup.events"))?,
            directory,
            entry,
            _mount: Arc::clone(&self.handle),
        })
    }

    fn directory(&self, path: &Path) -> Result<PathBuf> {
        let inside = path.strip_prefix(&self.root).unwrap_or(path);
        ensure!(
            (inside.components()).all(|part| matches!(part, Component::Normal(_))),
            "the cgroup {} is outside the part of the hierarchy that the agent can see",
            path.display()
        );
        Ok(self.mount.join(inside))
    }
}

fn through(handle: &File) -> PathBuf {
    format!("/proc/self/fd/{}", handle.as_raw_fd()).into()
}

/// The cgroup that a process is in, as a path within the hierarchy.
pub fn path_of(pid: Pid) -> Result<PathBuf> {
    let listing = fs::read_to_string(format!("/proc/{pid}/cgroup"))?;
    let path = listing.lines().find_map(|line| line.strip_prefix("0::"));
    Ok(path.context("the process is in no cgroup v2")?.into())
}

/// A cgroup's directory, and then those below it.
fn tree(top: &Path) -> Vec<PathBuf> {
    let mut found = vec![top.to_owned()];
    let mut next = 0;
    while let Some(directory) = found.get(next) {
        let entries = fs::read_dir(directory).into_iter().flatten().flatten();
        let below = entries.filter(|it| it.file_type().is_ok_and(|it| it.is_dir()));
        found.extend(below.map(|it| it.path()));
        next += 1;
    }
    found
}

fn ids_below(top: &Path) -> impl Iterator<Item = u64> + use<> {
    let below = tree(top).into_iter().skip(1);
    below.filter_map(|it| Some(fs::metadata(it).ok()?.ino()))
}

#[derive(Debug)]
pub struct Cgroup {
    path: PathBuf,
    /// It leads through `handle`, and so never to a later cgroup of the same name.
    directory: PathBuf,
    /// Its name in its parent.
    entry: PathBuf,
    id: u64,
    handle: File,
    events: File,
    /// Keeps `entry` valid.
    _mount: Arc<File>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Occupancy {
    pub populated: bool,
    pub frozen: bool,
}

impl Cgroup {
    /// Its path within the hierarchy.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn add(&self, pid: Pid) -> io::Result<()> {
        fs::write(self.directory.join("cgroup.procs"), pid.to_string())
    }

    /// Moves a process into a cgroup below this one, which takes it whatever controllers are on.
    pub fn add_below(&self, name: &str, pid: Pid) -> io::Result<()> {
        let below = self.directory.join(name);
        fs::create_dir_all(&below)?;
        fs::write(below.join("cgroup.procs"), pid.to_string())
    }

    /// Fails while a process is in it.
    pub fn remove_below(&self, name: &str) -> io::Result<()> {
        ignore_missing(fs::remove_dir(self.directory.join(name)))
    }

    /// Its own id, and those of the cgroups below it.
    pub fn ids(&self) -> Vec<u64> {
        ids_below(&self.directory).chain([self.id]).collect()
    }

    /// Whether a cgroup below it has been removed, and something such as a socket still holds that.
    pub fn has_remains(&self) -> bool {
        let stat = fs::read_to_string(self.directory.join("cgroup.stat"));
        stat.is_ok_and(|it| !it.lines().any(|line| line == "nr_dying_descendants 0"))
    }

    /// The ids of all the cgroups that exist, as far as this process can see.
    pub fn ids_in_hierarchy(&self) -> Vec<u64> {
        let above = self.entry.ancestors().skip(1);
        let top = above
            .take_while(|it| it.join("cgroup.procs").exists())
            .last();
        top.into_iter().flat_map(ids_below).collect()
    }

    /// The processes in it and below it.
    pub fn processes(&self) -> Vec<Pid> {
        let read = |directory: PathBuf| fs::read_to_string(directory.join("cgroup.procs")).ok();
        let listed = String::from_iter(tree(&self.directory).into_iter().filter_map(read));
        // Those of another PID namespace are listed as 0.
        let pids = listed.lines().filter_map(|line| line.parse().ok());
        pids.filter(|pid| *pid > 0).map(Pid::from_raw).collect()
    }

    /// Opens those of `pids` that are in it, and never a stranger that has been given such an id.
    pub fn open_processes(&self, pids: Vec<Pid>) -> impl Iterator<Item = Process> {
        let inside = |it: &Process| path_of(it.pid()).is_ok_and(|it| it.starts_with(&self.path));
        (pids.into_iter().filter_map(|pid| Process::open(pid).ok())).filter(inside)
    }

    /// A cgroup that has been removed is empty.
    pub fn occupancy(&self) -> Occupancy {
        let mut buffer = [0; 128];
        let len = self.events.read_at(&mut buffer, 0).unwrap_or(0);
        let has = |line: &[u8]| {
            buffer[..len]
                .split(|byte| *byte == b'\n')
                .any(|it| it == line)
        };
        Occupancy {
            populated: has(b"populated 1"),
            frozen: has(b"frozen 1"),
        }
    }

    pub fn freezer(&self) -> io::Result<Freezer> {
        self.freezer_below("")
    }

    pub fn freezer_below(&self, name: &str) -> io::Result<Freezer> {
        let path = self.directory.join(name).join("cgroup.freeze");
        Ok(Freezer::new(File::options().write(true).open(path)?))
    }

    /// Sends SIGKILL to every process in it and below it.
    pub fn kill(&self) -> io::Result<()> {
        ignore_missing(fs::write(self.directory.join("cgroup.kill"), "1"))
    }

    /// Fails while a process is left. The gate stays with any socket that is.
    pub fn remove(&self) -> io::Result<()> {
        // Someone may have put another cgroup in its place.
        let ours = fs::metadata(&self.entry).is_ok_and(|found| found.ino() == self.id);
        if !ours {
            return Ok(());
        }
        let mut deepest_first = tree(&self.entry).into_iter().rev();
        deepest_first.try_for_each(|it| ignore_missing(fs::remove_dir(it)))
    }
}

impl AsFd for Cgroup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.handle.as_fd()
    }
}

/// The right to freeze one cgroup. A process that is passed it needs no other.
pub struct Freezer {
    file: File,
    signalled: Option<Arc<Cgroup>>,
}

impl Freezer {
    pub fn new(file: File) -> Self {
        let signalled = None;
        Self { file, signalled }
    }

    /// The processes of this cgroup are stopped and continued too, by signals. That is for one in which
    /// systemd starts processes: from version 256 on, it hangs if one of them is born frozen.
    pub fn with_signals(self, cgroup: Arc<Cgroup>) -> Self {
        let signalled = Some(cgroup);
        Self { signalled, ..self }
    }

    /// A frozen process can still be killed. It fails only if the cgroup has gone.
    pub fn set(&self, frozen: bool) {
        // What is frozen must never see the others stopped.
        if frozen {
            let _has_gone = self.file.write_at(b"1", 0);
            self.signal(Signal::SIGSTOP);
        } else {
            self.signal(Signal::SIGCONT);
            let _has_gone = self.file.write_at(b"0", 0);
        }
    }

    /// A process may fork just before its signal, so it looks again.
    fn signal(&self, signal: Signal) {
        const MAX_ROUNDS: usize = 8;
        let mut done = HashSet::new();
        for cgroup in self.signalled.iter().cycle().take(MAX_ROUNDS) {
            let mut pids = cgroup.processes();
            pids.retain(|it| done.insert(*it));
            if pids.is_empty() {
                return;
            }
            (cgroup.open_processes(pids)).for_each(|it| _ = it.signal(signal));
        }
    }
}

impl AsFd for Freezer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

fn ignore_missing(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}
