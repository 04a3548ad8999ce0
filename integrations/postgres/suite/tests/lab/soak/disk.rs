//! A host's own disk, which can fill up.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::host::Database;

/// Room for a data directory with its WAL, and for two copies.
const SIZE: &str = "2g";

/// A tmpfs in the host's mount namespace, so that it goes with the lab.
pub struct Disk {
    _root: File,
}

impl Disk {
    /// Moves the host's files onto it. [`Database::path`] reaches them while this value lives.
    pub fn mount(on: Database) -> Result<Self> {
        let home = on.host.dir().join("home");
        on.shell(&format!(
            "umount /mnt && mount -t tmpfs -o size={SIZE} tmpfs /mnt && cp -a {}/. /mnt",
            home.display()
        ))?;
        let root = on.host.enter(|| Ok(File::open(Database::HOME)?))?;
        fs::remove_dir_all(&home)?;
        let (process, descriptor) = (std::process::id(), root.as_raw_fd());
        symlink(format!("/proc/{process}/fd/{descriptor}"), home)?;
        Ok(Self { _root: root })
    }
}

/// Shrinks the disk first, so that filling it takes little time and memory.
pub fn fill(on: Database) -> Result<()> {
    let shrink = "mount -o remount,size=$(($(df -m --output=used /mnt | tail -1) + 20))m /mnt";
    let fill = "cat /dev/zero >> /mnt/filler 2> /dev/null";
    run(on, &format!("{shrink}; ! {fill}"))
}

pub fn free(on: Database) -> Result<()> {
    let grow = format!("mount -o remount,size={SIZE} /mnt");
    run(on, &format!("rm -f /mnt/filler && {grow}"))
}

/// Outside the host's cgroup, which may be frozen.
fn run(on: Database, script: &str) -> Result<()> {
    let output = (on.host).enter(|| Ok(Command::new("sh").args(["-c", script]).output()?))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{script}` failed: {complaint}");
    Ok(())
}
