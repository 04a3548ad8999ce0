//! Heartbeats use `eth0`, and the switch stops forwarding on `eth1` with its carrier up.

use std::io::Write;

use anyhow::Result;
use safetimer_lab::{Family, now};

use super::scene::*;
use super::served::*;
use crate::harness::*;

under_both_rules!(
    a_holder_that_is_cut_off_gives_way,
    a_standby_that_is_cut_off_takes_nothing
);

fn shows(served: &Served, host: &str, text: &str) -> Result<()> {
    eventually(&format!("the status of {host} has {text:?}"), || {
        Ok(served.output(host, &["status"])?.1.contains(text))
    })
}

fn a_holder_that_is_cut_off_gives_way(rule: &str) -> Result<()> {
    for family in FAMILIES {
        let served = Served::on_second_network(smallest_lab(rule), rule, family)?;
        // It would wait for its data to be delivered, and would preempt.
        let options = ["--stop-timeout", "1h", "--priority", "200", "--preempt"];
        let holder = served.member("a", &options)?;
        says(&holder, "holds the role")?;
        let standby = served.member("b", &[])?;
        let clients = served.clients("a", 20)?;
        served.knows_of("b", 20)?;
        served.host("a").isolate_eth1()?;
        (&clients[0].0).write_all(b"never delivered")?;
        clients[2].0.shutdown(std::net::Shutdown::Both)?;
        says(&holder, "cut off from the network")?;
        are_reset(&clients)?;
        served.clients("b", 1)?;
        shows(&served, "b", "a (200, cut off)")?;
        served.takes_no_role("a", 6)?;
        assert!(!standby.has_said("handed"));

        served.host("a").rejoin()?;
        says(&standby, "handed the role over")?;
    }
    Ok(())
}

fn a_standby_that_is_cut_off_takes_nothing(rule: &str) -> Result<()> {
    let served = Served::on_second_network(smallest_lab(rule), rule, Family::V4)?;
    let holder = served.member("a", &[])?;
    says(&holder, "holds the role")?;
    served.host("b").isolate_eth1()?;
    let standby = served.member("b", &["--priority", "200", "--preempt"])?;
    shows(&served, "a", "CUT OFF: b")?;
    says(&served.cluster.agent("b"), "cut off on eth1")?;
    assert_eq!(served.output("a", &["switchover", "web"])?.0, 1);
    served.takes_no_role("b", 6)?;
    assert!(!holder.has_said("hand"));

    // Its link may be back at any moment, and nobody else can serve.
    served.host("a").crash()?;
    says(&standby, "holds the role").map(drop)
}

#[test]
fn with_no_gateway_or_own_address_a_recent_client_decides() -> Result<()> {
    let mut served = Served::on_second_network(smallest_lab("quorum"), "quorum", Family::V4)?;
    served.scene.cidr += "%eth1";
    for host in ["a", "b"] {
        sh(served.host(host), "ip address flush dev eth1")?;
    }
    let _members = served.pair(&[])?;
    let clients = served.clients("a", 2)?;
    served.knows_of("b", 2)?;
    served.host("a").isolate_eth1()?;
    are_reset(&clients)
}

#[test]
fn nothing_moves_when_the_whole_network_or_only_its_gateway_dies() -> Result<()> {
    let served = Served::on_second_network(smallest_lab("quorum"), "quorum", Family::V4)?;
    let [holder, _standby] = served.pair(&[])?;
    let since = now();
    sh(served.lab.switch(), "ip link set br1 arp off")?;
    served.takes_no_role("b", 4)?;
    let mut frames = served.wire.frames()?.into_iter();
    let asks = |it: &safetimer_lab::Frame| {
        it.bytes[12..14] == [8, 6] && it.bytes[38..42] == [192, 0, 2, 254]
    };
    assert!(
        !frames.any(|it| it.time > since && asks(&it)),
        "members that hear each other ask nobody"
    );

    sh(served.lab.switch(), "ip link set br1 arp on down")?;
    shows(&served, "a", "do not hear each other on eth1")?;
    sh(served.lab.switch(), "ip link set br1 up")?;
    served.takes_no_role("b", 4)?;
    assert!(!holder.has_said("hand"));
    Ok(())
}

#[test]
fn a_network_that_carries_only_ip_and_arp_is_judged_by_its_gateway() -> Result<()> {
    let served = Served::on_second_network(smallest_lab("quorum"), "quorum", Family::V4)?;
    sh(
        served.lab.switch(),
        "nft 'table bridge cloud { chain across { type filter hook forward priority 0; ether type != { ip, arp } drop; }; }'",
    )?;
    let [holder, standby] = served.pair(&[])?;
    served.takes_no_role("b", 6)?;
    assert!(!holder.has_said("hand") && served.status("a")?["warnings"][0].is_null());
    served.host("a").isolate_eth1()?;
    says(&standby, "holds the role").map(drop)
}

#[test]
fn a_new_mac_address_is_no_dead_network() -> Result<()> {
    let mut served = Served::on_second_network(smallest_lab("quorum"), "quorum", Family::V4)?;
    served.scene.cidr += "%lan";
    // Unlike a veth, it takes only the frames for its own MAC address.
    for host in ["a", "b"] {
        sh(
            served.host(host),
            "ip link add lan link eth1 up type macvlan; ip route add default via 192.0.2.254 dev lan onlink metric 9999",
        )?;
    }
    let [holder, _standby] = served.pair(&[])?;
    for number in 1..=2 {
        sh(
            served.host("a"),
            &format!("ip link set lan address 02:00:00:00:77:0{number}"),
        )?;
        served.takes_no_role("b", 3)?;
    }
    assert!(!holder.has_said("hand"));
    Ok(())
}

#[test]
fn a_member_on_a_lossy_link_gives_way_once_and_does_not_preempt() -> Result<()> {
    let served = Served::on_second_network(smallest_lab("quorum"), "quorum", Family::V4)?;
    let holder = served.member(
        "a",
        &["--priority", "200", "--preempt", "--preempt-delay", "0s"],
    )?;
    says(&holder, "holds the role")?;
    let standby = served.member("b", &[])?;
    sh(served.host("a"), "nft 'table netdev bad {
        chain in { type filter hook ingress device eth1 priority 0; numgen random mod 100 < 85 drop; }; }'")?;
    says(&standby, "holds the role")?;
    served.takes_no_role("a", 15)?;
    assert!(!standby.has_said("hand"));
    Ok(())
}
