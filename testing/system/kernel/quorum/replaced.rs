//! A holder that was declared dead never resumes, though no agent is left that could tell it so.

use std::time::Duration;

use super::*;
use crate::libraries::driver::{Driver, Kit};

/// `b` replaces `a` and leaves again, and then `forget` runs. Only the watchers' slots remember.
fn never_speaks_again(forget: impl FnOnce(&Cluster) -> Result<()>) -> Result<()> {
    let cluster = Cluster::quorum()?;
    let mut runs = contenders(&cluster, &["a", "b"])?;
    let (tenure, since) = (cluster.serves("a", now())?, now());
    // So that nothing but the gate stops the old holder.
    runs[0].freeze()?;
    cluster.lab.partition(&["a"])?;
    cluster.serves("b", now())?;
    let replaced = now();
    runs.pop().unwrap().kill()?;
    cluster.watch("c")?.wait("dead", "b")?;
    forget(&cluster)?;
    let watch = cluster.watch("a")?;
    watch.wait("suspect", "a")?;
    replay(&cluster, since - TIMEOUT..replaced)?;
    cluster.lab.heal()?;
    watch.wait("dead", "a")?;
    cluster.beats("a", 1)?;
    assert!(cluster.history()?.writes_after(tenure, replaced).is_empty());
    assert_eq!(watch.verdicts("a"), ["suspect", "dead"]);
    Ok(())
}

/// Delivers again, past the partition, what `a` sent and was sent in that time.
fn replay(cluster: &Cluster, span: std::ops::Range<Duration>) -> Result<()> {
    let a = cluster.host("a").address();
    for frame in cluster
        .wire
        .frames()?
        .iter()
        .filter(|it| span.contains(&it.time))
    {
        let Some(packet) = frame.packet().filter(|it| it.destination.port() == PORT) else {
            continue;
        };
        let ends = [packet.source.ip(), packet.destination.ip()];
        let to = cluster
            .lab
            .hosts()
            .iter()
            .find(|it| it.address() == ends[1]);
        // A notice would tell it of its death.
        if let Some(to) = to.filter(|_| ends.contains(&a) && packet.payload[5] != 2) {
            to.inject_udp(packet.source, PORT, packet.payload)?;
        }
    }
    Ok(())
}

#[test]
fn when_its_successor_has_left_and_only_the_kernels_answer() -> Result<()> {
    never_speaks_again(|cluster| {
        ["b", "c"]
            .iter()
            .try_for_each(|it| cluster.agent(it).freeze())
    })
}

#[test]
fn when_the_watchers_have_restarted_and_know_nothing() -> Result<()> {
    never_speaks_again(|cluster| {
        for host in ["b", "c"] {
            cluster.agent(host).kill()?;
            std::fs::remove_file(cluster.run_dir(host).join("members.json"))?;
        }
        cluster.start_agents_on(&["b", "c"])?;
        cluster.beats("b", 2)
    })
}

/// No gate covers its disks and its Unix sockets, for which its output stands here.
#[test]
fn nor_is_it_thawed_once_its_time_to_linger_has_passed() -> Result<()> {
    let (kit, cluster) = (Kit::unpack("rust")?, Cluster::quorum()?);
    let start = |linger| {
        let options = ["--name", linger, "--linger", linger];
        let app = Driver::of(kit.run((&cluster, "a"), &options, "driver")?);
        app.attach().map(|_| app)
    };
    let apps = [start("1s")?, start("1min")?];
    cluster.lab.partition(&["a"])?;
    for app in &apps {
        says(&app.process, "muted and frozen")?;
        app.tell("heartbeat")?;
    }
    blips::muted_for(&cluster, "a", Duration::from_secs(1))?;
    cluster.lab.heal()?;
    assert_eq!(apps[1].answer()?, "ok false");
    assert_eq!(exit_code(&apps[0].process)?, 75);
    assert!(!apps[0].process.has_said("ok false"));
    Ok(())
}
