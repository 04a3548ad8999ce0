//! Makes a process's cgroup look like the whole hierarchy, as a container does for what runs in it.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, unshare};

/// A cgroup that hands controllers down may hold no process, so this one is made for them.
const LEAF: &str = "command";

/// For the calling process, which has one thread, and for all that it starts. It takes
/// `CAP_SYS_ADMIN`.
pub fn enter() -> Result<()> {
    let mounts = fs::read_to_string("/proc/self/mounts")?;
    unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWCGROUP)
        .context("cannot make a cgroup namespace")?;
    // Otherwise the unmounting below would reach the host. Other mounts stay shared with it: a
    // runtime removes a killed container's NAT rules only if it still finds its network namespace.
    let (none, one_way) = (None::<&str>, MsFlags::MS_REC | MsFlags::MS_SLAVE);
    let mut hierarchies = mounts.lines().filter(|it| {
        it.split(' ')
            .nth(2)
            .is_some_and(|it| it.starts_with("cgroup"))
    });
    let is_usual = hierarchies.all(|it| {
        it.split(' ')
            .nth(1)
            .is_some_and(|it| it.starts_with("/sys/"))
    });
    if !is_usual || mount(none, "/sys", none, one_way, none).is_err() {
        mount(none, "/", none, one_way, none).context("cannot make its mounts private")?;
    }
    for line in mounts.lines() {
        let [_, point, kind @ ("cgroup" | "cgroup2"), options, ..] =
            Vec::from_iter(line.split(' '))[..]
        else {
            continue;
        };
        // Another mount may cover it.
        let top = Path::new(point);
        if !top.join("cgroup.procs").exists() {
            continue;
        }
        // Those of version 1 name the hierarchy, among flags that are not the file system's own.
        let is_own = |it: &&str| {
            !["rw", "ro", "nosuid", "nodev", "noexec", "seclabel"].contains(it)
                && !it.ends_with("atime")
                && !it.starts_with("release_agent=")
        };
        let options = Vec::from_iter(options.split(',').filter(is_own)).join(",");
        let options = Some(options.as_str()).filter(|_| kind == "cgroup");
        let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
        umount2(point, MntFlags::MNT_DETACH)
            .and_then(|()| mount(Some(kind), point, Some(kind), flags, options))
            .with_context(|| format!("cannot mount {point} again"))?;
        if kind == "cgroup2" {
            fs::create_dir_all(top.join(LEAF))?;
            fs::write(top.join(LEAF).join("cgroup.procs"), "0")?;
        }
    }
    Ok(())
}
