//! What tests expect of a process, with the one bound on all their waits.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::unistd::Pid;

use crate::{Host, Line, Process, poll};

/// Bounds every wait. No test depends on how fast anything is.
pub const PATIENCE: Duration = Duration::from_secs(20);

pub fn eventually(what: &str, holds: impl FnMut() -> Result<bool>) -> Result<()> {
    poll(what, PATIENCE, holds)
}

pub fn says(process: &Process, text: &str) -> Result<Line> {
    process.wait_for_text(text, PATIENCE)
}

pub fn exit_code(process: &Process) -> Result<i32> {
    (process.wait(PATIENCE)?.code()).context("it was killed by a signal")
}

/// The process that `run` started for its command.
pub fn command_of(run: &Process) -> Result<Pid> {
    run.children()?.first().copied().context("no child")
}

/// Whether a process exists and is not a zombie.
pub fn is_running(pid: Pid) -> bool {
    let status = fs::read_to_string(format!("/proc/{pid}/status"));
    status.is_ok_and(|status| !status.contains("State:\tZ"))
}

/// The cgroups of a host's members.
pub fn gated_cgroups(host: &Host) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(host.cgroup())?.flatten();
    Ok(entries
        .map(|it| it.path())
        .filter(|it| it.is_dir())
        .collect())
}

/// A row of `/proc/net/tcp`.
pub struct TcpSocket {
    /// Bytes that were written to it, and that its peer has not acknowledged.
    pub undelivered: u64,
    /// How often it has tried in vain to send them, by retransmission or by a probe.
    pub retries: u64,
}

/// The host's TCP sockets of both families, also those that no process holds any more.
pub fn tcp_sockets(host: &Host) -> Result<Vec<TcpSocket>> {
    let mut sockets = Vec::new();
    for file in ["tcp", "tcp6"] {
        let table =
            host.enter(|| Ok(fs::read_to_string(format!("/proc/thread-self/net/{file}"))?))?;
        for row in table.lines().skip(1) {
            let fields = Vec::from_iter(row.split_whitespace());
            let hexadecimal = |column: usize| u64::from_str_radix(&fields[column][..8], 16);
            sockets.push(TcpSocket {
                undelivered: hexadecimal(4)?,
                retries: hexadecimal(6)? + fields[8].parse::<u64>()?,
            });
        }
    }
    Ok(sockets)
}
