//! The lock and the sockets that make a process the agent of its run directory.

use std::fs::{self, File};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};

const SOCKETS: [fn(&Path) -> PathBuf; 2] = [safetimer_client::socket_path, upgrade_socket];

pub struct RunDir {
    pub path: PathBuf,
    lock: File,
    pub control: UnixListener,
    pub upgrade: UnixListener,
}

pub fn upgrade_socket(run_dir: &Path) -> PathBuf {
    run_dir.join("takeover.sock")
}

/// Keeps other agents out of the directory. `advice` is for an operator who finds one there.
pub fn lock(run_dir: &Path, advice: &str) -> Result<File> {
    let shown = run_dir.display();
    let created = (fs::DirBuilder::new().recursive(true).mode(0o755)).create(run_dir);
    // Whoever can open the file could lock it, and keep the agent from starting.
    let open = || {
        File::options()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(run_dir.join("lock"))
    };
    let lock = (created.and_then(|()| open()))
        .with_context(|| format!("cannot write to the run directory {shown}"))?;
    (lock.try_lock())
        .map_err(|_| anyhow!("another agent is using the run directory {shown}; {advice}"))?;
    Ok(lock)
}

impl RunDir {
    /// Takes the place of any sockets that an earlier agent left.
    pub fn open(path: &Path, lock: File) -> Result<Self> {
        Ok(Self {
            path: path.into(),
            lock,
            control: listen(&safetimer_client::socket_path(path), 0o666)?,
            upgrade: listen(&upgrade_socket(path), 0o600)?,
        })
    }

    pub fn descriptors(&self) -> [BorrowedFd<'_>; 3] {
        [
            self.lock.as_fd(),
            self.control.as_fd(),
            self.upgrade.as_fd(),
        ]
    }

    /// From another agent's [`descriptors`](Self::descriptors).
    pub fn from_descriptors(path: &Path, [lock, control, upgrade]: [OwnedFd; 3]) -> Self {
        Self {
            path: path.into(),
            lock: lock.into(),
            control: control.into(),
            upgrade: upgrade.into(),
        }
    }

    pub fn is_whole(&self) -> bool {
        self.holds_lock() && SOCKETS.iter().all(|socket| socket(&self.path).exists())
    }

    fn holds_lock(&self) -> bool {
        let identity = |it: std::io::Result<fs::Metadata>| it.map(|it| (it.dev(), it.ino())).ok();
        identity(self.lock.metadata()) == identity(self.path.join("lock").metadata())
    }

    /// Puts back the lock, then whatever `contents` does, and then the sockets.
    pub fn repair(&mut self, contents: impl FnOnce() -> Result<()>) -> Result<()> {
        if !self.holds_lock() {
            self.lock = lock(&self.path, "stop it")?;
        }
        contents()?;
        *self = Self::open(&self.path, self.lock.try_clone()?)?;
        Ok(())
    }
}

/// Clients find no agent from here on.
pub fn close(run_dir: &Path) {
    for socket in SOCKETS {
        let _already_gone = fs::remove_file(socket(run_dir));
    }
}

fn listen(path: &Path, mode: u32) -> Result<UnixListener> {
    let _none_left_over = fs::remove_file(path);
    let listener =
        UnixListener::bind(path).with_context(|| format!("cannot listen on {}", path.display()))?;
    fs::set_permissions(path, fs::Permissions::from_mode(mode))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}
