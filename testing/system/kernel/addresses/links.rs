//! Interfaces come, go and change, and the address is never ungated.

use anyhow::Result;
use safetimer_lab::{Family, Lab, SecondPort, now};

use super::scene::*;
use crate::harness::*;

/// Gives `a` a new port on the switch, `new0`, and makes it the way to the client.
fn add_port(scene: &Scene) -> Result<()> {
    let (switch, host) = (scene.lab.switch(), scene.shell("a", "exec sleep 60")?);
    sh(
        switch,
        &format!(
            "ip link add newp master br0 up type veth peer name new0 netns {}",
            host.pid()
        ),
    )?;
    let (client, mac) = (switch.address(), switch.mac());
    sh(scene.host("a"), &format!(
        "ip link set new0 up; ip neighbour add {client} lladdr {mac} dev new0; ip route add {client} dev new0"
    )).map(drop)
}

/// Whether the client hears from the address within a timeout. Captures miss a new port.
fn client_hears(scene: &Scene) -> Result<bool> {
    let switch = scene.lab.switch();
    let client = switch.enter(|| Ok(std::net::UdpSocket::bind((switch.address(), 0))?))?;
    let _proxy = Talker::start(
        scene.host("a"),
        (scene.address, 0).into(),
        client.local_addr()?,
    )?;
    client.set_read_timeout(Some(TIMEOUT))?;
    Ok(client.recv(&mut [0; 8]).is_ok())
}

#[test]
fn a_new_or_recreated_interface_is_gated_at_once() -> Result<()> {
    for without in ["netfilter", OLD_KERNEL] {
        let scene = Scene::start(Family::V4, without)?;
        let (holder, watch) = (scene.hold("a")?, scene.watch("b")?);
        add_port(&scene)?;
        sh(scene.host("a"), "ip link delete new0")?;
        add_port(&scene)?;
        eventually("the new port carries the address", || client_hears(&scene))?;
        scene.beats("a", 1)?;
        halt(&scene.agent, &holder, true)?;
        watch.wait("dead", "a")?;
        assert!(!client_hears(&scene)?);
    }
    Ok(())
}

#[test]
fn only_the_backstop_covers_an_interface_that_appears_after_the_agents_death() -> Result<()> {
    for (family, without) in [
        (Family::V4, ""),
        (Family::V6, ""),
        (Family::V4, "netfilter"),
    ] {
        let scene = Scene::start(family, without)?;
        let (holder, watch) = (scene.hold("a")?, scene.watch("b")?);
        halt(&scene.agent, &holder, true)?;
        watch.wait("dead", "a")?;
        add_port(&scene)?;
        if without.is_empty() {
            assert!(!client_hears(&scene)?);
        } else {
            eventually("the address speaks", || client_hears(&scene))?;
        }
    }
    Ok(())
}

#[test]
fn a_gate_that_is_removed_or_preceded_is_put_back() -> Result<()> {
    let scene = Scene::start(Family::V4, OLD_KERNEL)?;
    let (a, watch) = (scene.host("a"), scene.watch("b")?);
    let (holder, _proxy) = (scene.hold("a")?, scene.proxy("a")?);
    let is_first = || {
        let filters = sh(a, "tc filter show dev eth0 egress")?;
        let first = filters.lines().find(|it| it.contains("handle"));
        Ok(first.is_some_and(|it| it.contains("safetimer"))
            && filters.matches("handle").count() <= 2)
    };
    sh(a, "tc qdisc delete dev eth0 clsact")?;
    eventually("the gate is back", is_first)?;
    sh(
        a,
        "tc filter add dev eth0 egress prio 1 bpf da bytecode '1,6 0 0 0'",
    )?;
    eventually("the gate is ahead of a filter that passes all", is_first)?;
    halt(&scene.agent, &holder, true)?;
    watch.wait("dead", "a")?;
    assert!(scene.stays_silent("a")?);

    sh(a, "tc qdisc delete dev eth0 clsact")?;
    scene.speaks("a", now()).map(drop)
}

