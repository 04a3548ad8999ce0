//! Commands, counters and waits that the faults share.

use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use safetimer_lab::cluster::outcome;
use safetimer_lab::{Host, Node, Process, poll};
use serde_json::Value;

/// Shorter than the harness's, because a trial that is stuck can be begun again.
const PATIENCE: Duration = Duration::from_secs(4);

pub fn until(what: &str, holds: impl FnMut() -> Result<bool>) -> Result<()> {
    poll(what, PATIENCE, holds)
}

pub fn prints(process: &Process, text: &str) -> Result<()> {
    process.wait_for_text(text, PATIENCE).map(drop)
}

/// Runs a script in the host's namespaces. It stays out of the cgroup, which is slow to join.
pub fn shell(host: &Node, script: &str) -> Result<String> {
    let output = host.enter(|| Ok(Command::new("sh").args(["-ec", script]).output()?))?;
    let (code, text) = outcome(output);
    ensure!(code == 0, "`{script}` failed: {text}");
    Ok(text)
}

pub fn read(host: &Host, path: &str) -> Result<String> {
    host.enter(|| Ok(fs::read_to_string(path)?))
}

/// A figure of the device's root qdisc, such as `qlen` or `drops`.
pub fn qdisc_count(host: &Host, device: &str, key: &str) -> Result<u64> {
    let text = shell(host, &format!("tc -s -j qdisc show dev {device} root"))?;
    let qdiscs: Value = serde_json::from_str(&text)?;
    qdiscs[0][key].as_u64().context("tc shows no such figure")
}

/// Moves the host's address and route from `eth0` to another device.
pub fn move_address(host: &Host, device: &str) -> Result<()> {
    let (gateway, _) = host.eth0().gateway.context("no gateway")?;
    let address = host.address();
    let script = format!(
        "ip address flush dev eth0
         ip link set {device} up
         ip address add {address}/24 dev {device}
         ip route add default via {gateway}"
    );
    shell(host, &script).map(drop)
}
