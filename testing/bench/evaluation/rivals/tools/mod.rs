//! How each tool is started on a lab host, and what it prints.

pub mod bird;
pub mod etcd;
pub mod keepalived;
pub mod ours;

use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

pub const ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(198, 51, 100, 100));
/// Where services send. The switch keeps it open.
pub const DISCARD: u16 = 9;
/// That of the agent's heartbeat thread, so that neither side preempts the other.
const PRIORITY: &str = "50";

/// Parts of the lines by which a tool tells of its state.
pub struct Words {
    /// It has the role, or sees its peer alive.
    pub up: &'static str,
    pub standby: &'static [&'static str],
    pub out: &'static [&'static str],
    /// Said once for each failover, or each report of a death.
    pub alarm: &'static str,
}

pub fn program(path: &str) -> Result<PathBuf> {
    let home = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/rivals/usr");
    let program = home.join(path);
    ensure!(program.exists(), "there is no {path}; run scripts/rivals");
    Ok(program)
}
