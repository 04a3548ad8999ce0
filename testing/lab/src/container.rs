//! A real systemd on one of the lab's hosts.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::clock::{now, wait_until};
use crate::{Node, Process};

const BOOT: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../../packaging/test/container"
);
/// Booting, and starting units, take a busy machine much longer than anything else in the lab.
const PATIENCE: Duration = Duration::from_secs(60);

/// systemd, booted in a host's network on a throwaway overlay of this machine's root. Dropping it
/// prints the end of its journal, which the test runner shows for a test that fails.
#[derive(Debug)]
pub struct Container {
    _init: Process,
    pid: String,
    /// The list of processes of the cgroup that commands are run in.
    procs: PathBuf,
}

impl Container {
    /// Boots it, with `packages` to be read at `/packages`.
    pub fn boot(host: &Node, packages: &Path) -> Result<Self> {
        Self::boot_with(host, packages, None)
    }

    /// The same, but what it writes is there at the host's next such boot, and what it has enabled
    /// then starts.
    pub fn boot_from_disk(host: &Node, packages: &Path) -> Result<Self> {
        Self::boot_with(host, packages, Some(&host.dir().join("disk")))
    }

    fn boot_with(host: &Node, packages: &Path, disk: Option<&Path>) -> Result<Self> {
        let name = format!("container-{}", now().as_nanos());
        let cgroup = host.cgroup().join(&name);
        let mut boot = Command::new(BOOT);
        boot.args([&host.dir().join(name), &cgroup, packages]);
        boot.args(disk);
        let init = host.spawn(&boot)?;
        let pid = init.wait_for_line(|line| line.text.parse::<u32>().is_ok(), PATIENCE)?;
        let container = Self {
            _init: init,
            pid: pid.text,
            procs: cgroup.join("init.scope/cgroup.procs"),
        };
        container.until("systemctl is-active systemd-journald")?;
        Ok(container)
    }

    /// Has systemd stop every unit, as for a reboot, and waits until it has gone.
    pub fn shut_down(&self) -> Result<()> {
        self.sh("systemctl --no-block exit")?;
        wait_until("it has shut down", PATIENCE, || {
            Ok(!self.path("/etc").exists())
        })
    }

    /// Where one of its files is found from outside.
    pub fn path(&self, inside: &str) -> PathBuf {
        format!("/proc/{}/root{inside}", self.pid).into()
    }

    /// Runs a bash script inside, which must succeed, and returns both of its streams.
    pub fn sh(&self, script: &str) -> Result<String> {
        let enter = r#"set -e; echo $$ >"$0"; exec nsenter --all --target "$1" env -i \
                       PATH=/usr/local/bin:/usr/bin:/usr/sbin bash -ec "$2""#;
        let mut command = Command::new("sh");
        command.args(["-c", enter]).arg(&self.procs);
        let output = command.args([&self.pid, script]).output()?;
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        let status = output.status;
        ensure!(status.success(), "`{script}` ends with {status}: {text}");
        Ok(text.trim().into())
    }

    /// Runs a script again and again until it succeeds.
    pub fn until(&self, script: &str) -> Result<()> {
        wait_until(script, PATIENCE, || Ok(self.sh(script).is_ok()))
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        eprintln!(
            "{}",
            self.sh("journalctl -n 80 -o short-precise")
                .unwrap_or_default()
        );
    }
}
