use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use safetimer_lab::checker::History;
use safetimer_lab::witness::{Sink, serve};
use safetimer_lab::{Family, Host, Interface, Lab, Mac, SecondPort, now, udp_frame};

use crate::*;

const FAMILIES: [Family; 2] = [Family::V4, Family::V6];

/// Sends barriers out of `via` to the host's own address, and expects them in every ring.
fn echo(host: &Host, via: Interface, next_hop: Mac) -> Result<()> {
    // IPv4 sockets are otherwise not given packets from their own address.
    run(host, "echo 1 > /proc/sys/net/ipv4/conf/all/accept_local")?;
    let (raw, receiver) = (Raw::open(host, via.name)?, udp(host)?);
    let before = host.ring_packets()?;
    for port in 2000..2128 {
        let from = (via.mac, (host.address(), port).into());
        raw.send(&udp_frame(
            from,
            (next_hop, receiver.local_addr()?),
            b"barrier",
        )?)?;
        assert_eq!(receive(&receiver, LONG).unwrap(), b"barrier");
    }
    let after = host.ring_packets()?;
    assert_eq!(after.len(), 4);
    assert!(
        before.iter().zip(&after).all(|(b, a)| a - b >= 8),
        "{before:?} {after:?}"
    );
    Ok(())
}

#[test]
fn the_gateway_echoes_into_every_ring_and_sends_no_redirect() -> Result<()> {
    for family in FAMILIES {
        let lab = Lab::builder().family(family).build()?;
        let a = lab.host("a");
        echo(a, a.eth0(), a.eth0().gateway.unwrap().1)?;
        let counters = run(
            lab.switch(),
            "nstat -asz IcmpOutRedirects Icmp6OutRedirects",
        )?;
        let counts = counters
            .lines()
            .filter_map(|line| line.split_whitespace().nth(1));
        assert_eq!(Vec::from_iter(counts), ["0", "0"]);
    }
    Ok(())
}

#[test]
fn second_ports_lead_back_to_eth0_without_a_default_gateway() -> Result<()> {
    for family in FAMILIES {
        for kind in [SecondPort::SameBridge, SecondPort::OwnSubnet] {
            let lab = Lab::builder()
                .family(family)
                .gateway(false)
                .second_port(kind)
                .build()?;
            let a = lab.host("a");
            let eth1 = a.eth1().unwrap();
            assert!(
                !run(a, "ip -4 route show dev eth0; ip -6 route show dev eth0")?.contains("via")
            );
            assert!(reaches(a, lab.host("b"), LONG)?);
            echo(a, eth1, eth1.gateway.map_or(a.mac(), |(_, mac)| mac))?;
        }
    }
    Ok(())
}

#[test]
fn a_routed_host_is_reached_through_the_gateway() -> Result<()> {
    for family in FAMILIES {
        let lab = Lab::builder().family(family).routed("b").build()?;
        let (a, b, wire) = (lab.host("a"), lab.host("b"), lab.wire()?);
        assert!(reaches(a, b, LONG)? && reaches(b, a, LONG)?);
        let frame = wire.wait_for(|frame| frame.bytes.ends_with(b"hello"), LONG)?;
        assert_eq!(frame.bytes[..6], lab.switch().mac().0);
    }
    Ok(())
}

#[test]
fn an_idle_lab_is_silent() -> Result<()> {
    let labs = FAMILIES.map(|family| Lab::builder().family(family).build().unwrap());
    sleep(3 * QUIET);
    let wires = [labs[0].wire()?, labs[1].wire()?];
    sleep(Duration::from_millis(1200));
    for wire in wires {
        assert_eq!(wire.frames()?.len(), 0);
    }
    Ok(())
}

#[test]
fn frames_are_captured_once_and_can_be_replayed_or_forged() -> Result<()> {
    for family in FAMILIES {
        let lab = Lab::builder()
            .family(family)
            .second_port(SecondPort::SameBridge)
            .build()?;
        let (a, b, wire) = (lab.host("a"), lab.host("b"), lab.wire()?);
        let (sender, receiver) = (udp(a)?, udp(b)?);
        let (from, to) = (sender.local_addr()?, receiver.local_addr()?);

        let start = now();
        sender.send_to(b"plain", to)?;
        assert_eq!(receive(&receiver, LONG).unwrap(), b"plain");
        Raw::open(a, "eth0")?.send(&udp_frame((b.mac(), from), (Mac::BROADCAST, to), b"flood")?)?;
        assert_eq!(receive(&receiver, LONG).unwrap(), b"flood");
        b.inject_udp(from, to.port(), b"forged")?;
        assert_eq!(receive(&receiver, LONG).unwrap(), b"forged");

        let mut frames = wire.frames()?;
        frames.retain(|frame| {
            frame
                .packet()
                .is_some_and(|p| (p.source, p.destination) == (from, to))
        });
        assert_eq!(frames.len(), 2);
        assert!(
            frames
                .iter()
                .all(|f| f.host == "a" && (start..now()).contains(&f.time))
        );

        b.inject(&frames[0].bytes)?;
        assert_eq!(receive(&receiver, LONG).unwrap(), b"plain");
        assert_eq!(receive(&receiver, QUIET), None);
    }
    Ok(())
}

#[test]
fn the_checker_sees_a_switchover_and_a_split_brain() -> Result<()> {
    let lab = Lab::builder().rings(false).build()?;
    let (sink, wire) = (Sink::open(lab.switch())?, lab.wire()?);
    let witness = |name, time| lab.host(name).enter(|| Ok(serve(sink.address(), time)?));

    let tenures = [(witness("a", QUIET)?, "a"), (witness("b", QUIET)?, "b")];
    let history = History::from_frames(&wire.frames()?);
    assert_eq!(
        Vec::from_iter(history.tenures().iter().map(|t| (t.id, &*t.host))),
        tenures
    );
    assert_eq!(history.overlaps(), []);

    std::thread::scope(|scope| {
        scope.spawn(|| witness("a", 10 * QUIET).unwrap());
        witness("b", 10 * QUIET).unwrap();
    });
    let history = History::from_frames(&wire.frames()?);
    assert_eq!(history.overlaps().len(), 1);
    assert!(history.split_brain_writes() > 0);
    Ok(())
}

#[test]
fn bad_plans_are_refused() {
    let plan = Lab::builder;
    for (plan, complaint) in [
        (plan().hosts(["a", "a"]), "taken"),
        (plan().hosts(["../a"]), "directory"),
        (plan().routed("z"), "not a host"),
        (plan().routed("a").gateway(false), "needs a gateway"),
        (plan().queues(0), "queues"),
    ] {
        assert!(plan.build().unwrap_err().to_string().contains(complaint));
    }
}
