//! What clients see when an OSD, a bridge or an agent fails.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use safetimer_ceph_suite::{Cluster, Options, PATIENCE, eventually, says};
use safetimer_lab::{Line, Signal, now};
use serde_json::{Value, json};

use crate::{USUAL, pass};

#[test]
#[ignore = "make test-ceph"]
fn no_acknowledged_write_is_lost() -> Result<()> {
    let cluster = Cluster::start(USUAL)?;
    let mut osds = cluster.start_osds([true; 3])?;
    let bridges = [cluster.start_bridge("x")?, cluster.start_bridge("c")?];
    let admin = &cluster.admin;

    let stall = admin.write_through(|| osds[0].signal(Signal::SIGSTOP))?;
    println!("a frozen OSD held a write for {stall:.2?}");
    assert!(cluster.state(0)?.is_dead());
    assert_eq!(osds[0].process.wait(PATIENCE)?.code(), Some(75));
    admin.write_through(|| cluster.restart_osd(0, true).map(|osd| osds[0] = osd))?;

    let stall = admin.write_through(|| osds[1].signal(Signal::SIGKILL))?;
    println!("a killed OSD held a write for {stall:.2?}");
    admin.write_through(|| cluster.restart_osd(1, true).map(|osd| osds[1] = osd))?;

    // This takes a bridge and a watcher too. Nothing but the other bridge can call the OSD dead.
    let stall = admin.write_through(|| cluster.lab.partition(&["c"]))?;
    println!("a host that was cut off held a write for {stall:.2?}");
    assert!(cluster.state(2)?.is_dead());
    says(&bridges[0], "marked osd.2 down and dead")?;
    cluster.lab.heal()?;
    osds[2].process.wait(PATIENCE)?;
    eventually("c runs members again", || cluster.runs_members("c"))?;
    admin.write_through(|| cluster.restart_osd(2, true).map(|osd| osds[2] = osd))?;

    assert_eq!(admin.call("lost", json!({}))?, json!([]));
    // The count can fail: it notices a write that is gone.
    admin.call("write", json!({"name": "log-0", "text": ""}))?;
    assert_ne!(admin.call("lost", json!({}))?, json!([]));
    Ok(())
}

#[test]
#[ignore = "make test-ceph"]
fn every_osd_and_the_bridge_live_through_a_blackout() -> Result<()> {
    /// What a write may take beyond the blackout, on a busy machine.
    const PROMPT: Duration = Duration::from_secs(8);
    let cluster = Cluster::start(USUAL)?;
    let osds = cluster.start_osds([true; 3])?;
    let bridge = cluster.start_bridge("x")?;
    // Nothing starts one again, so a `run` that still runs has its first process and incarnation.
    let members = Vec::from_iter(osds.iter().map(|it| &it.process).chain([&bridge]));
    let states = || Result::<Vec<_>>::from_iter((0..osds.len()).map(|id| cluster.state(id)));
    let before = states()?;

    // The last is longer than a queue may stand still, and than the bridge waits for a monitor.
    for length in [Duration::from_millis(300), Duration::from_secs(5)] {
        let since = now();
        let all_say = |text: &str| {
            let wanted = |line: &Line| line.time > since && line.text.contains(text);
            (members.iter()).try_for_each(|it| it.wait_for_line(wanted, PATIENCE).map(drop))
        };
        let stall = cluster.admin.write_through(|| {
            cluster.lab.blackout()?;
            all_say("muted and frozen")?;
            sleep(length);
            cluster.lab.heal()?;
            all_say("resumed after")
        })?;
        println!("being muted for {length:?} held a write for {stall:.2?}");
        assert!(stall < length + PROMPT);
    }
    cluster.await_clean()?;
    assert_eq!(cluster.admin.call("lost", json!({}))?, json!([]));
    assert_eq!(states()?, before);
    for member in members {
        assert_eq!(member.status()?, None);
    }

    // The bridge still does its work.
    osds[0].signal(Signal::SIGSTOP)?;
    says(&bridge, "marked osd.0 down and dead").map(drop)
}

