//! A real Ceph cluster on lab hosts, with and without SafeTimer.
//!
//! `make test-ceph` and `make bench-ceph` put Ceph and `safetimer-ceph` under `target/ceph`.

mod client;
mod cluster;
mod osd;
mod setup;
mod systemd;

use std::time::Duration;

use anyhow::Result;
use safetimer_lab::{Line, Process, poll};

pub use client::Client;
pub use cluster::{Cluster, OsdState};
pub use osd::Osd;
pub use setup::Options;

/// Bounds every wait. Stock Ceph takes half a minute to notice a frozen OSD.
pub const PATIENCE: Duration = Duration::from_secs(90);

pub fn eventually(what: &str, holds: impl FnMut() -> Result<bool>) -> Result<()> {
    poll(what, PATIENCE, holds)
}

pub fn says(process: &Process, text: &str) -> Result<Line> {
    process.wait_for_text(text, PATIENCE)
}
