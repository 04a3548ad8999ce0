//! The tracepoints are attached only while a proof needs them.

use anyhow::Result;
use safetimer_lab::{Lab, SecondPort, now};

use crate::harness::*;

#[test]
fn a_holder_outlives_its_watcher_and_a_crash_is_proven_from_a_calm_start() -> Result<()> {
    let cluster = Cluster::start()?;
    assert!(cluster.tracepoints("a")? > 0);
    let (_primary, _standby) = cluster.primary_and_standby()?;
    let watch = cluster.watch("a")?;
    cluster.calms_down()?;
    assert_eq!(cluster.status("a")?["barriers"]["working"], true);
    cluster.host("b").crash()?;
    watch.wait("dead", "b")?;
    cluster.beats("a", 2)?;
    cluster.serves("a", now())?;
    assert_eq!(cluster.holders()?, ["a"]);
    assert!(cluster.tracepoints("a")? > 0, "nobody acknowledges");
    Ok(())
}

#[test]
fn heartbeats_that_are_lost_while_nothing_watches_the_rings_condemn_nobody() -> Result<()> {
    let cluster = Cluster::start()?;
    let (_primary, _standby) = cluster.primary_and_standby()?;
    let watch = cluster.watch("b")?;
    cluster.calms_down()?;
    let overrun = cluster.host("b").overrun(PATIENCE)?;
    cluster.beats("a", 3)?;
    overrun.release()?;
    cluster.takes_no_role("b", 2)?;
    watch.assert_never_dead("a");
    assert_eq!(cluster.holders()?, ["a"]);
    Ok(())
}

/// ARP can name another port than the one that heartbeats are sent to.
#[test]
fn packets_that_come_by_another_port_have_the_tracepoints_attached() -> Result<()> {
    let cluster = Cluster::start_on(Lab::builder().second_port(SecondPort::SameBridge))?;
    let (_primary, _standby) = cluster.primary_and_standby()?;
    cluster.calms_down()?;
    let b = cluster.host("b");
    let (address, mac) = (b.address(), b.eth1().unwrap().mac);
    let open = "sysctl -q net.ipv4.conf.eth1.rp_filter=0";
    let misdirect = format!("ip neighbour replace {address} lladdr {mac} dev eth0 nud permanent");
    for (host, script) in [("b", open), ("a", &misdirect)] {
        assert_eq!(exit_code(&cluster.shell(host, script)?)?, 0);
    }
    // Those that prove departures are two.
    eventually("b sees every port", || Ok(cluster.tracepoints("b")? > 2))?;
    assert_eq!(cluster.output("b", &["switchover", "db"])?.0, 0);
    cluster.serves("b", now())?;
    assert_eq!(cluster.holders()?, ["a", "b"]);
    Ok(())
}
