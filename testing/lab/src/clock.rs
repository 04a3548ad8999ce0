//! The one clock that the lab, its witnesses and the gates share.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::time::{ClockId, clock_gettime};

/// Reads CLOCK_BOOTTIME.
pub fn now() -> Duration {
    clock_gettime(ClockId::CLOCK_BOOTTIME)
        .expect("Linux has CLOCK_BOOTTIME")
        .into()
}

/// How long the lab waits for its own steps. Generous, because the machine may be busy.
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);

/// Polls until `done` says so, or fails with a message that names `what` was awaited.
pub(crate) fn wait_until(
    what: &str,
    timeout: Duration,
    mut done: impl FnMut() -> Result<bool>,
) -> Result<()> {
    let start = now();
    while !done()? {
        ensure!(now() - start < timeout, "waited {timeout:?} for {what}");
        sleep(Duration::from_millis(1));
    }
    Ok(())
}

/// Asks `holds` a thousand times at most, which suits a question that starts a process.
pub fn poll(what: &str, patience: Duration, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = now();
    while !holds().with_context(|| format!("while waiting until {what}"))? {
        ensure!(now() - start < patience, "gave up waiting until {what}");
        sleep(patience / 1000);
    }
    Ok(())
}
