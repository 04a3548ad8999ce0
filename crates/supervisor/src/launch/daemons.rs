//! Commands that ask a daemon to run the service. It would descend from that daemon and not from
//! the member, so nothing could mute it or kill it.

use anyhow::{Result, bail};

use super::reading::{self, Call};
use crate::Job;

const OWN_PROGRAM: &str = "run the service's own program in the foreground, as the ExecStart= \
                           line of `systemctl cat` shows it, with --user if need be";
const NO_DAEMON: &str = "run the container with `podman run` or `runc run`, which need no daemon";
const OWN_MACHINE: &str = "run QEMU or the container's own program in the foreground";

/// What to use instead, if this is a daemon's client.
fn advice(call: &Call) -> Option<&'static str> {
    // A program of the user's own may well have one of these names.
    let is_common_name = ["service", "sv", "ctr", "lxc"].contains(&call.name());
    let directory = call.path.strip_suffix(call.name())?;
    if is_common_name && !["", "/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/"].contains(&directory) {
        return None;
    }
    Some(match call.name() {
        "systemctl" | "systemd-run" | "service" | "invoke-rc.d" | "rc-service"
        | "supervisorctl" | "sv" => OWN_PROGRAM,
        _ if call.path.starts_with("/etc/init.d/") => OWN_PROGRAM,
        "docker" | "docker-compose" | "nerdctl" | "ctr" | "podman-remote" => NO_DAEMON,
        "podman" if call.has(&["--remote"]) => NO_DAEMON,
        "virsh" | "machinectl" | "lxc" | "incus" => OWN_MACHINE,
        _ => return None,
    })
}

/// A script may also ask a daemon about something, or have it reload or stop something.
fn starts_something(call: &Call) -> bool {
    call.name() == "systemd-run"
        || call.has(&["start", "run", "up", "restart", "reload-or-restart"])
        || (call.has(&["enable"]) && call.has(&["--now"]))
}

pub fn refuse(job: &Job) -> Result<()> {
    // With no command the service runs outside anyway, and the gate is on its addresses.
    if job.terms.host_scope.is_some() || !job.has_command() {
        return Ok(());
    }
    let command = reading::calls_in_command(&job.command);
    let hook = reading::calls_in_script(job.on_promote.as_deref().unwrap_or_default());
    for (place, calls, is_all) in [
        ("the command", &command, command.len() == 1),
        ("--on-promote", &hook, false),
    ] {
        let mut starters = calls.iter().filter(|it| is_all || starts_something(it));
        if let Some((call, advice)) = starters.find_map(|it| Some((it, advice(it)?))) {
            bail!(
                "`{}` in {place} leaves the service to a daemon, outside the gate, where it would \
                 go on after a failover; as the command, {advice}, or else use --scope host",
                call.path
            );
        }
    }
    Ok(())
}
