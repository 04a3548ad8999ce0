//! `etcdctl lock` on three members, tuned so that they grant a lease of one second.

use std::fs;
use std::process::Command;

use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use safetimer_lab::cluster::says;
use safetimer_lab::{Host, Lab, Process};

use super::{Words, ours, program};

pub const WORDS: Words = Words {
    up: "has the lock",
    standby: &["wants the lock"],
    out: &["Error"],
    alarm: "has the lock",
};

fn url(host: &Host, port: u16) -> String {
    format!("http://{}:{port}", host.address())
}

pub fn members(lab: &Lab) -> Result<Vec<Process>> {
    let hosts = lab.hosts().iter();
    let peers =
        Vec::from_iter((hosts.clone()).map(|it| format!("{}={}", it.name(), url(it, 2380))));
    let start = |host: &Host| {
        // A new leader renews every lease. So etcd's best case is a leader on the host that never
        // fails, which the shorter election timeout brings about.
        let election = if host.name() == "c" { "100" } else { "600" };
        let mut command = Command::new(program("bin/etcd")?);
        command.args(["--name", host.name(), "--pre-vote"]);
        command.args(["--heartbeat-interval", "10", "--election-timeout", election]);
        command.arg("--initial-election-tick-advance=false");
        command.args(["--initial-cluster", &peers.join(",")]);
        for (flag, port) in [
            ("--listen-client-urls", 2379),
            ("--advertise-client-urls", 2379),
            ("--listen-peer-urls", 2380),
            ("--initial-advertise-peer-urls", 2380),
        ] {
            command.args([flag, &url(host, port)]);
        }
        host.spawn(command.arg("--data-dir").arg(host.dir().join("etcd")))
    };
    let members = hosts.map(start).collect::<Result<Vec<_>>>()?;
    for member in &members {
        says(member, "ready to serve client requests")?;
    }
    Ok(members)
}

pub fn front(lab: &Lab, host: &Host) -> Result<Command> {
    let announcing = |words| ["sh", "-c", r#"echo "$0"; exec "$@""#, words];
    let [shell, arguments @ ..] = announcing(WORDS.standby[0]);
    let mut command = Command::new(shell);
    command.args(arguments).arg(program("bin/etcdctl")?);
    command.args(["--endpoints", &url(host, 2379)]);
    command.args(["lock", "--ttl", "1", ours::ROLE, "--"]);
    command.args(announcing(WORDS.up)).args(ours::witness(lab));
    Ok(command)
}

/// `etcdctl` would leave its command running, and may have started it from any thread.
pub fn end(lock: &Process) -> Result<()> {
    if lock.status()?.is_none() {
        lock.freeze()?;
        for thread in fs::read_dir(format!("/proc/{}/task", lock.pid()))? {
            for child in fs::read_to_string(thread?.path().join("children"))?.split_whitespace() {
                kill(Pid::from_raw(child.parse()?), Signal::SIGKILL)?;
            }
        }
    }
    lock.kill().map(drop)
}
