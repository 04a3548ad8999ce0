//! Commands, counters and waits that the faults share.

use std::fs;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use safetimer_lab::{Host, Node, Process, now};
use serde_json::Value;

use crate::harness::outcome;

/// Shorter than the harness's, because a trial that is stuck can be begun again.
const PATIENCE: Duration = Duration::from_secs(4);

pub fn until(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let deadline = now() + PATIENCE;
    while !holds()? {
        ensure!(now() < deadline, "gave up waiting for {what}");
        sleep(Duration::from_millis(5));
    }
    Ok(())
}

pub fn prints(process: &Process, text: &str) -> Result<()> {
    let line = process.wait_for_line(|line| line.text.contains(text), PATIENCE);
    line.map(drop).with_context(|| format!("expected {text:?}"))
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
