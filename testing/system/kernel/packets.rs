//! Packets that are wrong get a clear message, and make no verdict worse.

use std::fs;
use std::net::SocketAddr;

use anyhow::Result;
use safetimer_lab::{Lab, now};
use safetimer_protocol::Key;
use safetimer_protocol::wire::{Builder, Kind, Packet, Record};

use crate::harness::*;

fn key(cluster: &Cluster) -> Result<Key> {
    safetimer_agent::config::Config::load(&cluster.host("a").config_path())?.read_key()
}

/// What `from` has sent to its peer's agent so far.
pub fn recorded(cluster: &Cluster, from: &str) -> Result<Vec<Vec<u8>>> {
    let frames = cluster.wire.frames()?;
    let own = cluster.host(from).address();
    let packets = frames.iter().filter_map(|frame| frame.packet());
    let to_peer = packets.filter(|it| {
        it.source.ip() == own && it.destination.ip() != own && it.destination.port() == PORT
    });
    Ok(to_peer.map(|packet| packet.payload.to_vec()).collect())
}

pub fn inject(cluster: &Cluster, from: &str, to: &str, payload: &[u8]) -> Result<()> {
    let source = SocketAddr::new(cluster.host(from).address(), PORT);
    cluster.host(to).inject_udp(source, PORT, payload)
}

/// `a` holds the role, then `b` starts with something wrong.
fn is_never_counted(spoil: impl Fn(&Cluster) -> Result<()>, message: &str) -> Result<()> {
    let cluster = Cluster::configure(Lab::builder())?;
    cluster.start_agent("a")?;
    let _holder = cluster.witness("a", &["--role", "db"])?;
    cluster.serves("a", now())?;
    spoil(&cluster)?;
    cluster.start_agent("b")?;
    let _standby = cluster.witness("b", &["--role", "db"])?;
    says(&cluster.agent("b"), message)?;
    says(&cluster.agent("a"), "rejected a packet")?;
    cluster.takes_no_role("b", 5)?;
    assert_eq!(cluster.holders()?, ["a"]);
    assert_eq!(cluster.is_dead("b", "a")?, 3);
    assert!(cluster.output("b", &["status"])?.1.contains(message));
    Ok(())
}

#[test]
fn a_wrong_key() -> Result<()> {
    let rekey = |cluster: &Cluster| {
        Ok(fs::write(
            cluster.host("b").dir().join("key"),
            "7".repeat(32),
        )?)
    };
    is_never_counted(rekey, "the wrong key")
}

