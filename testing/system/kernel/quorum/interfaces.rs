//! The agent follows its address from one interface to another.

use std::process::Command;

use anyhow::Result;
use safetimer_lab::{Family, Signal, now};

use super::*;

/// Changes the holder's interface, then shows that its kernel votes and that it can hold the role.
fn recovers_from(family: Family, script: &str) -> Result<()> {
    let cluster = Cluster::quorum_on(three().family(family))?;
    let _runs = contenders(&cluster, &["a"])?;
    let address = cluster.host("a").address();
    // The switch's entry for an IPv6 host is permanent, and would keep the old MAC address.
    let forget = format!("ip neighbour del {address} dev br0");
    (cluster.lab.switch()).output(Command::new("sh").args(["-c", &forget]))?;
    let suffix = if address.is_ipv4() { "24" } else { "64 nodad" };
    sh(
        &cluster,
        "a",
        &format!("address='{address}/{suffix}'; {script}"),
    )?;
    cluster.serves("a", now() + TIMEOUT * 2)?;

    let member = cluster.spawn("b", &["run", "sh", "-c", "echo up; exec sleep 60"])?;
    says(&member, "up")?;
    eventually("a and b hear each other", || {
        Ok(host_in(&cluster.status("b")?, "b")["heard_by"] == serde_json::json!(THREE))
    })?;
    cluster.agent("a").freeze()?;
    cluster.host("c").crash()?;
    cluster.beats("b", 3)?;
    assert_eq!(member.status()?, None, "{:?}", member.lines());
    cluster.holders().map(drop)
}

#[test]
fn it_recovers_from_a_flap_a_new_name_and_a_new_mac_address() -> Result<()> {
    for family in [Family::V4, Family::V6] {
        recovers_from(
            family,
            "ip link set eth0 down; sleep 1; ip link set eth0 name lan0 address 02:00:00:00:77:01 up
             ip address replace $address dev lan0",
        )?;
    }
    Ok(())
}

#[test]
fn it_follows_its_address_onto_a_bridge() -> Result<()> {
    recovers_from(
        Family::V4,
        "ip address flush dev eth0; ip link add br0 address 02:00:00:00:77:01 up type bridge
         ip link set eth0 master br0; ip address add $address dev br0",
    )
}

#[test]
fn it_follows_an_interface_that_is_created_again() -> Result<()> {
    recovers_from(
        Family::V4,
        "ip address flush dev eth0
         for life in 1 2; do
             ip link del lan0 2>/dev/null || true
             ip link add lan0 index 50 link eth0 address 02:00:00:00:7$life:01 up type macvlan
             ip address add $address dev lan0; sleep 0.5
         done",
    )
}

/// The address is on loopback, as on a host that announces it by a routing protocol.
#[test]
fn on_a_link_that_cannot_be_hooked_the_agent_votes_itself() -> Result<()> {
    let cluster = Cluster::configure_with(three(), "quorum", TIMEOUT)?;
    let script = "ip address flush dev eth0; ip address add 198.51.100.2/32 dev lo
                  ip route add 198.51.100.0/24 dev eth0 src 198.51.100.2";
    sh(&cluster, "b", script)?;
    let cluster = cluster.start_agents()?;
    says(&cluster.agent("b"), "votes only while its agent runs")?;
    let _runs = contenders(&cluster, &["a", "b"])?;
    cluster.host("a").crash()?;
    cluster.serves("b", now())?;
    assert_eq!(cluster.holders()?, ["a", "b"]);
    Ok(())
}

/// Before Linux 6.6 the voter is a filter, which outlives a killed agent but not a stopped one.
#[test]
fn without_tcx_the_kernel_still_votes_and_a_new_agent_replaces_the_filter() -> Result<()> {
    let cluster = Cluster::configure_with(three(), "quorum", TIMEOUT)?;
    let start = || {
        let agent = cluster.shell("b", "SAFETIMER_WITHOUT=tcx exec $0 agent")?;
        says(&agent, "ready").map(|_| agent)
    };
    let filters = |count| {
        let script = format!("[ $(tc filter show dev eth0 ingress | grep -c voter) = {count} ]");
        sh(&cluster, "b", &script)
    };
    cluster.start_agent("a")?;
    let agent = start()?;
    let _runs = contenders(&cluster, &["a"])?;
    agent.kill()?;
    cluster.serves("a", now() + TIMEOUT * 3)?;
    assert_eq!(cluster.holders()?, ["a"]);
    let agent = start()?;
    filters(1)?;
    agent.signal(Signal::SIGTERM)?;
    assert_eq!(exit_code(&agent)?, 0);
    filters(0)
}

#[test]
fn a_deaf_host_never_takes_the_role() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let runs = contenders(&cluster, &["a", "b"])?;
    cluster.lab.cut(&[("a", "b"), ("c", "b")])?;
    says(&runs[1], "muted")?;
    runs[0].kill()?;
    cluster.takes_no_role("b", 4)?;
    assert_eq!(cluster.holders()?, ["a"]);
    cluster.lab.heal()?;
    cluster.serves("b", now()).map(drop)
}
