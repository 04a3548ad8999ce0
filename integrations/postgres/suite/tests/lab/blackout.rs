//! Every host is cut off from every other, and the network then heals.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::unistd::Pid;
use safetimer_lab::now;
use serde_json::Value;

use crate::cluster::{Cluster, RELAXED};
use crate::faults::POSTMASTER;
use crate::host::Layout;

const HOSTS: [&str; 2] = ["a", "b"];
/// Longer than either host's patience with the other.
const USUAL_LENGTH: Duration = Duration::from_secs(5);
/// From the healing to the next commit, on a busy machine.
const PROMPT: Duration = Duration::from_secs(5);

fn length() -> Result<Duration> {
    std::env::var("BLACKOUT_MS").map_or(Ok(USUAL_LENGTH), |millis| {
        Ok(Duration::from_millis(millis.parse()?))
    })
}

/// The role with its holder and epoch, and each host's incarnation and postmaster.
fn identities(cluster: &Cluster) -> Result<(Value, Vec<(Value, Pid)>)> {
    let status: Value = serde_json::from_str(&cluster.output("w", &["status", "--json"])?.1)?;
    let members = status["members"].as_array().context("no members")?;
    let identity = |name: &str| {
        let lives = |it: &&Value| it["host"] == name && it["verdict"] != "dead";
        let member = members.iter().find(lives).context("no member")?;
        let postmaster = cluster.host(name).find(POSTMASTER).into_iter().min();
        let postmaster = postmaster.context("no postmaster")?;
        anyhow::Ok((member["incarnation"].clone(), postmaster))
    };
    let hosts = Result::<Vec<_>>::from_iter(HOSTS.map(identity))?;
    Ok((status["roles"].clone(), hosts))
}

#[test]
#[ignore = "make test-postgres"]
fn both_servers_live_through_a_blackout() -> Result<()> {
    Cluster::play(Layout::Plain, RELAXED, |cluster, client| {
        let (before, start, length) = (identities(cluster)?, now(), length()?);
        cluster.lab.blackout()?;
        for name in HOSTS {
            cluster.says(name, start, "muted and frozen")?;
        }
        sleep(length);
        cluster.lab.heal()?;
        client.commits()?;
        let gap = client.outage_since(start);
        println!("muted for {length:?}, with {gap:.2?} between two commits");
        ensure!(gap < RELAXED.timeout + length + PROMPT, "{gap:?}");

        for name in HOSTS {
            cluster.has_its_chance(name)?;
        }
        cluster.protects("a")?;
        ensure!(!cluster.has_said("a", start, "primary-alone")?);
        let after = identities(cluster)?;
        ensure!(after == before, "{before:?} became {after:?}");
        Ok(())
    })
}
