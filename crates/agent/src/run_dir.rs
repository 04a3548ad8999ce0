//! The lock and the sockets that make a process the agent of its run directory.

use std::fs::{self, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};

use crate::engine::Message;
use crate::start::Shared;
use crate::{log, takeover};

pub struct Doors {
    pub lock: File,
    pub control: UnixListener,
    pub takeover: UnixListener,
    run_dir: PathBuf,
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

impl Doors {
    /// Takes the place of any sockets that an earlier agent left.
    pub fn open(run_dir: &Path, lock: File) -> Result<Self> {
        let control = listen(&safetimer_client::socket_path(run_dir), 0o666)?;
        let takeover = listen(&takeover::socket_path(run_dir), 0o600)?;
        Ok(Self::inherit(run_dir, lock, control, takeover))
    }

    pub fn inherit(
        run_dir: &Path,
        lock: File,
        control: UnixListener,
        takeover: UnixListener,
    ) -> Self {
        Self {
            lock,
            control,
            takeover,
            run_dir: run_dir.into(),
        }
    }

    /// Puts back whatever has been deleted. Until then, no client or successor can reach the agent.
    pub fn keep(&mut self, shared: &Shared) {
        let sockets = [safetimer_client::socket_path, takeover::socket_path];
        let listens = sockets.iter().all(|path| path(&self.run_dir).exists());
        if self.holds_lock() && listens && shared.store.records.is_whole() {
            return;
        }
        match self.restore(shared) {
            Ok(()) => log!(
                "warning: files in {} were deleted, and have been put back",
                self.run_dir.display()
            ),
            Err(error) => drop(shared.engine.post(Message::Warn(format!(
                "the run directory was deleted, and no client can reach this agent: {error:#}"
            )))),
        }
    }

    fn holds_lock(&self) -> bool {
        let identity = |it: std::io::Result<fs::Metadata>| it.map(|it| (it.dev(), it.ino())).ok();
        identity(self.lock.metadata()) == identity(self.run_dir.join("lock").metadata())
    }

    fn restore(&mut self, shared: &Shared) -> Result<()> {
        if !self.holds_lock() {
            self.lock = lock(&self.run_dir, "stop it")?;
        }
        shared.store.records.restore()?;
        shared.fences.pin_again();
        *self = Self::open(&self.run_dir, self.lock.try_clone()?)?;
        shared.listeners.post(self.control.try_clone()?);
        Ok(())
    }
}

/// Clients find no agent from here on.
pub fn close(run_dir: &Path) {
    for socket in [safetimer_client::socket_path, takeover::socket_path] {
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
