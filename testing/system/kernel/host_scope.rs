//! Host scope: once the member has ended, its host sends only what is exempt, until `unfence`.

use std::io::{Read, Write};
use std::net::{IpAddr, TcpListener};
use std::time::Duration;

use anyhow::Result;
use safetimer_lab::{Family, Frame, Process, Protocol, Signal, now};

use crate::addresses::scene::*;
use crate::harness::*;

const HOST: [&str; 2] = ["--scope", "host"];

fn start(scene: &Scene, host: &str, options: &[&str]) -> Result<Process> {
    let command = ["--", "sh", "-c", "echo started; exec sleep 120"];
    let run = scene.spawn(host, &[&["run"], options, &command].concat())?;
    says(&run, "started")?;
    Ok(run)
}

/// Something else on the host, which knows nothing of SafeTimer.
fn bystander(scene: &Scene, host: &str, port: u16) -> Result<Talker> {
    let (host, client) = (scene.host(host), scene.lab.switch().address());
    Talker::start(
        host,
        (host.address(), port).into(),
        (client, DISCARD).into(),
    )
}

fn is_talk(frame: &Frame) -> bool {
    frame.bytes.ends_with(b"talk")
}

/// What the host has sent, other than the agent's packets and what keeps those flowing.
fn leaks(scene: &Scene, host: &str, since: Duration) -> Result<Vec<Frame>> {
    let own = scene.host(host).address();
    let is_upkeep = |frame: &Frame| match frame.packet() {
        None => frame.advertised() == Some(own),
        Some(it) if it.protocol == Protocol::Other(58) => {
            frame.bytes[54] >= 130 || frame.bytes[20] == 0
        }
        Some(it) => [it.source, it.destination].contains(&(own, PORT).into()),
    };
    let mut frames = scene.wire.frames()?;
    frames.retain(|it| it.host == host && it.time > since && !is_upkeep(it));
    Ok(frames)
}

fn is_fenced(scene: &Scene) -> Result<bool> {
    Ok(scene.status("a")?["fences"]["host_fenced"] == true)
}

fn unfence(scene: &Scene) -> Result<String> {
    let (code, text) = scene.output("a", &["unfence"])?;
    assert_eq!(code, 0, "{text}");
    Ok(text)
}

#[test]
fn a_dead_agents_host_is_muted_across_a_restart_until_unfence() -> Result<()> {
    for (family, without) in [(Family::V4, OLD_KERNEL), (Family::V6, "")] {
        let scene = Scene::start(family, without)?;
        let (a, watch) = (scene.host("a"), scene.watch("b")?);
        let (run, _bystander) = (start(&scene, "a", &HOST)?, bystander(&scene, "a", 0)?);
        sh(a, &scene.add_by_hand("eth0"))?;
        let listener = a.enter(|| Ok(TcpListener::bind((a.address(), 0))?))?;
        let (mut server, _client) = connect(&scene, &listener, a.address())?;
        scene.sends("a", now(), is_talk)?;
        assert_eq!(scene.status("a")?["fences"]["host_scope"], "a");

        halt(&scene.agent, &run, true)?;
        let dead = time_of(&watch.wait("dead", "a")?);
        server.write_all(b"stale bytes")?;
        scene.solicit()?;
        let _agent = start_agent_without(&scene, "a", without)?;
        assert!(is_fenced(&scene)?);
        says(&scene.run("a", &[])?, "safetimer unfence")?;

        // The agent still does a watcher's work, even once its neighbours have been forgotten.
        sh(a, "ip neighbour flush all")?;
        let (seen_from_a, other) = (scene.watch("a")?, start(&scene, "b", &[])?);
        seen_from_a.wait("alive", "b")?;
        halt(&scene.cluster.agent("b"), &other, false)?;
        seen_from_a.wait("dead", "b")?;
        assert!(leaks(&scene, "a", dead)?.is_empty());
        assert!(scene.spoken_since("a", dead)?.is_empty());

        assert!(unfence(&scene)?.contains("destroyed 1 stale connection;"));
        scene.sends("a", now(), is_talk)?;
        connect(&scene, &listener, a.address())?;
        assert!(server.write_all(b"more").is_err() && !carried(&scene, b"stale bytes")?);
        assert!(!is_fenced(&scene)? && unfence(&scene)?.contains("not fenced"));
        let _again = start(&scene, "a", &HOST)?;
    }
    Ok(())
}

