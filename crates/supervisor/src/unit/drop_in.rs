//! The one file that protects a unit. It is on disk, so that it holds from the start of a boot.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::description::Unit;
use super::{permit, systemctl};

/// Unlike `/etc/systemd/system`, this is left alone by `systemctl revert`.
const DIRECTORY: &str = "/etc/systemd/system.attached";
/// Drop-ins are read in the order of their names, and the last one wins.
const FILE: &str = "zz-safetimer.conf";
const KEEPER: &str = "# It stays for as long as this unit is enabled: ";

/// A crash leaves the old file or the new one.
const WRITE: &str = r#"umask 022; mkdir -p "$1"; cd "$1"; printf %s "$3" >"$2.new"
    sync "$2.new"; mv "$2.new" "$2"; sync . .. ../.."#;
const REMOVE: &str = r#"rm -f "$1/$2" "$1/$2.new"; rmdir "$1" "${1%/*}" 2>/dev/null || true"#;

fn directory(unit: &str) -> String {
    format!("{DIRECTORY}/{unit}.d")
}

pub fn path(unit: &str) -> PathBuf {
    Path::new(&directory(unit)).join(FILE)
}

/// Every unit that has one.
pub fn units() -> Vec<String> {
    let entries = fs::read_dir(DIRECTORY).into_iter().flatten().flatten();
    let names = entries.filter_map(|it| Some(it.file_name().to_str()?.strip_suffix(".d")?.into()));
    names.filter(|it: &String| path(it).exists()).collect()
}

/// The enabled unit in which its `run` last ran.
pub fn keeper(unit: &str) -> Option<String> {
    let text = fs::read_to_string(path(unit)).ok()?;
    let keeper = text.lines().find_map(|line| line.strip_prefix(KEEPER));
    keeper.map(Into::into)
}

/// Returns whether anything had to change.
pub fn write(unit: &Unit, keeper: Option<&str>) -> Result<bool> {
    let Unit { name, slice, .. } = unit;
    let keeper = keeper.map(|it| format!("{KEEPER}{it}\n"));
    let text = format!(
        "# Only `safetimer run --unit` may start this service, on the host that has its role.
# `safetimer unprotect {name}` removes this file.
{}[Unit]
ConditionPathExists={}

[Service]
Slice={slice}
Restart=no
RestartForceExitStatus=
EnvironmentFile=-{}
",
        keeper.unwrap_or_default(),
        permit::path(name).display(),
        permit::variables_path(name).display(),
    );
    if fs::read_to_string(path(name)).is_ok_and(|it| it == text) {
        return Ok(false);
    }
    let description = format!("Protect {name} with SafeTimer");
    systemctl::run_outside(
        &description,
        &["/bin/sh", "-ec", WRITE, "-", &directory(name), FILE, &text],
    )
    .with_context(|| format!("cannot write {}", path(name).display()))?;
    Ok(true)
}

pub fn remove(unit: &str) -> Result<()> {
    let description = format!("End SafeTimer's protection of {unit}");
    systemctl::run_outside(
        &description,
        &["/bin/sh", "-ec", REMOVE, "-", &directory(unit), FILE],
    )
    .with_context(|| format!("cannot remove {}", path(unit).display()))
}
