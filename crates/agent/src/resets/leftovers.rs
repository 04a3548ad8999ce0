//! Connections that outlast an agent, for when this host takes their addresses again.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use safetimer_kernel::connections::{self, Connection};
use safetimer_kernel::fence;

const FILE: &str = "connections";

/// For an agent that stops, and has destroyed their sockets.
pub fn save(run_dir: &Path, connections: &[Connection]) -> Result<()> {
    if connections.is_empty() {
        return Ok(());
    }
    let (path, bytes) = (run_dir.join(FILE), postcard::to_stdvec(connections)?);
    let file = OpenOptions::new()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(&path);
    (file.and_then(|mut it| it.write_all(&bytes)))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Those that were saved, and those whose sockets a killed agent has left. Call it before anything
/// is cleared away.
pub fn find(run_dir: &Path) -> Vec<Connection> {
    let saved = fs::read(run_dir.join(FILE)).unwrap_or_default();
    let _none_were_saved = fs::remove_file(run_dir.join(FILE));
    let mut found: Vec<Connection> = postcard::from_bytes(&saved).unwrap_or_default();
    let addresses = fence::uncleared().unwrap_or_default();
    if !addresses.is_empty() {
        found.extend(connections::census(|it| addresses.contains(&it)).unwrap_or_default());
    }
    found
}
