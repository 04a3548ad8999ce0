//! What the command, its checks and its hooks are told through their environment.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Write};
use std::process::Command;

pub const RUN_DIR: &str = "SAFETIMER_RUN_DIR";
pub const MEMBER: &str = "SAFETIMER_MEMBER";
pub const INCARNATION: &str = "SAFETIMER_INCARNATION";
pub const ROLE: &str = "SAFETIMER_ROLE";
pub const EPOCH: &str = "SAFETIMER_EPOCH";
pub const CAUSE: &str = "SAFETIMER_CAUSE";
/// Tells a check whether its member stands by, is being promoted, or holds its role.
pub const STATE: &str = "SAFETIMER_STATE";
/// Carries a unit's order to the launcher, and goes no further.
pub const UNIT: &str = "SAFETIMER_UNIT_ORDER";
/// Tells the launcher of a unit, which stays root, whom its hook runs as.
pub const HOOK_USER: &str = "SAFETIMER_HOOK_USER";
/// Carries the `--on-promote` hook to the launcher, and goes no further.
pub const HOOK: &str = "SAFETIMER_ON_PROMOTE";
/// Tells the launcher that the command runs containers, and goes no further.
pub const NEST: &str = "SAFETIMER_NEST";
/// Tells the launcher to give `CAP_NET_ADMIN` up, and goes no further.
pub const NO_NET_ADMIN: &str = "SAFETIMER_NO_NET_ADMIN";
/// Carries the check to its runner, and from there to its shell.
pub const CHECK: &str = "SAFETIMER_CHECK";

pub type Variables = Vec<(&'static str, String)>;

/// Those of an outer `run` would be taken for this member's.
pub fn forget_inherited(command: &mut Command) {
    for variable in [INCARNATION, ROLE, EPOCH, CAUSE, STATE] {
        command.env_remove(variable);
    }
}

/// Releases a waiting process.
pub fn send(mut channel: impl Write, variables: &Variables) -> io::Result<()> {
    let mut line = serde_json::to_vec(variables)?;
    line.push(b'\n');
    channel.write_all(&line)
}

/// Without a whole list there are none: the supervisor has died rather than released us.
pub fn receive(channel: &mut impl BufRead) -> Option<BTreeMap<String, String>> {
    let list: Vec<_> = serde_json::from_str(&channel.lines().next()?.ok()?).ok()?;
    Some(BTreeMap::from_iter(list))
}
