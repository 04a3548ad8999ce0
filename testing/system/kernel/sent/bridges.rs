//! An address on a bridge, as on a hypervisor. Bonds are in the VM suite.

use anyhow::Result;
use safetimer_lab::{Lab, now};

use crate::harness::*;

fn bridged() -> Result<Cluster> {
    let cluster = Cluster::configure(Lab::builder())?;
    for host in cluster.lab.hosts() {
        let (address, mac, gateway) = (host.address(), host.mac(), cluster.lab.switch().address());
        let script = format!(
            "set -e; ip address flush dev eth0; ip link add vmbr0 address {mac} up type bridge
             ip link set eth0 master vmbr0; ip address add {address}/24 dev vmbr0
             ip tuntap add guest mode tap; ip link set guest up master vmbr0
             ip route add default via {gateway}"
        );
        assert_eq!(exit_code(&cluster.shell(host.name(), &script)?)?, 0);
    }
    Ok(cluster)
}

#[test]
fn a_stalled_uplink_delays_the_verdict_and_a_crash_moves_the_role() -> Result<()> {
    let cluster = bridged()?.start_agents()?;
    let (_primary, _standby) = cluster.primary_and_standby()?;
    let watch = cluster.watch("b")?;
    cluster.calms_down()?;
    assert_eq!(cluster.status("b")?["barriers"]["queues"], 4);
    let stall = cluster.host("b").stall_ring(PATIENCE)?;
    cluster.beats("a", 3)?;
    watch.suspects("a", "barriers do not come back")?;
    stall.release()?;
    cluster.takes_no_role("b", 2)?;
    watch.assert_never_dead("a");

    cluster.host("a").crash()?;
    cluster.serves("b", now())?;
    assert_eq!(cluster.holders()?, ["a", "b"]);
    Ok(())
}

/// The bridge takes each heartbeat without an error, and floods it to its guest.
#[test]
fn a_heartbeat_that_stays_on_the_bridge_extends_no_lease() -> Result<()> {
    let cluster = bridged()?.start_agents()?;
    let (primary, _standby) = cluster.primary_and_standby()?;
    let block = "tc qdisc add dev eth0 root pfifo limit 0";
    assert_eq!(exit_code(&cluster.shell("a", block)?)?, 0);
    says(&primary, "fenced")?;
    cluster.serves("b", now())?;
    assert_eq!(cluster.holders()?, ["a", "b"]);
    Ok(())
}

#[test]
fn a_bridge_with_two_uplinks_is_refused() -> Result<()> {
    let cluster = bridged()?;
    let second = "ip link add eth5 master vmbr0 type veth peer name far";
    assert_eq!(exit_code(&cluster.shell("a", second)?)?, 0);
    let (code, text) = cluster.output("a", &["agent"])?;
    assert_ne!(code, 0);
    assert!(text.contains("may be its uplink (eth0, eth5)"), "{text}");
    Ok(())
}
