//! A queue on the way from a receiver's driver to its IP layer.
//!
//! The real backlog belongs to a CPU, so stalling it would stall the machine. Frames that are
//! diverted to an ifb device wait in its qdisc instead, and a softirq then puts them back.

use anyhow::Result;
use safetimer_lab::Host;

use super::tools::{move_address, qdisc_count, shell};

pub const DEVICE: &str = "ifb0";
/// A bucket that one frame empties, and that takes 200 s to refill.
pub const HOLD: &str = "tbf rate 80bit burst 2000 mpu 2000 limit 16mb";
pub const DROP: &str = "pfifo limit 0";
const OPEN: &str = "tbf rate 10gbit burst 16mb limit 16mb";

/// The real backlog comes before the voter, but nothing can be put ahead of that on its own device.
/// So the address, and with it the voter, moves to a bridge on top of `eth0`.
pub fn make_room(host: &Host) -> Result<()> {
    let script = "ip link add upper type bridge mcast_snooping 0; ip link set eth0 master upper";
    shell(host, script)?;
    move_address(host, "upper")
}

pub fn create(host: &Host, qdisc: &str) -> Result<()> {
    let script = format!(
        "ip link add {DEVICE} up type ifb; tc qdisc add dev {DEVICE} root handle 1: {qdisc}"
    );
    shell(host, &script).map(drop)
}

pub fn count(host: &Host, key: &str) -> Result<u64> {
    qdisc_count(host, DEVICE, key)
}

/// The held frames go on as soon as another joins them.
pub fn open(host: &Host) -> Result<()> {
    let script = format!("tc qdisc change dev {DEVICE} root handle 1: {OPEN}");
    shell(host, &script).map(drop)
}
