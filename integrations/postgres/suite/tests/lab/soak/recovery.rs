//! Watches the cluster come back, and starts the units that have ended, as systemd would.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, bail};
use safetimer_lab::now;

use crate::cluster::Cluster;

const GLANCE: Duration = Duration::from_millis(50);
/// `status` starts a Python, so it is asked only when the logs agree, and not often.
const BETWEEN_QUESTIONS: Duration = Duration::from_millis(300);
/// The unit's `RestartSec`.
const BETWEEN_STARTS: Duration = Duration::from_secs(1);

/// The hosts that have been promoted since then, in order.
pub fn promoted(cluster: &Cluster, since: Duration) -> Vec<String> {
    let promotions = (cluster.log().into_iter())
        .filter(|(time, _, text)| *time > since && text.contains("postgres: promoting:"));
    promotions.map(|(_, host, _)| host).collect()
}

/// Returns whether any had ended.
pub fn start_units(cluster: &Cluster) -> Result<bool> {
    let mut any = false;
    for name in cluster.databases() {
        if cluster.with_service(name, |it| it.status())?.is_some() {
            cluster.start(name)?;
            any = true;
        }
    }
    Ok(any)
}

/// The primary, if the logs say that every other database host is its standby.
pub fn primary_by_logs(cluster: &Cluster) -> Result<Option<&str>> {
    let mut not_standbys = Vec::new();
    for name in cluster.databases() {
        let words = cluster.last_words(name)?;
        if !words.starts_with("standby:") {
            not_standbys.push((name, words));
        }
    }
    Ok(match &not_standbys[..] {
        [(name, words)] if words.starts_with("primary:") => Some(name),
        _ => None,
    })
}

/// Returns the primary, once `status` shows every other database host as its standby.
pub fn await_protection(cluster: &Cluster, deadline: Duration) -> Result<&str> {
    let mut next_start = now();
    while now() < deadline {
        for (name, agent) in cluster.agents() {
            if let Some(status) = agent.status()? {
                bail!("the agent of {name} has ended by itself, with {status}");
            }
        }
        if now() >= next_start && start_units(cluster)? {
            next_start = now() + BETWEEN_STARTS;
        }
        match primary_by_logs(cluster)? {
            Some(primary) if status_agrees(cluster, primary)? => return Ok(primary),
            Some(_) => sleep(BETWEEN_QUESTIONS),
            None => sleep(GLANCE),
        }
    }
    bail!("the faults are healed, but the cluster is still not protected by every standby")
}

fn status_agrees(cluster: &Cluster, primary: &str) -> Result<bool> {
    let status = cluster.status(primary)?;
    let mut hosts = cluster.databases().into_iter().enumerate();
    let part = |name| {
        if name == primary {
            "primary"
        } else {
            "standby"
        }
    };
    Ok(status["protected"] == true && hosts.all(|(i, it)| status["hosts"][i]["state"] == part(it)))
}
