//! Addresses and neighbours for large labs.

use std::io::Write;
use std::net::IpAddr;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use safetimer_lab::{Host, Node};

/// All namespaces share one table of 1,024 learned neighbours. Permanent ones do not count.
pub fn introduce(node: &Node, peers: &[Host]) -> Result<()> {
    let add = |peer: &Host| {
        let (ip, mac) = (peer.address(), peer.mac());
        format!("neighbour replace {ip} lladdr {mac} dev eth0 nud permanent\n")
    };
    let others = peers.iter().filter(|it| it.address() != node.address());
    ip(node, others.map(add))
}

pub fn add_addresses(node: &Node, addresses: impl Iterator<Item = IpAddr>) -> Result<()> {
    ip(
        node,
        addresses.map(|ip| format!("address add {ip}/24 dev eth0\n")),
    )
}

fn ip(node: &Node, commands: impl Iterator<Item = String>) -> Result<()> {
    let commands = String::from_iter(commands);
    node.enter(|| {
        let mut ip = Command::new("ip");
        let mut ip = ip.args(["-batch", "-"]).stdin(Stdio::piped()).spawn()?;
        let written = (ip.stdin.take().context("no input")?).write_all(commands.as_bytes());
        ensure!(ip.wait()?.success(), "`ip` failed on {}", node.name());
        Ok(written?)
    })
}