/// OSD 0 is frozen and replaced, and an object is overwritten. The OSD then resumes, where it hears
/// only a client that has not heard the news either. Returns what that client reads.
fn read_from_a_resumed_osd(gated: bool) -> Result<Value> {
    // The read lease, 4/5 of the grace, must outlast the steps below on a slow machine.
    let settings = &["osd_heartbeat_grace = 60"];
    let cluster = Cluster::start(Options { settings, ..USUAL })?;
    let osds = cluster.start_osds([gated; 3])?;
    let _bridge = cluster.start_bridge("x")?;
    let name = cluster.object_on(0)?;
    let write = |text| (cluster.admin).call("write", json!({"name": name, "text": text}));
    write("old")?;
    let reader = cluster.client(cluster.lab.host("r"))?;
    assert_eq!(reader.call("read", json!({"name": name}))?, "old");

    // With its agent and `run` frozen, nothing kills the OSD. Only the gate is left.
    cluster.agent("a").freeze()?;
    osds[0].process.freeze()?;
    osds[0].signal(Signal::SIGSTOP)?;
    (cluster.lab).cut(&[("m", "r"), ("m", "a"), ("b", "a"), ("c", "a"), ("x", "a")])?;
    if !gated {
        let order = json!({"prefix": "osd down", "ids": ["0"], "definitely_dead": true});
        cluster.admin.mon(order)?;
    }
    write("new")?;
    assert!(cluster.state(0)?.is_dead());

    osds[0].signal(Signal::SIGCONT)?;
    reader.ask("read", json!({"name": name}))?;
    reader.answer(Duration::from_secs(5)).or_else(|_| {
        cluster.lab.cut(&[("m", "a"), ("b", "a"), ("c", "a")])?;
        reader.answer(PATIENCE)
    })
}

#[test]
#[ignore = "make test-ceph"]
fn a_resumed_osd_serves_no_stale_read() -> Result<()> {
    assert_eq!(read_from_a_resumed_osd(true)?, "new");
    Ok(())
}

#[test]
#[ignore = "make test-ceph"]
fn without_the_gate_the_same_order_allows_a_stale_read() -> Result<()> {
    assert_eq!(read_from_a_resumed_osd(false)?, "old");
    Ok(())
}

#[test]
#[ignore = "make test-ceph"]
fn ceph_detects_failures_by_itself_once_the_bridge_and_an_agent_are_lost() -> Result<()> {
    let cluster = Cluster::start(USUAL)?;
    let osds = cluster.start_osds([true; 3])?;
    cluster.start_bridge("x")?.kill()?;
    // The gate shuts, but nobody kills the OSD, so its peers get no refusal to go by.
    let stall = cluster.admin.write_through(|| {
        cluster.agent("a").freeze()?;
        osds[0].process.freeze()?;
        eventually("osd.0 is down", || Ok(!cluster.state(0)?.up))
    })?;
    println!("with no bridge, a muted OSD held a write for {stall:.2?}");
    assert!(!cluster.state(0)?.is_dead());
    assert!(cluster.log()?.contains("2 reporters from different osd"));

    // A bridge that comes later catches up, unless the operator has set nodown.
    let flag = |verb| (cluster.admin).mon(json!({"prefix": verb, "key": "nodown"}));
    flag("osd set")?;
    let bridge = cluster.start_bridge("x")?;
    says(&bridge, "nodown is set")?;
    assert!(!cluster.state(0)?.is_dead());
    flag("osd unset")?;
    eventually("osd.0 is dead", || Ok(cluster.state(0)?.is_dead()))
}

#[test]
#[ignore = "make test-ceph"]
fn an_osd_that_is_not_under_safetimer_is_never_touched() -> Result<()> {
    let cluster = Cluster::start(USUAL)?;
    let osds = cluster.start_osds([true, false, true])?;
    // OSD 0 leaves a dead incarnation in the ledger, and comes back without SafeTimer.
    osds[0].signal(Signal::SIGKILL)?;
    osds[0].process.wait(PATIENCE)?;
    let stock = cluster.restart_osd(0, false)?;
    let before = [cluster.state(0)?, cluster.state(1)?];

    let bridge = cluster.start_bridge("x")?;
    says(&bridge, "osd.0 last booted without SafeTimer")?;
    for osd in [&stock, &osds[1], &osds[2]] {
        osd.signal(Signal::SIGSTOP)?;
    }
    says(&bridge, "marked osd.2 down and dead")?;
    pass(3);
    assert_eq!([cluster.state(0)?, cluster.state(1)?], before);

    for command in [&["bridge"][..], &["osd", "2", "--", "true"]] {
        let ungated = cluster.spawn_integration("c", command)?;
        says(&ungated, "safetimer run")?;
        assert_eq!(ungated.wait(PATIENCE)?.code(), Some(1));
    }
    Ok(())
}
