//! A real Ceph cluster on lab hosts, with and without SafeTimer.
//!
//! `make test-ceph` and `make bench-ceph` put Ceph and `safetimer-ceph` under `target/ceph`.

mod client;
mod cluster;
mod osd;
mod setup;
mod systemd;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use safetimer_lab::{Line, Process, now};

pub use client::Client;
pub use cluster::{Cluster, OsdState};
pub use osd::Osd;
pub use setup::Options;

/// Bounds every wait. Stock Ceph takes half a minute to notice a frozen OSD.
pub const PATIENCE: Duration = Duration::from_secs(90);

pub fn eventually(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = now();
    while !holds().with_context(|| format!("while waiting until {what}"))? {
        ensure!(now() - start < PATIENCE, "it is still not so that {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}

pub fn says(process: &Process, text: &str) -> Result<Line> {
    (process.wait_for_line(|line| line.text.contains(text), PATIENCE))
        .with_context(|| format!("nothing says {text:?}"))
}
