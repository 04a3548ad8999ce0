//! What the release stored on a host still opens, and none of it is lost.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use safetimer_lab::{Lab, SecondPort, Signal};
use safetimer_protocol::Key;
use safetimer_protocol::wire::Packet;
use serde_json::json;

use crate::harness::*;
use crate::packets::recorded;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

fn fixture(path: &str) -> String {
    format!("{ROOT}/testing/fixtures/f2cf03c/{path}")
}

/// Hosts `a`, `b` and `c` as the release left them, with today's agents.
fn upgraded() -> Result<Cluster> {
    let cluster = Cluster::configure(smallest_lab("quorum"))?;
    for name in cluster.names() {
        let host = cluster.host(name);
        fs::copy(fixture("safetimer.toml"), host.config_path())?;
        // Unlike a copy, this keeps the mode of a key, which git does not record.
        fs::write(host.dir().join("key"), fs::read(fixture("key"))?)?;
        for file in fs::read_dir(fixture(&format!("state/{name}")))? {
            let file = file?;
            fs::copy(file.path(), cluster.state_dir(name).join(file.file_name()))?;
        }
    }
    cluster.start_agents()
}

#[test]
fn the_configuration_and_the_key() -> Result<()> {
    let cluster = upgraded()?;
    let status = cluster.status("b")?;
    assert_eq!(
        json!([status["host"], status["rule"], status["timeout_ms"]]),
        json!(["b", "quorum", 500.0])
    );
    eventually("all three are watchers, and hear each other", || {
        let status = cluster.status("b")?;
        Ok(status["hosts"][1]["heard_by"] == json!(["a", "b", "c"]))
    })?;

    let digits = fs::read_to_string(fixture("key"))?;
    let key = Key(u128::from_str_radix(digits.trim(), 16)?.to_be_bytes());
    let sent = recorded(&cluster, "a")?.pop().context("a sends nothing")?;
    assert_eq!(Packet::decode(&sent, &key)?.header.generation, 1);
    Ok(())
}

/// Watchers that could not read their epochs would start from the time of day.
#[test]
fn the_state_directory() -> Result<()> {
    let cluster = upgraded()?;
    for (role, stored) in [("db", 1798612129660), ("web", 1798612129659)] {
        let run = ["run", "--name", role, "--role", role, "sh", "-c"];
        let script = "echo serving in $SAFETIMER_EPOCH; exec sleep 120";
        let run = cluster.spawn("b", &[&run[..], &[script]].concat())?;
        let line = says(&run, "serving in")?.text;
        let epoch: u64 = line.rsplit(' ').next().context("no epoch")?.parse()?;
        // A claim that is cut short on a busy machine uses one up.
        assert!((stored + 1..stored + 10).contains(&epoch), "{role} {epoch}");
    }
    for (host, marked) in [("a", false), ("c", true)] {
        assert_eq!(cluster.status(host)?["maintenance"], marked, "{host}");
    }
    Ok(())
}

/// The command line that today's unit makes of a member's file. A shell splits it as systemd does.
fn command_line(file: &str) -> Result<String> {
    let unit = fs::read_to_string(format!(
        "{ROOT}/packaging/systemd/safetimer-member@.service"
    ))?;
    let setting = |key: &str| {
        let value = unit.lines().find_map(|line| line.strip_prefix(key));
        value.with_context(|| format!("the unit has no {key}"))
    };
    ensure!(setting("EnvironmentFile=")? == "/etc/safetimer/members/%i.conf");
    let mut line = setting("ExecStart=/usr/bin/safetimer ")?.replace("${NAME}", "db@a");
    for assignment in file.lines().filter(|it| !it.starts_with('#')) {
        if let Some((name, value)) = assignment.split_once('=') {
            let variable = format!("${name}");
            ensure!(line.contains(&variable), "the unit ignores {name}");
            line = line.replace(&variable, value);
        }
    }
    Ok(line)
}

/// It names Redis's programs and user, for which the host has stand-ins.
#[test]
fn a_members_file() -> Result<()> {
    let cluster = Cluster::start_on(Lab::builder().second_port(SecondPort::OwnSubnet))?;
    let dir = cluster.host("a").dir();
    let note = "#!/bin/sh\necho ${0##*/} $* as $(id -u) >>${0%/*}/calls\n";
    for (name, text, mode) in [
        ("redis-server", &*format!("{note}exec sleep 120"), 0o755),
        ("redis-cli", note, 0o755),
        ("calls", "", 0o666),
        ("passwd", "redis:x:4242:4242::/:/bin/sh\n", 0o644),
    ] {
        fs::write(dir.join(name), text)?;
        fs::set_permissions(dir.join(name), fs::Permissions::from_mode(mode))?;
    }
    let mut mount = Command::new("mount");
    mount
        .arg("--bind")
        .arg(dir.join("passwd"))
        .arg("/etc/passwd");
    ensure!(cluster.host("a").output(&mount)?.status.success());

    let line = command_line(&fs::read_to_string(fixture("members/db.conf"))?)?;
    let script = format!(r#"PATH={}:$PATH exec "$0" {line}"#, dir.display());
    let run = cluster.shell("a", &script)?;
    for call in [
        "redis-server /etc/redis/redis.conf --daemonize no --supervised no as 4242",
        "redis-cli ping as 4242",
    ] {
        let called = || Ok(fs::read_to_string(dir.join("calls"))?.contains(call));
        eventually(call, called).with_context(|| format!("{:#?}", run.lines()))?;
    }
    let status = cluster.status("a")?;
    assert_eq!(status["roles"][0]["role"], "db");
    assert_eq!(status["fences"]["addresses"], json!(["192.0.2.100/24"]));
    run.signal(Signal::SIGTERM)?;
    assert_eq!(exit_code(&run)?, 128 + 15);
    Ok(())
}
