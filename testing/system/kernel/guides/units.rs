//! Stands in for systemd: starts what a unit would, with a page's file for it.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use safetimer_lab::{Node, Process};

use super::page::Page;
use crate::addresses::scene::sh;
use crate::harness::*;

const DAEMONS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/daemons/usr/sbin");

/// A shell that finds `safetimer` and the daemons.
pub fn shell(node: &Node, script: &str) -> Result<Command> {
    ensure!(
        Path::new(DAEMONS).exists(),
        "THE GUIDES' TESTS CANNOT RUN: `make test-deps` unpacks their daemons"
    );
    let programs = Path::new(BINARY).parent().context("no directory")?;
    let path = format!(
        "{}:{DAEMONS}:/usr/sbin:/usr/bin:/sbin:/bin",
        programs.display()
    );
    let mut command = node.safetimer("sh");
    command.args(["-ec", script]).env("PATH", path);
    command.env("no_proxy", "*").current_dir(node.dir());
    Ok(command)
}

pub fn start(node: &Node, page: &Page, unit: &str) -> Result<Process> {
    match (unit, unit.strip_prefix("safetimer-member@")) {
        (_, Some(name)) => member(node, page, name),
        ("haproxy", _) => haproxy(node),
        ("bird", _) => bird(node, &page.file("/etc/bird/bird.conf")?),
        _ => bail!("nothing stands in for the unit {unit}"),
    }
}

fn member(node: &Node, page: &Page, name: &str) -> Result<Process> {
    let file = page.file(&format!("/etc/safetimer/members/{name}.conf"))?;
    let settings = file.replace("\\\n", "");
    let options = settings.trim().strip_prefix("OPTIONS=");
    let options = options.context("the file does not begin with OPTIONS")?;
    let host = node.name();
    let script = format!("exec safetimer run --name {name}@{host} --no-net-admin {options}");
    node.spawn(&shell(node, &script)?)
}

fn haproxy(node: &Node) -> Result<Process> {
    // Only installing the package would make its user and group.
    let page = Page::read("haproxy")?.with("user haproxy", &format!("uid {NOBODY}"))?;
    let page = page.with("group haproxy", &format!("gid {NOBODY}"))?;
    let settings = page.file("/etc/haproxy/haproxy.cfg")?;
    fs::write(node.dir().join("haproxy.cfg"), settings)?;
    node.spawn(&shell(node, "exec haproxy -db -f haproxy.cfg")?)
}

/// Each start gets an empty `/run`, as after a boot. A node's mounts are its own.
pub fn bird(node: &Node, settings: &str) -> Result<Process> {
    sh(node, "mount -t tmpfs tmpfs /run; mkdir /run/bird")?;
    fs::write(node.dir().join("bird.conf"), settings)?;
    node.spawn(&shell(node, "exec bird -f -c bird.conf")?)
}
