//! The member's cgroup and gate, and the file through which another process finds them if this one
//! is killed. A lock on the file shows that its owner lives.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::unistd::Pid;
use safetimer_kernel::cgroup::{Cgroup, Hierarchy};
use safetimer_kernel::fence::late;
use safetimer_kernel::gate::Gate;
use safetimer_kernel::{clock, sockets};
use safetimer_protocol::Name;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
/// A process that outlasts this stays muted, and is left to a later sweep.
const DYING: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
struct Trace {
    version: u32,
    token: u64,
    map_id: u32,
    cgroup: PathBuf,
    cgroup_id: u64,
}

pub struct Cell {
    pub gate: Gate,
    pub cgroup: Arc<Cgroup>,
    file: PathBuf,
    _lock: File,
}

impl Cell {
    /// An empty cgroup below this process's own, with a closed gate.
    pub fn build(hierarchy: &Hierarchy, run_dir: &Path, name: Name, token: u64) -> Result<Self> {
        let label = format!("safetimer-{name}-{token:016x}");
        let cgroup = hierarchy.create(Pid::this(), &label)?;
        let file = directory(run_dir).join(format!("{token:016x}.json"));
        let built = Gate::attach(cgroup.as_fd(), token).and_then(|gate| {
            let trace = Trace {
                version: VERSION,
                token,
                map_id: gate.map_id(),
                cgroup: cgroup.path().into(),
                cgroup_id: cgroup.id(),
            };
            let lock = publish(&trace, run_dir, &file)
                .with_context(|| format!("cannot write {}", file.display()))?;
            Ok((gate, lock))
        });
        let (gate, _lock) = built.inspect_err(|_| drop(cgroup.remove()))?;
        Ok(Self {
            gate,
            cgroup: Arc::new(cgroup),
            file,
            _lock,
        })
    }

    pub fn demolish(self) -> Result<()> {
        self.gate.shut();
        let swept = late::sweep();
        let ids = self.cgroup.ids();
        clear(&self.cgroup)?;
        fs::remove_file(&self.file).ok();
        sockets::destroy_in_cgroups(&ids).context("cannot destroy the member's sockets")?;
        swept
    }
}

fn directory(run_dir: &Path) -> PathBuf {
    run_dir.join("leases")
}

/// The file is locked before it has the name that a sweep looks for.
fn publish(trace: &Trace, run_dir: &Path, path: &Path) -> Result<File> {
    fs::create_dir_all(run_dir)?;
    (fs::DirBuilder::new().recursive(true).mode(0o700)).create(directory(run_dir))?;
    let draft = path.with_extension("new");
    let file = File::create_new(&draft)?;
    file.lock()?;
    serde_json::to_writer(&file, trace)?;
    fs::rename(draft, path)?;
    Ok(file)
}

fn clear(cgroup: &Cgroup) -> Result<()> {
    let (shown, give_up) = (cgroup.path().display(), clock::now() + DYING);
    while cgroup.occupancy().populated && clock::now() < give_up {
        cgroup.kill()?;
        std::thread::sleep(Duration::from_millis(2));
    }
    (cgroup.remove())
        .with_context(|| format!("cannot remove the cgroup {shown}, which stays muted"))
}

/// Shuts the gates whose owners have died, and clears away what is behind them.
pub fn sweep(hierarchy: &Hierarchy, run_dir: &Path) {
    let entries = fs::read_dir(directory(run_dir)).into_iter().flatten();
    for path in entries.flatten().map(|entry| entry.path()) {
        if path.extension().is_some_and(|it| it == "json") {
            let _in_use_or_left_for_later = sweep_one(hierarchy, &path);
        }
    }
}

fn sweep_one(hierarchy: &Hierarchy, path: &Path) -> Result<()> {
    let file = File::open(path)?;
    file.try_lock()?;
    let trace: Trace = serde_json::from_slice(&fs::read(path)?)?;
    ensure!(trace.version == VERSION, "a later version wrote it");
    let gate = Gate::find(trace.map_id, trace.token)?;
    gate.iter().for_each(Gate::shut);
    if let Some(cgroup) = hierarchy.reopen(&trace.cgroup, trace.cgroup_id) {
        clear(&cgroup)?;
    }
    fs::remove_file(path)?;
    // Without its gate it has no sockets, and after a reboot the id is another cgroup's.
    if gate.is_some() {
        sockets::destroy_in_cgroup(trace.cgroup_id)?;
        late::sweep()?;
    }
    Ok(())
}
