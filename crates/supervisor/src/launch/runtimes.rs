//! Container runtimes put a container in a cgroup of their own choice. They are shown the gated
//! cgroup as the top of the hierarchy, so that whatever they choose is behind the gate.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;

use super::reading::{self, Call};
use crate::program;

const RUNTIMES: [&str; 3] = ["runc", "crun", "podman"];
const MAX_SCRIPT: u64 = 64 << 10;

/// Whether the command, the hook, or a shell script that either names, runs one.
pub fn are_used(command: &[OsString], hook: Option<&str>) -> bool {
    let mut calls = reading::calls_in_command(command);
    calls.extend(reading::calls_in_script(hook.unwrap_or_default()));
    let is_runtime = |call: &Call| RUNTIMES.contains(&call.name());
    let scripts = calls.iter().filter_map(script_of);
    let mut inner = scripts.flat_map(|text| reading::calls_in_script(&text));
    calls.iter().any(is_runtime) || inner.any(|it| is_runtime(&it))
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

fn script_of(call: &Call) -> Option<String> {
    let by_shell = safetimer_member::is_shell(call.name());
    let path = match by_shell {
        true => call
            .arguments
            .iter()
            .find(|it| !it.starts_with('-'))?
            .into(),
        false => (program::search(call.path.as_ref()).into_iter()).find(|it| it.is_file())?,
    };
    let mut file = File::open(Some(path).filter(|it| it.is_file())?).ok()?;
    let mut start = [0; 2];
    file.read_exact(&mut start).ok()?;
    let mut text = Vec::from(start);
    (by_shell || &start == b"#!")
        .then(|| file.take(MAX_SCRIPT).read_to_end(&mut text))?
        .ok()?;
    Some(String::from_utf8_lossy(&text).into())
}
