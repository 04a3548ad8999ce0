//! Trouble at the watcher never condemns a live member, and only delays a real verdict.

use std::net::UdpSocket;

use anyhow::Result;
use safetimer_lab::{Lab, now};

use crate::harness::*;

/// Plays `fault` on the watcher twice. It calls its argument while the fault lasts: the first time
/// that waits, and the second time it also crashes the primary.
fn withstands(
    cluster: &Cluster,
    fault: impl Fn(&dyn Fn() -> Result<()>) -> Result<()>,
) -> Result<()> {
    let (_primary, _standby) = cluster.primary_and_standby()?;
    let watch = cluster.watch("b")?;
    let incarnation = watch.wait("alive", "a")?["incarnation"].clone();

    fault(&|| cluster.beats("a", 3))?;
    cluster.takes_no_role("b", 3)?;
    watch.assert_never_dead("a");
    assert_eq!(cluster.is_dead("b", "a")?, 1);
    assert_eq!(cluster.holders()?, ["a"]);

    fault(&|| {
        cluster.host("a").crash()?;
        // The fault is to outlast the timeout, and meanwhile neither host can show any progress.
        std::thread::sleep(TIMEOUT * 2);
        Ok(())
    })?;
    assert_eq!(
        cluster.watch("b")?.wait("dead", "a")?["incarnation"],
        incarnation
    );
    cluster.serves("b", now())?;
    assert_eq!(cluster.holders()?, ["a", "b"]);
    Ok(())
}

fn withstands_a_stall(cluster: &Cluster) -> Result<()> {
    let watch = cluster.watch("b")?;
    withstands(cluster, |meanwhile| {
        let stall = cluster.host("b").stall_ring(PATIENCE)?;
        meanwhile()?;
        watch.suspects("a", "barriers do not come back")?;
        assert_eq!(cluster.is_dead("b", "a")?, 3);
        assert!(stall.is_holding());
        stall.release()
    })
}

#[test]
fn frozen() -> Result<()> {
    let cluster = Cluster::start()?;
    withstands(&cluster, |meanwhile| {
        cluster.agent("b").freeze()?;
        meanwhile()?;
        cluster.agent("b").thaw()
    })
}

#[test]
fn stalled_in_its_rings() -> Result<()> {
    withstands_a_stall(&Cluster::start()?)
}

#[test]
fn stalled_with_rps_on() -> Result<()> {
    let cluster = Cluster::start()?;
    cluster.host("b").set_rps(true)?;
    withstands_a_stall(&cluster)
}

#[test]
fn a_plain_timeout_would_fire_during_that_stall() -> Result<()> {
    let cluster = Cluster::configure(Lab::builder())?;
    let b = cluster.host("b");
    let socket = b.enter(|| Ok(UdpSocket::bind((b.address(), PORT))?))?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    let stall = b.stall_ring(PATIENCE)?;
    cluster.start_agent("a")?;
    assert!(socket.recv(&mut [0; 64]).is_err(), "a is alive but unheard");
    stall.release()?;
    assert!(socket.recv(&mut [0; 64]).is_ok());
    Ok(())
}

/// One of the rings has the heartbeats, and barriers through the other three must not suffice.
#[test]
fn stalled_in_each_ring_alone() -> Result<()> {
    let cluster = Cluster::start()?;
    let watch = cluster.watch("b")?;
    let _both = cluster.primary_and_standby()?;
    for ring in 0..4 {
        let stall = cluster.host("b").stall_rings(&[ring], PATIENCE)?;
        cluster.beats("a", 3)?;
        stall.release()?;
        eventually("b has its verdict on a", || {
            Ok(cluster.is_dead("b", "a")? == 1)
        })?;
    }
    watch.suspects("a", "only 3 of its 4 receive queues")?;
    watch.assert_never_dead("a");
    assert_eq!(cluster.holders()?, ["a"]);
    Ok(())
}

#[test]
fn overrun_with_its_counters_at_zero() -> Result<()> {
    let cluster = Cluster::start()?;
    let b = cluster.host("b");
    withstands(&cluster, |meanwhile| {
        let overrun = b.overrun(PATIENCE)?;
        meanwhile()?;
        overrun.release()
    })?;
    let links = b.enter(|| Ok(safetimer_kernel::routing::links()?))?;
    assert!(links.iter().all(|link| link.dropped == 0), "{links:?}");
    Ok(())
}

