//! One agent takes over from another.

mod failures;
mod releases;
mod reloads;
mod survival;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use safetimer_lab::{Process, now};
use serde_json::{Value, json};

use crate::harness::*;

/// Returns the new agent, which ends with the lab.
fn reload(cluster: &Cluster, host: &str) -> Result<Pid> {
    let (code, text) = cluster.output(host, &["reload"])?;
    ensure!(code == 0, "{host}: {text}");
    let pid = text.trim().rsplit(' ').next().context("no process")?;
    Ok(Pid::from_raw(pid.parse()?))
}

/// Each running member of a host, with its incarnation, its place and the packets that it has
/// lost to its gate, and the roles that the host holds.
fn tenancy(cluster: &Cluster, host: &str) -> Result<Value> {
    let status = cluster.status(host)?;
    let own = |key: &str| {
        status[key]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["host"] == host)
    };
    let running = own("members").filter(|it| !it["lease"].is_null());
    let members = running.map(|it| {
        json!([
            it["member"],
            it["incarnation"],
            it["candidacy"],
            it["lease"]["muted_packets"]
        ])
    });
    Ok(json!([
        Vec::from_iter(members),
        Vec::from_iter(own("roles")),
        status["fences"]
    ]))
}

/// The witness on `a` has served all along, with no other before or beside it, and still does.
fn never_failed_over(cluster: &Cluster, before: &Value) -> Result<()> {
    // Any lease that the last agent left has run out by then.
    cluster.beats("a", 2)?;
    let after = tenancy(cluster, "a")?;
    ensure!(
        after == *before,
        "there was a failover: {before} became {after}"
    );
    cluster.serves("a", now())?;
    ensure!(cluster.holders()? == ["a"], "there was a failover");
    Ok(())
}

/// Freezes the agent of `a`, and checks that its holder is muted before `b` calls it dead.
fn is_still_fenced(cluster: &Cluster, agent: Pid) -> Result<()> {
    let (tenure, watch) = (cluster.serves("a", now())?, cluster.watch("b")?);
    watch.wait("alive", "a")?;
    kill(agent, Signal::SIGSTOP)?;
    let dead = time_of(&watch.wait("dead", "a")?);
    cluster.serves("b", now())?;
    assert_eq!(cluster.history()?.writes_after(tenure, dead).len(), 0);
    assert_eq!(cluster.holders()?, ["a", "b"]);
    Ok(())
}

fn pid_of(process: &Process) -> Pid {
    Pid::from_raw(process.pid().cast_signed())
}
