//! A network namespace and a mount namespace, held only by file descriptors.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::{env, panic, process, thread};

use anyhow::{Context, Result};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, setns, unshare};

const NONE: Option<&str> = None;

#[derive(Debug)]
pub(crate) struct Namespace {
    net: File,
    mounts: File,
}

impl Namespace {
    /// `scratch` is a directory in which a mount point may be made for a moment.
    pub fn new(scratch: &Path) -> Result<Self> {
        on_own_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS)?;
            mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE)?;
            show_own_interfaces(&scratch.join("sysfs"))?;
            anyhow::Ok(Self {
                net: File::open("/proc/thread-self/ns/net")?,
                mounts: File::open("/proc/thread-self/ns/mnt")?,
            })
        })
        .context("cannot make a namespace")
    }

    pub fn enter<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        on_own_thread(|| {
            self.join().context("cannot enter a namespace")?;
            work()
        })
    }

    fn join(&self) -> Result<()> {
        // Joining a mount namespace needs a working directory of our own, and resets it.
        let cwd = env::current_dir()?;
        unshare(CloneFlags::CLONE_FS)?;
        setns(&self.mounts, CloneFlags::CLONE_NEWNS)?;
        setns(&self.net, CloneFlags::CLONE_NEWNET)?;
        Ok(env::set_current_dir(cwd)?)
    }

    /// A path by which `ip` can name the network namespace.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", process::id(), self.net.as_raw_fd())
    }
}

/// sysfs lists the interfaces of whoever mounted it, so `eth0` there would be the machine's own.
/// Only the network directories are covered, which keeps the cgroup and BPF mounts under /sys.
fn show_own_interfaces(staging: &Path) -> Result<()> {
    fs::create_dir(staging)?;
    mount(
        Some("sysfs"),
        staging,
        Some("sysfs"),
        MsFlags::empty(),
        NONE,
    )?;
    for dir in ["class/net", "devices/virtual/net"] {
        let target = Path::new("/sys").join(dir);
        mount(
            Some(&staging.join(dir)),
            &target,
            NONE,
            MsFlags::MS_BIND,
            NONE,
        )?;
    }
    umount2(staging, MntFlags::MNT_DETACH)?;
    Ok(fs::remove_dir(staging)?)
}

fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|p| panic::resume_unwind(p))
}
