//! The drop-in on Ceph's own unit, and the bridge's unit, under a real systemd.

use anyhow::Result;
use safetimer_ceph_suite::{Cluster, eventually};
use safetimer_lab::Container;

use crate::USUAL;

const OSD: &str = "ceph-osd@0";
const BRIDGE: &str = "safetimer-ceph-bridge";

/// Waits for more starts than Ceph's limit of three, and systemd's usual one of five.
fn keeps_trying(system: &Container, unit: &str) -> Result<()> {
    let starts = format!("journalctl -u {unit} | grep -c 'Scheduled restart job' || true");
    let enough = system.sh(&starts)?.parse::<u32>()? + 7;
    system.until(&format!("test $({starts}) -ge {enough}"))
}

/// Waits until OSD 0 is up from a later epoch than `after`, and returns that epoch.
fn boots(cluster: &Cluster, after: u64) -> Result<u64> {
    eventually("osd.0 boots", || {
        let state = cluster.state(0)?;
        Ok(state.up && state.up_from > after)
    })?;
    Ok(cluster.state(0)?.up_from)
}

#[test]
#[ignore = "make test-ceph"]
fn the_units_outlast_an_absent_agent_and_a_lost_majority() -> Result<()> {
    let cluster = Cluster::start(USUAL)?;
    let system = cluster.boot_systemd()?;
    system.sh(&format!("systemctl enable --now {OSD} {BRIDGE}"))?;
    let both_keep_trying = || keeps_trying(&system, OSD).and(keeps_trying(&system, BRIDGE));
    both_keep_trying()?;
    cluster.lab.partition(&["x"])?;
    system.sh("systemctl start safetimer")?;
    both_keep_trying()?;
    cluster.lab.heal()?;
    let first = boots(&cluster, 0)?;

    cluster.lab.partition(&["x"])?;
    eventually("osd.0 is proven dead", || {
        Ok(cluster.output("a", &["is-dead", "ceph-osd.0"])?.0 == 0)
    })?;
    cluster.lab.heal()?;
    let second = boots(&cluster, first)?;

    system.sh("systemctl restart safetimer")?;
    let third = boots(&cluster, second)?;

    system.sh(&format!("systemctl stop {OSD}"))?;
    let state = system.sh(&format!("systemctl is-active {OSD} || true"))?;
    assert_eq!(state, "inactive");
    system.sh(&format!("systemctl start {OSD}"))?;
    boots(&cluster, third).map(drop)
}

#[test]
#[ignore = "make test-ceph"]
fn an_osd_that_keeps_crashing_stays_down_as_it_does_in_stock_ceph() -> Result<()> {
    let cluster = Cluster::start(USUAL)?;
    let system = cluster.boot_systemd()?;
    system.sh(&format!(
        "systemctl start safetimer; systemctl start {OSD} {BRIDGE}"
    ))?;
    let mut epoch = 0;
    for _ in 0..3 {
        epoch = boots(&cluster, epoch)?;
        system.sh(&format!(
            "run=$(systemctl show --value -p MainPID {OSD})
             kill -ABRT $(cat /proc/$run/task/$run/children)"
        ))?;
    }
    system.until(&format!(
        "journalctl -u {OSD} | grep 'repeated too quickly'"
    ))?;
    system.sh(&format!("systemctl is-failed {OSD}"))?;
    eventually("the bridge reports it", || Ok(cluster.state(0)?.is_dead()))?;

    system.sh(&format!(
        "systemctl reset-failed {OSD}; systemctl start {OSD}"
    ))?;
    boots(&cluster, epoch).map(drop)
}