#[test]
fn without_host_scope_the_rest_of_the_host_speaks_after_dead() -> Result<()> {
    let scene = Scene::start(Family::V4, "")?;
    let (a, watch) = (scene.host("a"), scene.watch("b")?);
    let (run, _bystander) = (start(&scene, "a", &[])?, bystander(&scene, "a", 0)?);
    let listener = a.enter(|| Ok(TcpListener::bind((a.address(), 0))?))?;
    let (mut server, mut client) = connect(&scene, &listener, a.address())?;
    halt(&scene.agent, &run, true)?;
    let dead = time_of(&watch.wait("dead", "a")?);
    server.write_all(b"stale bytes")?;
    client.read_exact(&mut [0; 11])?;
    scene.sends("a", dead, is_talk)?;
    assert!(!leaks(&scene, "a", dead)?.is_empty() && carried(&scene, b"stale bytes")?);
    Ok(())
}

#[test]
fn exemptions_pass_a_fence_and_outlive_unfence() -> Result<()> {
    for family in FAMILIES {
        let scene = Scene::start(family, "")?;
        let (a, b, watch) = (scene.host("a"), scene.host("b"), scene.watch("b")?);
        // The ranges of the other family must exempt nothing.
        let foreign = if a.address().is_ipv4() {
            "to:::/0"
        } else {
            "to:0.0.0.0/0"
        };
        let (to, from) = (
            format!("to:{}", b.address()),
            format!("from:{}", scene.address),
        );
        let exempt = ["ssh", "udp:5000", &to, &from, foreign].map(|it| ["--exempt", it]);
        sh(a, &scene.add_by_hand("eth0"))?;
        let run = start(&scene, "a", &[&HOST, exempt.as_flattened()].concat())?;
        let sshd = a.enter(|| Ok(TcpListener::bind((a.address(), 22))?))?;
        run.signal(Signal::SIGTERM)?;
        let dead = time_of(&watch.wait("dead", "a")?);

        let _talkers = [
            bystander(&scene, "a", 5000)?,
            bystander(&scene, "a", 22)?,
            Talker::start(a, (a.address(), 5001).into(), (b.address(), DISCARD).into())?,
            Talker::start(
                a,
                (scene.address, 5002).into(),
                (scene.lab.switch().address(), DISCARD).into(),
            )?,
        ];
        let port = |frame: &Frame| {
            frame
                .packet()
                .filter(|_| is_talk(frame))
                .map(|it| it.source.port())
        };
        for passed in [5000, 5001, 5002] {
            scene.sends("a", dead, |it| port(it) == Some(passed))?;
        }
        scene.solicit()?;
        scene.announces("a", dead)?;
        let (mut server, mut client) = connect(&scene, &sshd, a.address())?;
        assert!(
            leaks(&scene, "a", dead)?
                .iter()
                .all(|it| port(it) != Some(22))
        );

        eventually("the host is fenced", || is_fenced(&scene))?;
        assert!(unfence(&scene)?.contains("destroyed 0"));
        server.write_all(b"$")?;
        client.read_exact(&mut [0])?;
    }
    Ok(())
}

