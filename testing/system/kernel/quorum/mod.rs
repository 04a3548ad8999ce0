//! The `quorum` rule.

mod blips;
mod changes;
mod epochs;
mod forced;
mod interfaces;
mod partitions;
mod paths;
mod replaced;
mod rough_links;
mod verdicts;
mod voter;

use anyhow::{Result, ensure};
use safetimer_lab::{Lab, Process, now};
use serde_json::Value;

use crate::harness::*;

const THREE: [&str; 3] = ["a", "b", "c"];

fn three() -> safetimer_lab::Builder {
    Lab::builder().hosts(THREE)
}

/// The witness holds the role `db` on the first host, and stands by on the others.
fn contenders(cluster: &Cluster, hosts: &[&str]) -> Result<Vec<Process>> {
    let mut runs = vec![cluster.witness(hosts[0], &["--role", "db"])?];
    cluster.serves(hosts[0], now())?;
    for host in &hosts[1..] {
        runs.push(cluster.witness(host, &["--role", "db"])?);
        says(runs.last().unwrap(), "standing by")?;
    }
    Ok(runs)
}

fn host_in(status: &Value, host: &str) -> Value {
    let mut hosts = status["hosts"].as_array().unwrap().iter();
    hosts.find(|it| it["host"] == host).unwrap().clone()
}

fn sh(cluster: &Cluster, host: &str, script: &str) -> Result<()> {
    let shell = cluster.shell(host, &format!("set -e; {script}"))?;
    ensure!(exit_code(&shell)? == 0, "{script}: {:?}", shell.lines());
    Ok(())
}

fn reload(cluster: &Cluster, host: &str) -> Result<()> {
    let (code, text) = cluster.output(host, &["reload"])?;
    ensure!(code == 0, "{host}: {text}");
    Ok(())
}

fn warns(cluster: &Cluster, host: &str, words: &str) -> Result<bool> {
    Ok(cluster.status(host)?["warnings"]
        .to_string()
        .contains(words))
}

/// That of the role `db`, which this host holds.
fn epoch(cluster: &Cluster, host: &str) -> Result<u64> {
    let role = cluster.status(host)?["roles"][0].clone();
    ensure!(role["host"] == host, "{role}");
    Ok(role["epoch"].as_u64().unwrap())
}

/// The witness on `a` has served all along, and none of these has lost its lease.
fn were_never_muted(cluster: &Cluster, runs: &[Process]) -> Result<()> {
    cluster.beats("a", 2)?;
    cluster.serves("a", now())?;
    for run in runs {
        let said = ["muted", "fenced"].iter().any(|it| run.has_said(it));
        ensure!(!said && run.status()?.is_none(), "{:?}", run.lines());
    }
    ensure!(cluster.holders()? == ["a"], "there was a failover");
    Ok(())
}

fn fails_over_with_a_greater_epoch(cluster: &Cluster) -> Result<()> {
    let before = epoch(cluster, "a")?;
    cluster.serves("b", cluster.host("a").crash()?)?;
    ensure!(epoch(cluster, "b")? > before && cluster.holders()? == ["a", "b"]);
    Ok(())
}
