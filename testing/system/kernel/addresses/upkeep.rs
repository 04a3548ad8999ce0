//! What a holder does for its addresses, and what it leaves behind.

use std::net::{IpAddr, UdpSocket};

use anyhow::Result;
use safetimer_lab::{Family, Lab, Node, SecondPort, Signal, now};

use super::scene::*;
use crate::harness::*;

fn source_for(node: &Node, destination: &str) -> Result<IpAddr> {
    let any = if destination.contains(':') {
        "[::]:0"
    } else {
        "0.0.0.0:0"
    };
    node.enter(|| {
        let socket = UdpSocket::bind(any)?;
        socket.connect((destination, DISCARD))?;
        Ok(socket.local_addr()?.ip())
    })
}

#[test]
fn several_addresses_are_announced_and_none_becomes_the_hosts_source() -> Result<()> {
    let scene = Scene::start(Family::V4, "")?;
    let a = scene.host("a");
    sh(
        a,
        "echo 0 > /proc/sys/net/ipv6/conf/eth0/disable_ipv6; ip address add 2001:db8::1/64 dev eth0 nodad",
    )?;
    let routes = sh(a, "ip route")?;
    let all = [
        "198.51.100.100/24",
        "198.51.100.130/25",
        "192.0.2.9/24",
        "2001:db8::100/64",
    ];
    let mut options = vec!["--role", "web", "--interface", "eth0"];
    options.extend(all.iter().flat_map(|cidr| ["--address", cidr]));
    let holder = scene.run("a", &options)?;
    says(&holder, "holds the role")?;
    for cidr in all {
        let address = cidr.split('/').next().unwrap().parse()?;
        a.enter(|| Ok(UdpSocket::bind((address, 0))?))?;
        scene.sends("a", Default::default(), |it| {
            it.advertised() == Some(address)
        })?;
    }
    for destination in [
        "198.51.100.101",
        "198.51.100.131",
        "192.0.2.10",
        "203.0.113.1",
    ] {
        assert_eq!(source_for(a, destination)?, a.address(), "to {destination}");
    }
    assert_eq!(source_for(a, "2001:db8::101")?.to_string(), "2001:db8::1");
    assert!(!sh(a, "ip route get 192.0.2.10")?.contains("via"));

    holder.signal(Signal::SIGTERM)?;
    exit_code(&holder)?;
    eventually("all is as it was", || {
        Ok(sh(a, "ip route")? == routes && !scene.is_configured("a")?)
    })
}

#[test]
fn an_address_outlasts_deletion_a_rename_and_a_new_mac_address() -> Result<()> {
    for family in FAMILIES {
        let lab = Lab::builder()
            .family(family)
            .second_port(SecondPort::OwnSubnet);
        let mut scene = Scene::start_on(lab, "sent", "")?;
        let (address, prefix) = match family {
            Family::V4 => ("192.0.2.100", 24),
            Family::V6 => ("2001:db8:2::100", 64),
        };
        (scene.address, scene.cidr) = (address.parse()?, format!("{address}/{prefix}"));
        let (a, watch, _holder) = (scene.host("a"), scene.watch("b")?, scene.hold("a")?);
        sh(
            a,
            &format!(
                "ip link set eth1 name lan; ip address delete {} dev lan",
                scene.cidr
            ),
        )?;
        eventually("the address is back", || scene.is_configured("a"))?;
        let since = now();
        sh(a, "ip link set lan address 02:00:00:00:77:77")?;
        scene.sends("a", since, |it| {
            it.advertised() == Some(scene.address) && it.bytes[10..12] == [0x77; 2]
        })?;
        watch.assert_never_dead("a");
    }
    Ok(())
}

