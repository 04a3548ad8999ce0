//! Commands that ask a daemon to run the service. It would descend from that daemon and not from
//! the member, so nothing could mute it or kill it.

use std::ffi::OsString;

use anyhow::{Result, bail};

use super::reading::{self, Call};
use crate::notices::say;

const OWN_PROGRAM: &str = "give --unit the name of its unit, or as the command run the service's own \
                           program in the foreground";
const NO_DAEMON: &str =
    "as the command, run the container with `podman run` or `runc run`, which need no daemon";
const OWN_MACHINE: &str =
    "as the command, run QEMU or the container's own program in the foreground";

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

/// The first call that leaves a service to a daemon, with advice. `is_all` if a call is all there is.
pub fn find(calls: &[Call], is_all: bool) -> Option<(&Call, &'static str)> {
    let mut starters = calls.iter().filter(|it| is_all || starts_something(it));
    starters.find_map(|it| Some((it, advice(it)?)))
}

pub fn advice_for_a_unit(call: &Call) -> &'static str {
    match advice(call) {
        Some(NO_DAEMON) => {
            "run the container with `podman run --cgroups=split`, or use --scope host with no unit"
        }
        Some(OWN_PROGRAM) => "give --unit the name of the unit that has the service's process",
        _ => "have the unit run the program itself, or use --scope host with no unit",
    }
}

/// `has_service` if the member starts one, and `has_address` if it has one that is gated anyway.
pub fn refuse(
    (command, hook): (&[OsString], Option<&str>),
    has_service: bool,
    has_address: bool,
) -> Result<()> {
    let command = reading::calls_in_command(command);
    let hook = reading::calls_in_script(hook.unwrap_or_default());
    for (place, calls, is_all) in [
        ("the command", &command, command.len() == 1),
        ("--on-promote", &hook, false),
    ] {
        let Some((call, advice)) = find(calls, is_all) else {
            continue;
        };
        if has_service || !has_address {
            bail!(
                "`{}` in {place} leaves the service to a daemon, outside the gate, where it would \
                 go on after a failover; {advice}, or else use --scope host",
                call.path
            );
        }
        say!(
            "warning: what `{}` starts in {place} is muted only on the service addresses, and a \
             --check that needs it can never pass, since the check comes first; {advice}",
            call.path
        );
    }
    Ok(())
}
