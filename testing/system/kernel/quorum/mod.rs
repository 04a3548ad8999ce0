//! The `quorum` rule.

mod blips;
mod epochs;
mod interfaces;
mod partitions;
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
