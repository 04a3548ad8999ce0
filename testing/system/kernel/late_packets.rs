//! What a member has sent, but still waits for ARP, does not leave after the member has ended.

use anyhow::Result;
use safetimer_lab::witness::Record;
use safetimer_lab::{Family, Lab, Process, now};

use crate::addresses::scene::{FAMILIES, OLD_KERNEL, halt, sh, start_agent_without};
use crate::harness::*;

/// `a` asks for its neighbours for long enough that no queue is dropped before the link is back.
fn start(family: Family, without: &str) -> Result<(Cluster, Process)> {
    let lab = Lab::builder().hosts(["a", "b", "c"]).family(family);
    let cluster = Cluster::configure_with(lab, "quorum", TIMEOUT)?;
    let patient = "for it in /proc/sys/net/ipv?/neigh/eth0/mcast_solicit; do echo 30 >$it; done";
    sh(cluster.host("a"), patient)?;
    cluster.spawn_agent("b")?;
    cluster.spawn_agent("c")?;
    let agent = start_agent_without(&cluster, "a", without)?;
    Ok((cluster, agent))
}

/// The kernel forgets its neighbours when it notices, which a look at the link makes it do at once.
fn lose_carrier(cluster: &Cluster) -> Result<()> {
    let (a, switch) = (cluster.host("a"), cluster.lab.switch().address());
    a.unplug()?;
    eventually("the member's packets wait", || {
        let entry = sh(
            a,
            &format!("ip link show eth0; ip neighbour show to {switch}"),
        )?;
        Ok(entry.contains("INCOMPLETE"))
    })
}

/// Waits until `a` has sent whatever waited for the switch's address.
fn resolve_switch(cluster: &Cluster) -> Result<()> {
    let (a, switch) = (cluster.host("a"), cluster.lab.switch().address());
    let socket = a.enter(|| Ok(std::net::UdpSocket::bind((a.address(), 0))?))?;
    eventually("a reaches the switch", || {
        let _unreachable_yet = socket.send_to(b"marker", (switch, 9));
        Ok(cluster
            .wire
            .frames()?
            .iter()
            .any(|it| it.bytes.ends_with(b"marker")))
    })
}

/// The hosts whose writes reached the switch, in turn. When a write was generated does not matter.
fn writers(cluster: &Cluster) -> Result<Vec<String>> {
    let mut frames = cluster.wire.frames()?;
    frames.retain(|it| {
        it.packet()
            .is_some_and(|it| Record::decode(it.payload).is_some())
    });
    let mut hosts = Vec::from_iter(frames.into_iter().map(|it| it.host));
    hosts.dedup();
    Ok(hosts)
}

#[test]
fn packets_that_waited_for_arp_stay_in_when_the_carrier_returns() -> Result<()> {
    for family in FAMILIES {
        let (cluster, _agent) = start(family, "")?;
        let _runs = cluster.primary_and_standby()?;
        lose_carrier(&cluster)?;
        cluster.serves("b", now())?;
        cluster.host("a").plug()?;
        resolve_switch(&cluster)?;
        assert_eq!(writers(&cluster)?, ["a", "b"]);
    }
    Ok(())
}

#[test]
fn they_stay_in_though_the_agent_is_frozen_or_killed() -> Result<()> {
    for (without, kill) in [("", false), ("", true), (OLD_KERNEL, true)] {
        let (cluster, agent) = start(Family::V4, without)?;
        let (run, _standby) = cluster.primary_and_standby()?;
        lose_carrier(&cluster)?;
        halt(&agent, &run, kill)?;
        cluster.serves("b", now())?;
        cluster.host("a").plug()?;
        resolve_switch(&cluster)?;
        assert_eq!(writers(&cluster)?, ["a", "b"]);
    }
    Ok(())
}

#[test]
fn without_the_program_on_the_links_they_leave() -> Result<()> {
    let (cluster, agent) = start(Family::V4, OLD_KERNEL)?;
    let (run, _standby) = cluster.primary_and_standby()?;
    let detach = "tc filter delete dev eth0 egress; tc filter delete dev lo egress";
    sh(cluster.host("a"), detach)?;
    lose_carrier(&cluster)?;
    halt(&agent, &run, false)?;
    cluster.serves("b", now())?;
    cluster.host("a").plug()?;
    resolve_switch(&cluster)?;
    assert_eq!(writers(&cluster)?[..3], ["a", "b", "a"]);
    Ok(())
}

#[test]
fn the_program_follows_new_links_and_goes_with_the_last_member() -> Result<()> {
    let (cluster, _agent) = start(Family::V4, OLD_KERNEL)?;
    let is_on = |link: &str| {
        let filters = sh(
            cluster.host("a"),
            &format!("tc filter show dev {link} egress"),
        )?;
        Ok(filters.contains("safetimer_late"))
    };
    let run = cluster.witness("a", &[])?;
    cluster.serves("a", now())?;
    // A member that is refused must leave nothing behind either.
    assert_ne!(exit_code(&cluster.witness("a", &[])?)?, 0);
    sh(
        cluster.host("a"),
        "ip link add new0 type veth peer name new1",
    )?;
    eventually("the new link has it", || is_on("new0"))?;
    run.kill()?;
    eventually("it has gone", || {
        Ok(!is_on("lo")? && !is_on("eth0")? && !is_on("new0")?)
    })
}