#[test]
fn a_clean_stop_leaves_the_address_free_for_other_uses() -> Result<()> {
    for (stop_agent, without) in [(false, OLD_KERNEL), (true, "")] {
        let scene = Scene::start(Family::V4, without)?;
        let (a, holder) = (scene.host("a"), scene.hold("a")?);
        let stopped = if stop_agent { &scene.agent } else { &holder };
        stopped.signal(Signal::SIGTERM)?;
        exit_code(stopped)?;
        assert!(!scene.is_configured("a")?);
        let _proxy = scene.proxy("a")?;
        sh(a, &scene.add_by_hand("eth0"))?;
        scene.speaks("a", now())?;
        let gone = || Ok(sh(a, "tc filter show dev eth0 egress")?.is_empty());
        eventually("the gate is gone", gone)?;
        assert!(!scene.run_dir("a").join("fence").exists());
    }
    Ok(())
}

#[test]
fn a_proxy_stays_muted_between_a_killed_run_and_the_next() -> Result<()> {
    let scene = Scene::start(Family::V6, "")?;
    // With a non-local bind, IPv6 sends from an address that the host does not have.
    let _proxy = scene.proxy("a")?;
    scene.speaks("a", now())?;
    scene.hold("a")?.kill()?;
    eventually("the address is removed", || Ok(!scene.is_configured("a")?))?;
    scene.beats("a", 1)?;
    assert!(scene.stays_silent("a")?);
    scene.agent.signal(Signal::SIGTERM)?;
    says(&scene.agent, "stopped")?;
    assert!(scene.stays_silent("a")?);
    Ok(())
}

#[test]
fn an_agent_whose_port_has_changed_still_finds_its_gate() -> Result<()> {
    let scene = Scene::start(Family::V4, "")?;
    halt(&scene.agent, &scene.hold("a")?, true)?;
    scene.edit_config("a", &PORT.to_string(), "7469")?;
    scene.start_agent("a")?;
    assert!(!scene.is_configured("a")?);
    Ok(())
}

#[test]
fn an_address_with_no_command_follows_its_check() -> Result<()> {
    let scene = Scene::start(Family::V6, "")?;
    let start = |host| {
        let sick = scene.host(host).dir().join("sick");
        let check = format!("test ! -e {}", sick.display());
        let run = scene.spawn(host, &["run", "--address", &scene.cidr, "--check", &check])?;
        anyhow::Ok((run, scene.proxy(host)?, sick))
    };
    let (_holder, _proxy, sick) = start("a")?;
    scene.announces("a", now())?;
    let standby = start("b")?;
    says(&standby.0, "standing by")?;
    assert!(scene.stays_silent("b")?);
    std::fs::write(sick, "")?;
    let moved = scene.announces("b", now())?.time;
    scene.speaks("b", moved)?;
    scene.proxy_tries("a")?;
    assert!(scene.spoken_since("a", moved)?.is_empty());
    Ok(())
}

#[test]
fn a_socket_that_outlives_run_cannot_send_from_an_ipv6_address() -> Result<()> {
    let scene = Scene::start(Family::V6, "")?;
    let (a, client) = (scene.host("a"), scene.lab.switch().address());
    let holder = scene.hold("a")?;
    let socket = a.enter(|| Ok(UdpSocket::bind((scene.address, 0))?))?;
    let control = a.enter(|| Ok(UdpSocket::bind((a.address(), 0))?))?;
    let passes = |text: &[u8]| {
        let _muted = socket.send_to(text, (client, DISCARD));
        // One from the host's own address takes the same way, behind it.
        let sent = now();
        control.send_to(b"control", (client, DISCARD))?;
        scene.sends("a", sent, |it| it.bytes.ends_with(b"control"))?;
        carried(&scene, text)
    };
    assert!(passes(b"while it holds")?);
    holder.signal(Signal::SIGTERM)?;
    says(&scene.agent, "stays muted here")?;
    assert!(!scene.is_configured("a")? && !passes(b"after its tenure")?);

    sh(a, &scene.add_by_hand("eth0"))?;
    eventually("the operator has it back", || passes(b"by hand"))
}