#[test]
fn a_differing_configuration() -> Result<()> {
    for (from, to) in [
        ("generation = 1", "generation = 2"),
        ("port = 7468", "port = 7469"),
        (r#"["a", "b"]"#, r#"["b", "a"]"#),
        (r#"timeout = "400ms""#, r#"timeout = "800ms""#),
    ] {
        is_never_counted(
            |cluster| cluster.edit_config("b", from, to),
            "configuration differs",
        )?;
    }
    Ok(())
}

/// The gaps between this holder's heartbeats are longer than the standby's whole timeout.
#[test]
fn a_holder_with_a_much_longer_timeout() -> Result<()> {
    let cluster = Cluster::configure(Lab::builder())?;
    cluster.edit_config("a", r#"timeout = "400ms""#, r#"timeout = "4s""#)?;
    cluster.start_agent("a")?;
    let _holder = cluster.witness("a", &["--role", "db"])?;
    cluster.serves("a", now())?;
    cluster.start_agent("b")?;
    let _standby = cluster.witness("b", &["--role", "db"])?;
    says(&cluster.agent("b"), "configuration differs")?;
    cluster.agent("a").freeze()?;
    cluster.takes_no_role("b", 4)?;
    assert_eq!(cluster.holders()?, ["a"]);
    Ok(())
}

#[test]
fn forged_and_truncated_packets_kill_nobody() -> Result<()> {
    let cluster = Cluster::start()?;
    let watch = cluster.watch("b")?;
    let _both = cluster.primary_and_standby()?;
    cluster.beats("a", 1)?;
    let key = key(&cluster)?;
    let real = recorded(&cluster, "a")?.pop().unwrap();
    let (packet, name) = (Packet::decode(&real, &key)?, "a".parse()?);
    let (id, cause) = (
        packet.ids().next().unwrap(),
        safetimer_protocol::Cause::Exited,
    );
    let goodbye = |key: &Key| {
        let (mut builder, mut header) = (Builder::default(), packet.header);
        header.kind = Kind::Notice;
        assert!(builder.push(None, &[Record::Goodbye { id, cause, name }]));
        builder.finish(&header, key).to_vec()
    };
    let mut newer = goodbye(&key);
    newer[4] += 1;

    for (bad, message) in [
        (goodbye(&Key([0; 16])), "the packet is forged"),
        (goodbye(&key)[..70].to_vec(), "truncated"),
        (newer, "another version of the packets"),
    ] {
        inject(&cluster, "a", "b", &bad)?;
        says(&cluster.agent("b"), message)?;
    }
    // Sent back to its sender, or on from another address, even a real one is refused.
    inject(&cluster, "b", "a", &goodbye(&key))?;
    says(&cluster.agent("a"), "source address")?;
    let stranger = SocketAddr::new(cluster.lab.switch().address(), PORT);
    cluster
        .host("b")
        .inject_udp(stranger, PORT, &goodbye(&key))?;
    says(&cluster.agent("b"), "not in [hosts]")?;
    cluster.beats("a", 2)?;
    cluster.catches_up(&watch, "a")?;
    assert_eq!(watch.verdicts("a"), ["alive"]);
    assert_eq!(cluster.holders()?, ["a"]);

    // With the right key it does work, so only the tag stood in the way.
    inject(&cluster, "a", "b", &goodbye(&key))?;
    watch.wait("dead", "a").map(drop)
}

#[test]
fn rejected_packets_from_the_peer_hold_a_verdict_back() -> Result<()> {
    let cluster = Cluster::start()?;
    let watch = cluster.watch("b")?;
    let _run = cluster.witness("a", &[])?;
    watch.wait("alive", "a")?;
    inject(&cluster, "a", "b", b"damaged")?;
    cluster.host("a").unplug()?;
    for _ in 0..40 {
        inject(&cluster, "a", "b", b"damaged")?;
        std::thread::sleep(TIMEOUT / 10);
    }
    watch.suspects("a", "a packet was rejected")?;
    watch.assert_never_dead("a");
    watch.wait("dead", "a").map(drop)
}

#[test]
fn replays_keep_nobody_alive_and_bring_nobody_back() -> Result<()> {
    let cluster = Cluster::start()?;
    let watch = cluster.watch("b")?;
    let _both = cluster.primary_and_standby()?;
    cluster.beats("a", 1)?;
    let recording = recorded(&cluster, "a")?;
    let replay = || {
        let mut latest = recording.iter().rev().take(8);
        latest.try_for_each(|packet| inject(&cluster, "a", "b", packet))
    };
    cluster.host("a").crash()?;
    eventually("a is dead, in spite of the replays", || {
        replay()?;
        Ok(watch.verdicts("a").contains(&"dead".into()))
    })?;
    says(&cluster.agent("b"), "replayed")?;
    cluster.serves("b", now())?;
    replay()?;
    cluster.beats("b", 2)?;
    cluster.catches_up(&watch, "b")?;
    assert_eq!(watch.verdicts("a").last().unwrap(), "dead");
    assert_eq!(cluster.holders()?, ["a", "b"]);
    Ok(())
}

#[test]
fn a_replayed_yield_and_goodbye_take_no_role() -> Result<()> {
    let cluster = Cluster::start()?;
    cluster.all_beat(2)?;
    // `a` yields to a first claim of `b`, and says goodbye for a first life of its own.
    let first = cluster.witness("b", &["--role", "db"])?;
    cluster.serves("b", now())?;
    assert_eq!(cluster.output("a", &["run", "--", "true"])?.0, 0);
    drop(first);
    let recording = recorded(&cluster, "a")?;
    let key = key(&cluster)?;
    let mut records = recording
        .iter()
        .flat_map(|it| Packet::decode(it, &key).unwrap().records());
    assert!(records.any(|record| matches!(record, Record::Yield { .. })));

    let _both = cluster.primary_and_standby()?;
    for packet in &recording {
        inject(&cluster, "a", "b", packet)?;
    }
    cluster.takes_no_role("b", 3)?;
    assert_eq!(cluster.holders()?, ["b", "a"]);
    assert_eq!(cluster.is_dead("b", "a")?, 1);
    Ok(())
}
