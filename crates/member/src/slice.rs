//! The gated cgroup of a systemd unit is a slice, so that systemd starts each of the unit's
//! processes behind the gate.
//!
//! systemd makes a missing cgroup again, with no gate, whenever it starts one of those. So a slice
//! outlives its member, with its gate shut, until the unit is known to have stopped. The member's own
//! processes are in a leaf of the slice, whose name is that of one incarnation.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use safetimer_kernel::cgroup::{Cgroup, Hierarchy};
use safetimer_kernel::clock;
use safetimer_protocol::Instant;

/// The last part of such a slice's name begins with this.
pub const SLICE_PREFIX: &str = "safetimer_";

pub(crate) fn is_slice(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let last = name.rsplit('-').next().unwrap_or_default();
    last.starts_with(SLICE_PREFIX) && last.ends_with(".slice")
}

pub(crate) fn leaf(token: u64) -> String {
    format!("safetimer-{token:016x}")
}

/// Replaces the last member's. The caller vouches that the unit has stopped, and cannot start.
pub(crate) fn renew(hierarchy: &Hierarchy, path: &Path) -> Result<Cgroup> {
    let shown = path.display();
    ensure!(is_slice(path), "{shown} is not a slice of SafeTimer's");
    if let Ok(last) = hierarchy.open(path.into()) {
        // They have just been killed.
        let until = clock::now() + Duration::from_secs(1);
        while last.occupancy().populated && clock::now() < until {
            std::thread::sleep(Duration::from_millis(2));
        }
        ensure!(
            !last.occupancy().populated,
            "processes of the unit's last member are still in {shown}"
        );
        (last.remove()).with_context(|| format!("cannot remove the cgroup {shown}"))?;
    }
    hierarchy.create(path.into())
}

/// Kills what is in it now. What systemd starts afterwards, such as `ExecStopPost=`, runs muted.
pub(crate) fn vacate(slice: &Cgroup, token: u64, give_up: Instant) -> Result<()> {
    let (shown, mut pause) = (slice.path().display(), Duration::from_micros(200));
    let doomed = HashSet::<_>::from_iter(slice.processes());
    (slice.kill()).with_context(|| format!("cannot kill the cgroup {shown}"))?;
    while slice.processes().iter().any(|it| doomed.contains(it))
        || slice.remove_below(&leaf(token)).is_err()
    {
        let left = give_up.since(clock::now());
        ensure!(!left.is_zero(), "the processes in {shown} do not die");
        std::thread::sleep(pause.min(left));
        pause = (pause * 2).min(Duration::from_secs(1));
    }
    Ok(())
}
