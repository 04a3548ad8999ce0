//! What `ps` and `pgrep -f` take for this process's command line.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};

/// Of `arg_start` in proc_pid_stat(5), among the fields that follow the name. `arg_end` is next.
const ARG_START: usize = 45;

/// Overwrites the arguments, so nothing may read `std::env::args` afterwards.
pub fn set(title: &str) -> Result<()> {
    let stat = fs::read("/proc/self/stat")?;
    let stat = String::from_utf8_lossy(&stat);
    let fields = stat.rsplit(')').next().unwrap_or_default();
    let mut bounds = fields.split_whitespace().skip(ARG_START);
    let mut next = || bounds.next()?.parse::<u64>().ok();
    let (start, end) = (next().zip(next())).context("the kernel does not say where they are")?;
    // The last byte stays zero, or the kernel would show the environment as well.
    let mut bytes = Vec::from(title);
    bytes.resize(end.saturating_sub(start + 1) as usize, 0);
    let memory = OpenOptions::new().write(true).open("/proc/self/mem")?;
    Ok(memory.write_all_at(&bytes, start)?)
}
