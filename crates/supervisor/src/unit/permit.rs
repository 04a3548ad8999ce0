//! The files in `/run` that let a unit start, and that give it to one `run`.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// Not the run directory, which can be chosen: a host has one systemd.
const DIRECTORY: &str = "/run/safetimer-units";
/// Where systemd has the hierarchy, alone or beside those of version 1.
const MOUNTS: [&str; 2] = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"];

pub fn path(unit: &str) -> PathBuf {
    Path::new(DIRECTORY).join(format!("{unit}.may-start"))
}

pub fn variables_path(unit: &str) -> PathBuf {
    Path::new(DIRECTORY).join(format!("{unit}.env"))
}

/// `None` if another process has it.
pub fn lock(unit: &str) -> Result<Option<File>> {
    let path = Path::new(DIRECTORY).join(format!("{unit}.lock"));
    let mut options = File::options();
    std::os::unix::fs::OpenOptionsExt::mode(options.create(true).append(true), 0o600);
    let file = fs::create_dir_all(DIRECTORY).and_then(|()| options.open(&path));
    let file = file.with_context(|| format!("cannot open {}", path.display()))?;
    Ok(file.try_lock().is_ok().then_some(file))
}

/// Where systemd finds a cgroup.
pub fn mounted(cgroup: &Path) -> Result<PathBuf> {
    let inside = cgroup.strip_prefix("/")?;
    let mut places = MOUNTS.iter().map(|it| Path::new(it).join(inside));
    (places.find(|it| it.join("cgroup.events").exists())).context(
        "systemd does not use cgroup v2 here; boot without systemd.unified_cgroup_hierarchy=0",
    )
}

/// Lets the unit start for as long as the cgroup `leaf` lasts.
pub fn grant<'a>(
    unit: &str,
    leaf: &Path,
    variables: impl IntoIterator<Item = (&'a String, &'a String)>,
) -> Result<()> {
    let quoted = |it: &str| it.replace('\\', "\\\\").replace('"', "\\\"");
    let lines = (variables.into_iter()).map(|(name, it)| format!("{name}=\"{}\"\n", quoted(it)));
    fs::write(variables_path(unit), String::from_iter(lines))?;
    Ok(std::os::unix::fs::symlink(mounted(leaf)?, path(unit))?)
}

pub fn withdraw(unit: &str) -> Result<()> {
    match fs::remove_file(path(unit)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other.with_context(|| format!("cannot remove {}", path(unit).display())),
    }
}
