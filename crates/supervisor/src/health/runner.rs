//! The process between the supervisor and one check. The check's orphans become its children,
//! whatever group or session they have moved to, and so are told from the member's and killed.

use std::fs::File;
use std::io::{self, PipeReader, Read};
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::prctl::set_child_subreaper;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use safetimer_kernel::process::{self, Account, Ids};
use safetimer_kernel::{clock, privileges};
use safetimer_protocol::Instant;
use serde::{Deserialize, Serialize};

use super::output::Tail;
use crate::exit_code::FAILED;
use crate::family;
use crate::script;
use crate::signals::Signals;
use crate::variables::CHECK;

/// This program is a runner when it is started under this name.
pub const NAME: &str = "safetimer-check";

/// A killed process that lasts longer is stuck in the kernel, and must not hold the result up.
const DYING: Duration = Duration::from_millis(50);
/// A pipe's usual capacity, so that one read takes all that a check has left in it.
const CHUNK: usize = 64 << 10;

/// It comes in a variable: in an argument, a check that searches for processes would find itself.
#[derive(Serialize, Deserialize)]
pub struct Order {
    pub text: String,
    /// The supervisor has looked the user up, because a directory server may be slow or down.
    pub ids: Option<Ids>,
    #[serde(default)]
    pub no_net_admin: bool,
}

/// Returns the check's exit code, as a shell would report it.
pub fn run_check() -> u8 {
    let Ok(output) = io::stdout().as_fd().try_clone_to_owned() else {
        return FAILED;
    };
    let mut tail = Tail::new(File::from(output));
    match supervise(&mut tail) {
        Ok(Some(status)) => {
            (status.code().or(status.signal().map(|it| 128 + it))).map_or(FAILED, |code| code as u8)
        }
        Ok(None) => FAILED,
        Err(error) => {
            tail.add(format!("{error:#}").as_bytes());
            FAILED
        }
    }
}

/// `None` if the supervisor has given the check up.
fn supervise(tail: &mut Tail) -> Result<Option<ExitStatus>> {
    let order: Order = serde_json::from_str(&std::env::var(CHECK)?)?;
    if order.no_net_admin {
        privileges::give_up_net_admin()?;
    }
    let signals = Signals::catch()?;
    set_child_subreaper(true)?;
    // The pipe stays open here, so it is readable only when it has data.
    let (mut reader, writer) = io::pipe()?;
    fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    let mut command = script::shell(&format!("eval \"${CHECK}\""));
    command.env(CHECK, order.text).process_group(0);
    command.stdout(writer.try_clone()?).stderr(writer);
    process::prepare(&mut command, order.ids.map(Account::from).as_ref());
    let mut shell = command.spawn().context("cannot start /bin/sh")?;

    let (supervisor, mut chunk) = (io::stdin(), vec![0; CHUNK]);
    let mut read = |reader: &mut PipeReader| {
        if let Ok(length) = reader.read(&mut chunk) {
            tail.add(&chunk[..length]);
        }
    };
    let status = loop {
        let sources = [supervisor.as_fd(), signals.as_fd(), reader.as_fd()];
        let [given_up, ..] = clock::wait(sources, Instant::NEVER);
        signals.discard();
        read(&mut reader);
        match shell.try_wait() {
            Ok(None) if !given_up => {}
            status => break status,
        }
    };
    clear_away(&signals);
    read(&mut reader);
    Ok(status?)
}

fn clear_away(signals: &Signals) {
    let until = clock::now() + DYING;
    loop {
        signals.discard();
        match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
            Ok(WaitStatus::StillAlive) => {
                // Again each time, for one that was forked just as its parent was stopped.
                family::kill_descendants(Pid::this());
                if !clock::wait([signals.as_fd()], until)[0] || clock::now() >= until {
                    return family::kill_descendants(Pid::this());
                }
            }
            Ok(_) => {}
            Err(_no_children) => return,
        }
    }
}