#[test]
fn a_clean_stop_fences_the_host_and_ends_its_other_members() -> Result<()> {
    let scene = Scene::start(Family::V4, "")?;
    let (watch, bystander) = (scene.watch("b")?, bystander(&scene, "a", 0)?);
    let (run, other) = (
        start(&scene, "a", &HOST)?,
        start(&scene, "a", &["--name", "other"])?,
    );
    says(
        &scene.run("a", &["--name", "second", "--scope", "host"])?,
        "only one such member",
    )?;
    run.signal(Signal::SIGTERM)?;
    let dead = time_of(&watch.wait("dead", "a")?);
    assert_eq!(watch.wait("dead", "other")?["cause"], "host-fenced");
    assert_eq!(exit_code(&other)?, 75);
    scene.agent.signal(Signal::SIGTERM)?;
    says(&scene.agent, "stays fenced")?;
    bystander.tries()?;
    assert!(leaks(&scene, "a", dead)?.is_empty());
    Ok(())
}

#[test]
fn a_standby_or_a_member_that_never_started_fences_nothing() -> Result<()> {
    let scene = Scene::start(Family::V4, "")?;
    let (options, _bystander) = (
        ["--role", "db", "--scope", "host"],
        bystander(&scene, "a", 0)?,
    );
    let _holder = start(&scene, "b", &options)?;
    let standby = scene.run("a", &options)?;
    says(&standby, "standing by")?;
    standby.signal(Signal::SIGTERM)?;
    exit_code(&standby)?;
    scene.host("a").unplug()?;
    assert_eq!(exit_code(&scene.run("a", &HOST)?)?, 75);
    scene.host("a").plug()?;
    scene.sends("a", now(), is_talk)?;
    assert!(!is_fenced(&scene)?);
    Ok(())
}

#[test]
fn it_says_what_it_will_cut_off() -> Result<()> {
    let scene = Scene::start(Family::V4, "")?;
    let (a, address): (_, IpAddr) = (scene.host("a"), scene.host("a").address());
    let listen = |port| a.enter(|| Ok(TcpListener::bind((address, port))?));
    let (sshd, _database, _web) = (listen(22)?, listen(5432)?, listen(80)?);
    let _session = connect(&scene, &sshd, address)?;
    let run = start(&scene, "a", &["--scope", "host", "--exempt", "tcp:80"])?;
    for words in [
        "interfaces: eth0, lo",
        "TCP services cut off: 198.51.100.1:22, 198.51.100.1:5432",
        "UDP services cut off: none",
        "connections cut off: 198.51.100.1:22 -> 198.51.100.254:",
        "exempt: tcp:80, the agent",
        "add --exempt ssh",
    ] {
        says(&run, words)?;
    }
    Ok(())
}

/// Cuts the holder off, and says whether its host still talks once the standby's has the role.
fn talks_after_a_partition(scene: &Scene, scope: &str) -> Result<(bool, Process)> {
    let options = ["--role", "db", "--scope", scope];
    let (_holder, bystander) = (start(scene, "a", &options)?, bystander(scene, "a", 0)?);
    let standby = scene.run("b", &options)?;
    says(&standby, "standing by")?;
    let watch = scene.watch("b")?;
    scene.sends("a", now(), is_talk)?;
    scene.lab.partition(&["a"])?;
    let moved = time_of(&watch.wait_for(|it| it["event"] == "role" && it["host"] == "b")?);
    scene.lab.heal()?;
    scene.beats("a", 2)?;
    bystander.tries()?;
    Ok((!leaks(scene, "a", moved)?.is_empty(), standby))
}

#[test]
fn a_host_that_is_cut_off_stays_muted_but_still_votes() -> Result<()> {
    assert!(talks_after_a_partition(&Scene::quorum(Family::V4)?, "process")?.0);

    let scene = Scene::quorum(Family::V6)?;
    let (talks, _holder) = talks_after_a_partition(&scene, "host")?;
    assert!(!talks && is_fenced(&scene)?);
    // From here on, `b` keeps its lease only by the acknowledgements of `a`.
    let _bystander = bystander(&scene, "b", 0)?;
    scene.host("c").crash()?;
    scene.beats("b", 3)?;
    scene.sends("b", now(), is_talk).map(drop)
}
