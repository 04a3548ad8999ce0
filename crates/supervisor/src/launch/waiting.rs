//! The launcher's own side: a process that waits, behind the gate, to be told what to become.

use std::ffi::OsString;
use std::io::{self, BufReader, Write};
use std::os::fd::RawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use nix::unistd::{self, Pid};
use safetimer_kernel::process::{self, Account};
use safetimer_kernel::{nesting, privileges};

use crate::commands::runtimes;
use crate::exit_code::{FAILED, NOT_EXECUTABLE, NOT_FOUND};
use crate::notices::say;
use crate::script;
use crate::title;
use crate::unit::stand_in::{self, Order};
use crate::variables::{self, HOOK, HOOK_USER, NEST, NO_NET_ADMIN, RUN_DIR, UNIT};

/// Waits on `fd` to be released, then becomes the command. It returns only on failure.
pub fn launch(fd: RawFd, command: &[OsString]) -> Result<u8> {
    // A search for the service must not find a process that only waits to become it, or its hook.
    let _it_is_then_found = title::set("safetimer launch");
    let mut channel = BufReader::new(UnixStream::from(process::take_handed_down(fd)?));
    let Some(mut variables) = variables::receive(&mut channel) else {
        return Ok(FAILED);
    };
    // Without the privilege, a container that leaves the gated cgroup is killed like any process.
    let mut command = command.to_vec();
    if variables.remove(NEST).is_some() && unistd::geteuid().is_root() {
        match nesting::enter() {
            Ok(()) => runtimes::without_systemd(&mut command),
            Err(error) => say!("{error:#}; the member will end if its container leaves the gate"),
        }
    }
    let order = variables
        .remove(UNIT)
        .map(|it| serde_json::from_str::<Order>(&it));
    let unit = match order.transpose()? {
        Some(order) => Some((process::take_handed_down(order.line)?, order)),
        None => None,
    };
    let user = variables.remove(HOOK_USER);
    // Only root can move a process into the gated cgroup, so the hook's has to be born there.
    if let Some(hook) = variables.remove(HOOK) {
        let sibling = process::fork_sibling().context("cannot fork for --on-promote")?;
        // Both report, because either may be killed or finish before the other has run.
        let pid = sibling.unwrap_or_else(Pid::this).as_raw();
        channel.get_ref().write_all(&pid.to_ne_bytes())?;
        if sibling.is_none() {
            drop(unit);
            return await_promotion(channel, &hook, user.as_deref());
        }
    }
    drop(channel);
    if variables.remove(NO_NET_ADMIN).is_some() {
        privileges::give_up_net_admin()?;
    }
    if let Some((line, order)) = unit {
        variables.insert(RUN_DIR.into(), std::env::var(RUN_DIR)?);
        return stand_in::serve(&order, line.into(), &variables);
    }
    let Some((program, arguments)) = command.split_first() else {
        loop {
            unistd::pause();
        }
    };
    Ok(exec(Command::new(program).args(arguments).envs(variables)))
}

fn await_promotion(
    mut channel: BufReader<UnixStream>,
    hook: &str,
    user: Option<&str>,
) -> Result<u8> {
    let mut shell = script::shell(hook);
    process::prepare(&mut shell, user.map(Account::find).transpose()?.as_ref());
    unistd::setpgid(Pid::this(), Pid::this())?;
    Ok(match variables::receive(&mut channel) {
        Some(variables) => exec(shell.envs(variables)),
        None => FAILED,
    })
}

fn exec(command: &mut Command) -> u8 {
    let error = command.exec();
    say!("cannot run {}: {error}", command.get_program().display());
    match error.kind() {
        io::ErrorKind::NotFound => NOT_FOUND,
        _ => NOT_EXECUTABLE,
    }
}
