//! Setting a lab's hosts up as one cluster.

use std::ffi::OsStr;
use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::Lab;

impl Lab {
    /// Runs `init` for all the hosts, and gives each its copy of what that writes. The originals
    /// stay in the switch's directory.
    pub fn configure(
        &self,
        binary: impl AsRef<OsStr>,
        rule: &str,
        timeout: Duration,
    ) -> Result<()> {
        let (hosts, master) = (self.hosts(), self.switch().dir());
        let timeout = format!("{}us", timeout.as_micros());
        let output = Command::new(&binary)
            .args(["init", "--rule", rule, "--timeout", &timeout, "--dir"])
            .arg(master)
            .args((hosts.iter()).map(|it| format!("{}={}", it.name(), it.address())))
            .output()
            .with_context(|| format!("cannot run {}", binary.as_ref().display()))?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{}", complaint.trim());
        for host in hosts {
            for file in ["safetimer.toml", "key"] {
                fs::copy(master.join(file), host.dir().join(file))?;
            }
        }
        Ok(())
    }
}
