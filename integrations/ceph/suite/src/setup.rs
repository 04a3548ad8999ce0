//! The files of a cluster, and the commands that find them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use safetimer_lab::{Lab, Node};

pub(crate) const FSID: &str = "5afe71e5-0000-4000-8000-000000000001";

/// The capabilities that docs/guide/ceph.md tells users to give.
const CAPS: &str = include_str!("../../caps");

/// The settings that it recommends.
pub(crate) const RECOMMENDED: [[&str; 3]; 3] = [
    ["mon", "paxos_propose_interval", "0.05"],
    ["client", "objecter_tick_interval", "0.2"],
    ["client", "objecter_timeout", "0.2"],
];

#[derive(Clone, Copy)]
pub struct Options {
    /// SafeTimer's timeout. Without one, no agent runs.
    pub timeout: Option<Duration>,
    pub rule: &'static str,
    /// A host for each monitor.
    pub monitors: &'static [&'static str],
    pub store: &'static str,
    /// Whether the recommended settings are made.
    pub tuned: bool,
    /// Lines for the `[global]` section.
    pub settings: &'static [&'static str],
}

pub(crate) fn repository() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../.."))
}

pub(crate) fn ceph(path: &str) -> PathBuf {
    repository().join("target/ceph/root/usr").join(path)
}

pub(crate) fn integration() -> PathBuf {
    repository().join("target/ceph/safetimer-ceph")
}

pub(crate) fn script(name: &str) -> PathBuf {
    repository().join("integrations/ceph/tests/lab").join(name)
}

pub(crate) fn safetimer() -> PathBuf {
    let built = || repository().join("target/release/safetimer");
    std::env::var_os("SAFETIMER_BINARY").map_or_else(built, PathBuf::from)
}

/// A command that finds this lab's Ceph cluster, and the agent on `node`.
pub(crate) fn command(lab: &Lab, node: &Node, program: impl AsRef<Path>) -> Command {
    let mut command = node.safetimer(program);
    command
        .env("CEPH_CONF", lab.switch().dir().join("ceph.conf"))
        .env("PYTHONPATH", ceph("lib/python3/dist-packages"))
        .env_remove("CEPH_ARGS");
    command
}

pub(crate) fn run(node: &Node, command: &Command) -> Result<String> {
    let output = node.output(command)?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed: {complaint}");
    Ok(String::from_utf8(output.stdout)?)
}

pub(crate) fn osd_uuid(id: usize) -> String {
    format!("5afe71e5-0000-4000-8000-00000000010{id}")
}

pub(crate) fn configure_ceph(lab: &Lab, options: Options) -> Result<()> {
    ensure!(
        ceph("bin/ceph-osd").exists() && integration().exists(),
        "THE CEPH SUITE CANNOT RUN: start it with `make test-ceph`"
    );
    let dir = lab.switch().dir();
    let libraries = fs::read_dir(ceph("lib"))?.flatten().map(|it| it.path());
    let libraries = (libraries.into_iter())
        .find(|it| it.join("rados-classes").exists())
        .context("Ceph's plugins are missing")?;
    let addresses = (options.monitors.iter()).map(|it| lab.host(it).address().to_string());
    let addresses = Vec::from_iter(addresses);
    let (home, libraries) = (dir.display(), libraries.display());
    let (hosts, settings) = (addresses.join(","), options.settings.join("\n"));
    let store = options.store;
    let conf = format!(
        "[global]
fsid = {FSID}
mon_host = {hosts}
public_network = 198.51.100.0/24
keyring = {home}/keyring
run_dir = {home}
crash_dir = {home}
log_file = {home}/$name.log
mon_cluster_log_file = {home}/cluster.log
mon_data = {home}/$name
mon_data_avail_crit = 0
osd_data = {home}/$name
plugin_dir = {libraries}/ceph
erasure_code_dir = {libraries}/ceph/erasure-code
osd_class_dir = {libraries}/rados-classes
osd_objectstore = {store}
bluestore_block_size = 2147483648
memstore_device_bytes = 4294967296
osd_crush_chooseleaf_type = 0
# The lab's hosts share one host name.
mon_osd_reporter_subtree_level = osd
{settings}
[client]
admin_socket =
log_file =
"
    );
    fs::write(dir.join("ceph.conf"), conf)?;

    let tool = |name: &str, arguments: &[&str]| {
        let mut command = command(lab, lab.switch(), ceph(name));
        run(lab.switch(), command.args(arguments).current_dir(dir))
    };
    fs::write(dir.join("keyring"), "")?;
    let all = ["--cap", "mon", "allow *", "--cap", "osd", "allow *"];
    for (name, caps) in [
        ("mon.", &all[..3]),
        ("client.admin", &all),
        ("client.safetimer", &["--cap", "mon", CAPS.trim()]),
        ("osd.0", &all),
        ("osd.1", &all),
        ("osd.2", &all),
    ] {
        let arguments = [&["keyring", "--gen-key", "--name", name], caps].concat();
        tool("bin/ceph-authtool", &arguments)?;
    }
    let mut map = vec!["--create", "--fsid", FSID, "monmap"];
    for (name, address) in options.monitors.iter().zip(&addresses) {
        map.extend(["--add", name, address]);
    }
    tool("bin/monmaptool", &map)?;
    for name in options.monitors {
        tool(
            "bin/ceph-mon",
            &["--mkfs", "-i", name, "--monmap", "monmap"],
        )?;
    }
    Ok(())
}