#[test]
fn restarted() -> Result<()> {
    let cluster = Cluster::start()?;
    withstands(&cluster, |meanwhile| {
        cluster.beats("b", 1)?;
        cluster.agent("b").kill()?;
        meanwhile()?;
        cluster.start_agent("b")?;
        let log = cluster.agent("b").lines();
        assert!(!log.iter().any(|line| line.text.contains("dead     a ")));
        Ok(())
    })
}

#[test]
fn unplugged() -> Result<()> {
    let cluster = Cluster::start()?;
    withstands(&cluster, |meanwhile| {
        cluster.host("b").unplug()?;
        meanwhile()?;
        cluster.host("b").plug()
    })
}

#[test]
fn cut_off_with_its_carrier_up() -> Result<()> {
    let cluster = Cluster::start()?;
    withstands(&cluster, |meanwhile| {
        cluster.host("b").isolate()?;
        meanwhile()?;
        cluster.host("b").rejoin()
    })
}

/// The link is back just as the timeout ends, so the deciding barriers do return.
#[test]
fn cut_off_for_about_one_timeout() -> Result<()> {
    let cluster = Cluster::start()?;
    let watch = cluster.watch("b")?;
    let _run = cluster.witness("a", &[])?;
    watch.wait("alive", "a")?;
    for percent in (80..=105).step_by(5) {
        cluster.host("b").isolate()?;
        std::thread::sleep(TIMEOUT * percent / 100);
        cluster.host("b").rejoin()?;
        cluster.beats("b", 2)?;
    }
    watch.assert_never_dead("a");
    Ok(())
}

#[test]
fn its_queues_change() -> Result<()> {
    let cluster = Cluster::start()?;
    let watch = cluster.watch("b")?;
    let _run = cluster.witness("a", &[])?;
    for queues in [2, 1, 4] {
        cluster.host("b").set_queues(queues)?;
        let found = || Ok(cluster.status("b")?["barriers"]["queues"] == queues);
        eventually("barriers reach the new queues", found)?;
    }
    watch.assert_never_dead("a");
    cluster.host("a").crash()?;
    watch.wait("dead", "a").map(drop)
}

#[test]
fn a_watcher_with_no_memory_proves_an_incarnation_by_asking_twice() -> Result<()> {
    let cluster = Cluster::start()?;
    let _run = cluster.witness("a", &[])?;
    let alive = cluster.watch("b")?.wait("alive", "a")?;
    let id = alive["incarnation"].as_str().unwrap();
    cluster.agent("b").kill()?;
    std::fs::remove_dir_all(cluster.run_dir("b"))?;
    let _not_written_yet = std::fs::remove_file(cluster.state_dir("b").join("names.json"));
    cluster.host("a").crash()?;
    cluster.start_agent("b")?;
    cluster.beats("b", 2)?;

    let ask = |name, id| {
        anyhow::Ok(
            cluster
                .output("b", &["is-dead", name, "--incarnation", id])?
                .0,
        )
    };
    let strangers = [("a", "0123456789abcdef"), ("a", "nonsense"), ("b", id)];
    assert_eq!(cluster.is_dead("b", "a")?, 3);
    assert_eq!(ask("a", id)?, 3, "an unknown id counts as heard now");
    for _ in 0..2 {
        for (name, id) in strangers {
            assert_eq!(ask(name, id)?, 3, "{name} {id} was never a member");
        }
        cluster.beats("b", 2)?;
    }
    eventually("it is proven dead", || Ok(ask("a", id)? == 0))
}

#[test]
fn a_name_is_not_dead_while_its_successor_waits_in_a_stalled_ring() -> Result<()> {
    let cluster = Cluster::start()?;
    assert_eq!(cluster.output("a", &["run", "--", "true"])?.0, 0);
    eventually("the first life is over", || {
        Ok(cluster.is_dead("b", "a")? == 0)
    })?;
    let stall = cluster.host("b").stall_ring(PATIENCE)?;
    let _successor = cluster.witness("a", &[])?;
    cluster.serves("a", now())?;
    assert_eq!(cluster.is_dead("b", "a")?, 3);
    stall.release()?;
    eventually("the successor is heard", || {
        Ok(cluster.is_dead("b", "a")? == 1)
    })
}
