//! The old holder is silent, and the client follows the new one.

use std::io::{Read, Write};
use std::net::{Ipv6Addr, TcpListener};

use anyhow::Result;
use safetimer_lab::{Family, Process, now};

use super::scene::*;
use crate::harness::*;

/// Halts `a` with the address configured, and returns its `run` and the standby's.
fn fail_over(scene: &Scene, kill: bool) -> Result<(Process, Process)> {
    let watch = scene.watch("b")?;
    let (holder, standby) = (scene.hold("a")?, scene.stand("b")?);
    let _proxies = (scene.proxy("a")?, scene.proxy("b")?);
    scene.speaks("a", now())?;
    scene.solicit()?;
    eventually("the client finds a", || {
        scene.client_points_at(scene.host("a").mac())
    })?;

    halt(&scene.agent, &holder, kill)?;
    let dead = time_of(&watch.wait("dead", "a")?);
    says(&standby, "holds the role")?;
    scene.speaks("b", dead)?;
    assert!(scene.client_points_at(scene.host("b").mac())?);
    scene.solicit()?;
    scene.proxy_tries("a")?;
    assert!(scene.is_configured("a")? && scene.spoken_since("a", dead)?.is_empty());
    assert_eq!(scene.speakers()?, ["a", "b"]);
    Ok((holder, standby))
}

#[test]
fn a_frozen_agents_address_is_silent_also_when_it_wakes() -> Result<()> {
    for (family, without) in [(Family::V4, ""), (Family::V6, "netfilter")] {
        let scene = Scene::start(family, without)?;
        let (holder, _standby) = fail_over(&scene, false)?;
        let _proxy = scene.proxy("a")?;
        scene.agent.thaw()?;
        holder.thaw()?;
        eventually("a removes the address", || Ok(!scene.is_configured("a")?))?;
        scene.proxy_tries("a")?;
        assert!(scene.client_points_at(scene.host("b").mac())?);
        assert_eq!(scene.speakers()?, ["a", "b"]);
        assert_eq!(scene.status("b")?["fences"]["addresses"][0], scene.cidr);
        assert!(scene.status("a")?["fences"]["addresses"][0].is_null());
    }
    Ok(())
}

#[test]
fn a_killed_agents_address_is_silent_until_the_next_agent_removes_it() -> Result<()> {
    for (family, without) in [(Family::V4, OLD_KERNEL), (Family::V6, "")] {
        let scene = Scene::start(family, without)?;
        let (_, standby) = fail_over(&scene, true)?;
        let _proxy = scene.proxy("a")?;
        // Nothing that the gate needs is in there.
        sh(
            scene.host("a"),
            &format!(
                "cd {}; umount fence || true; rm -r ./*",
                scene.run_dir("a").display()
            ),
        )?;
        assert!(scene.stays_silent("a")?);

        let _agent = start_agent_without(&scene, "a", without)?;
        assert!(!scene.is_configured("a")?);
        let _again = scene.stand("a")?;
        standby.kill()?;
        scene.speaks("a", now())?;
        assert_eq!(scene.speakers()?, ["a", "b", "a"]);
    }
    Ok(())
}

#[test]
fn without_the_gate_both_hosts_send_and_answer_for_the_address() -> Result<()> {
    for family in FAMILIES {
        let scene = Scene::start(family, "")?;
        let holder = scene.stand_unprotected("a")?;
        says(&holder, "added")?;
        let standby = scene.stand_unprotected("b")?;
        let _proxies = (scene.proxy("a")?, scene.proxy("b")?);
        halt(&scene.agent, &holder, true)?;
        let taken = says(&standby, "added")?.time;
        scene.solicit()?;
        scene.announces("a", taken)?;
        scene.speaks("a", scene.speaks("b", taken)?.time)?;
        assert!(scene.speakers()?.len() > 2);
    }
    Ok(())
}

/// A proxy writes while `a` is out of the role, which then comes back to it.
fn stale_bytes_leave(family: Family, protected: bool) -> Result<bool> {
    let scene = Scene::start(family, "")?;
    let (a, watch) = (scene.host("a"), scene.watch("b")?);
    let holder = if protected {
        scene.stand("a")
    } else {
        scene.stand_unprotected("a")
    }?;
    says(&holder, if protected { "holds the role" } else { "added" })?;
    // In IPv4 too, it is a socket of the other family.
    let listener = a.enter(|| Ok(TcpListener::bind((Ipv6Addr::UNSPECIFIED, 0))?))?;
    let (mut server, _client) = connect(&scene, &listener, scene.address)?;

    halt(&scene.agent, &holder, false)?;
    watch.wait("dead", "a")?;
    server.write_all(b"stale bytes")?;
    drop(server);
    let woken = now();
    scene.agent.thaw()?;
    holder.thaw()?;
    holder.wait_for_line(
        |it| it.time > woken && it.text.contains("holds the role"),
        PATIENCE,
    )?;

    let (mut server, mut client) = connect(&scene, &listener, scene.address)?;
    server.write_all(b"fresh")?;
    client.read_exact(&mut [0; 5])?;
    eventually("nothing is left to send", || {
        Ok(tcp_sockets(a)?.iter().all(|it| it.undelivered == 0))
    })?;
    carried(&scene, b"stale bytes")
}

#[test]
fn bytes_queued_in_one_tenure_do_not_leave_in_the_next_but_the_listener_lives() -> Result<()> {
    for family in FAMILIES {
        assert!(!stale_bytes_leave(family, true)?);
    }
    assert!(stale_bytes_leave(Family::V4, false)?);
    Ok(())
}

#[test]
fn a_datagram_that_waits_for_arp_does_not_leave_in_the_next_tenure() -> Result<()> {
    const LATECOMER: &str = "198.51.100.77";
    // Within one tenure it does leave, which shows that it waits for long enough.
    for tenure_ends in [true, false] {
        let scene = Scene::start(Family::V4, OLD_KERNEL)?;
        let (a, watch) = (scene.host("a"), scene.watch("b")?);
        let holder = scene.hold("a")?;
        sh(
            a,
            "cd /proc/sys/net/ipv4/neigh/eth0; echo 1000 > mcast_solicit; echo 50 > retrans_time_ms",
        )?;
        let socket = a.enter(|| Ok(std::net::UdpSocket::bind((scene.address, 0))?))?;
        if tenure_ends {
            halt(&scene.agent, &holder, false)?;
            watch.wait("dead", "a")?;
        }
        socket.send_to(b"stale bytes", (LATECOMER, DISCARD))?;

        let woken = now();
        if tenure_ends {
            scene.agent.thaw()?;
            holder.thaw()?;
            holder.wait_for_line(
                |it| it.time > woken && it.text.contains("holds the role"),
                PATIENCE,
            )?;
        }
        sh(
            scene.lab.switch(),
            &format!("ip address add {LATECOMER}/24 dev br0"),
        )?;
        socket.send_to(b"fresh", (LATECOMER, DISCARD))?;
        scene.sends("a", woken, |it| it.bytes.ends_with(b"fresh"))?;
        assert_eq!(carried(&scene, b"stale bytes")?, !tenure_ends);
    }
    Ok(())
}