#[test]
fn an_interface_that_cannot_be_gated_costs_the_address() -> Result<()> {
    let scene = Scene::start(Family::V4, OLD_KERNEL)?;
    let (a, watch) = (scene.host("a"), scene.watch("b")?);
    let holder = scene.hold("a")?;
    scene.agent.freeze()?;
    sh(
        a,
        "ip link add odd type bridge; tc qdisc add dev odd ingress",
    )?;
    scene.agent.thaw()?;
    watch.wait("dead", "a")?;
    says(&holder, "cannot gate the interface odd")?;
    assert!(!scene.is_configured("a")?);
    let mended = now();
    sh(a, "ip link delete odd")?;
    scene.announces("a", mended).map(drop)
}

#[test]
fn an_address_on_a_bridge_or_a_macvlan_is_gated() -> Result<()> {
    for setup in [
        "ip link add up0 up type bridge; ip link set eth1 master up0",
        "ip link add up0 link eth1 up type macvlan mode bridge",
    ] {
        let lab = Lab::builder().second_port(SecondPort::SameBridge);
        let scene = Scene::start_on(lab, "sent", "netfilter")?;
        let (a, watch) = (scene.host("a"), scene.watch("b")?);
        sh(a, setup)?;
        let holder = scene.run(
            "a",
            &[
                "--role",
                "web",
                "--address",
                &scene.cidr,
                "--interface",
                "up0",
            ],
        )?;
        assert_eq!(scene.announces("a", Default::default())?.interface, "eth1");
        let _proxy = scene.proxy("a")?;
        scene.speaks("a", now())?;
        halt(&scene.agent, &holder, true)?;
        let dead = time_of(&watch.wait("dead", "a")?);
        scene.solicit()?;
        scene.proxy_tries("a")?;
        assert!(scene.spoken_since("a", dead)?.is_empty());
    }
    Ok(())
}

#[test]
fn a_standby_mutes_its_own_packets_but_bridges_the_holders() -> Result<()> {
    let lab = Lab::builder().second_port(SecondPort::SameBridge);
    let scene = Scene::start_on(lab, "sent", "")?;
    let (b, _both) = (scene.host("b"), (scene.hold("a")?, scene.stand("b")?));
    let _proxy = scene.proxy("b")?;
    sh(b, &scene.add_by_hand("eth0"))?;
    assert!(scene.stays_silent("b")?);
    sh(b, &format!("ip address delete {} dev eth0", scene.cidr))?;

    // The holder's announcements cross a bridge on `b`, to reach a guest behind it.
    sh(
        b,
        "ip link add sw up type bridge; ip link set eth1 master sw
           ip link add tap master sw up type veth peer name guest; ip link set guest up",
    )?;
    sh(
        b,
        &format!(
            "ip neighbour add {} lladdr 02:00:00:00:99:99 dev guest nud stale",
            scene.address
        ),
    )?;
    let mac = scene.host("a").mac().to_string();
    eventually("the guest hears the holder", || {
        Ok(sh(b, "ip neighbour show dev guest")?.contains(&mac))
    })
}

#[test]
fn a_link_that_goes_down_or_away_costs_the_role_until_it_is_back() -> Result<()> {
    let lab = Lab::builder().second_port(SecondPort::SameBridge);
    let scene = Scene::start_on(lab, "sent", "")?;
    let (a, watch) = (scene.host("a"), scene.watch("b")?);
    let create = "ip link add up0 link eth1 up type macvlan";
    sh(a, create)?;
    let options = [
        "--role",
        "web",
        "--address",
        &scene.cidr,
        "--interface",
        "up0",
    ];
    let holder = scene.run("a", &options)?;
    says(&holder, "holds the role")?;
    for (fault, refusal, repair) in [
        ("ip link set eth1 down", "is down", "ip link set eth1 up"),
        ("ip link delete up0", "no interface named", create),
    ] {
        let since = now();
        sh(a, fault)?;
        watch.wait_for(|it| it["cause"] == "address-lost" && time_of(it) > since)?;
        holder.wait_for_line(|it| it.time > since && it.text.contains(refusal), PATIENCE)?;
        assert!(!scene.is_configured("a")?);
        let since = now();
        sh(a, repair)?;
        scene.announces("a", since)?;
    }
    Ok(())
}
