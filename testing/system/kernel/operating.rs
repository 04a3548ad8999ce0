//! What an operator asks of a running cluster, and what it answers.

mod dashboard;
mod history;
mod pause;
mod status;
mod stopping;
mod two_hosts;

use anyhow::{Result, ensure};
use nix::sys::signal::{Signal, kill};
use safetimer_lab::Process;
use serde_json::Value;

use crate::harness::*;

/// Runs the command again and again, until it exits with this code and says this. Returns all it said.
fn answers(
    cluster: &Cluster,
    host: &str,
    command: &str,
    (code, text): (i32, &str),
) -> Result<String> {
    let (arguments, mut last) = (Vec::from_iter(command.split(' ')), (0, String::new()));
    let done = eventually(
        &format!("`{command}` on {host} gives {code} and {text:?}"),
        || {
            last = cluster.output(host, &arguments)?;
            Ok(last.0 == code && last.1.contains(text))
        },
    );
    done.map_err(|it| it.context(format!("{last:?}")))?;
    Ok(last.1)
}

fn is_well(cluster: &Cluster) -> Result<()> {
    (cluster.names().iter())
        .try_for_each(|it| answers(cluster, it, "status --check", (0, "OK: ")).map(drop))
}

fn failovers(cluster: &Cluster, host: &str) -> Result<Vec<Value>> {
    let (code, text) = cluster.output(host, &["history", "--json"])?;
    ensure!(code == 0, text);
    Ok(serde_json::from_value(
        serde_json::from_str::<Value>(&text)?["failovers"].take(),
    )?)
}

/// Rust's own handler takes the first signal.
fn segfault(run: &Process) -> Result<()> {
    let command = command_of(run)?;
    eventually("it has crashed", || {
        Ok(kill(command, Signal::SIGSEGV).is_err() || !is_running(command))
    })
}

/// Makes the host's state directory read-only, or writable again.
fn protect_disk(cluster: &Cluster, host: &str, on: bool) -> Result<()> {
    let dir = cluster.state_dir(host).display().to_string();
    let script = if on {
        format!("mount --bind -o ro {dir} {dir}")
    } else {
        format!("umount -l {dir}")
    };
    crate::addresses::scene::sh(cluster.host(host), &script).map(drop)
}
