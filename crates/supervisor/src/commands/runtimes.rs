//! Container runtimes put a container in a cgroup of their own choice. They are shown the gated
//! cgroup as the top of the hierarchy, so that whatever they choose is behind the gate.

use std::ffi::OsString;

use super::reading::{self, Call};

const RUNTIMES: [&str; 3] = ["runc", "crun", "podman"];

/// Whether the command, the hook, or a shell script that either names, runs one.
pub fn are_used(command: &[OsString], hook: Option<&str>) -> bool {
    let mut calls = reading::calls_in_command(command);
    calls.extend(reading::calls_in_script(hook.unwrap_or_default()));
    let is_runtime = |call: &Call| RUNTIMES.contains(&call.name());
    let scripts = calls.iter().filter_map(reading::script_of);
    let mut inner = scripts.flat_map(|text| reading::calls_in_script(&text));
    calls.iter().any(is_runtime) || inner.any(|it| is_runtime(&it))
}

/// What a unit must change, if this call would have its container leave the unit's cgroup.
pub fn advice_for_a_unit(call: &Call) -> Option<&'static str> {
    let line = call.line().replace("--cgroups ", "--cgroups=");
    let stays = line.contains("--cgroups=split") || line.contains("--cgroups=disabled");
    match call.name() {
        "podman" if call.has(&["run"]) && !stays => Some(
            "give `podman run` the flag --cgroups=split in place of any other --cgroups, and the \
             unit Delegate=yes",
        ),
        "runc" | "crun" if call.has(&["--systemd-cgroup"]) => Some("leave --systemd-cgroup out"),
        _ => None,
    }
}

/// Left to itself, podman has systemd make the cgroups, and systemd sees the whole hierarchy.
pub fn without_systemd(command: &mut Vec<OsString>) {
    let calls = reading::calls_in_command(command);
    let has_chosen = |it: &Call| {
        it.arguments
            .iter()
            .any(|it| it.starts_with("--cgroup-manager"))
    };
    if let [call] = &calls[..]
        && call.name() == "podman"
        && !has_chosen(call)
        && let Some(at) = command.iter().position(|it| *it == *call.path)
    {
        // The gated cgroup's parent holds `run`, and so can hand no controller down. A limit that
        // the operator gives comes later, and wins.
        let takes_value = |it: &str| it.starts_with('-') && !it.contains('=');
        let is_verb = |it: &[OsString]| it[1] == "run" && !takes_value(&it[0].to_string_lossy());
        if let Some(before) = command[at..].windows(2).position(is_verb) {
            command.insert(at + before + 2, "--pids-limit=0".into());
        }
        command.insert(at + 1, "--cgroup-manager=cgroupfs".into());
    }
}
