//! What every library must do with real agents.

use anyhow::Result;
use safetimer_lab::Signal;

use super::driver::{Kit, stands};
use crate::harness::*;

pub fn the_three_calls_and_watch(kit: &Kit) -> Result<()> {
    let cluster = Cluster::quorum()?;
    let peer = kit.ungated(cluster.host("b"))?;
    let advice = peer.expect("attach", "error not-gated")?;
    assert!(advice.contains("`safetimer run "), "{advice}");
    peer.expect("check app", "ok suspect app - - unknown-member")?;
    peer.expect(r#"check a"\b"#, "error refused the member")?;
    peer.expect("watch", "ok")?;

    let app = kit.gated(&cluster, "a", &["--name", "app"])?;
    let id = app.attach()?;
    let timeout = TIMEOUT.as_millis();
    assert_eq!(app.ask("attach")?, format!("ok app a {id} {timeout}"));
    peer.watch_until(&format!("alive app a {id} heard"))?;
    app.expect("heartbeat", "ok true")?;
    app.expect("crowd", "ok 8")?;
    for millis in [0, 86_400_001] {
        app.expect(&format!("extend {millis}"), "error refused an extension")?;
    }
    peer.expect(&format!("check app {id}"), &format!("ok alive app a {id}"))?;
    peer.expect("check app nonsense", "ok suspect app")?;

    // Heartbeats go on being proven, but do not move the deadline.
    let last = app.ask("extend 300")?;
    assert!(last == "ok" || last.starts_with("error ended"), "{last}");
    app.heartbeat_until_lapse()?;
    app.expect(
        "extend 60000",
        "error ended this member has ended (deadline)",
    )?;
    app.expect("attach", "error ended")?;
    peer.watch_until(&format!("dead app a {id} deadline"))?;
    peer.expect("check app", &format!("ok dead app a {id} deadline"))?;
    assert_eq!(app.quit()?, 75);

    let successor = kit.gated(&cluster, "a", &["--name", "app"])?;
    let new_id = successor.attach()?;
    peer.watch_until(&format!("alive app a {new_id}"))?;
    peer.expect("check app", &format!("ok alive app a {new_id}"))?;
    peer.expect(&format!("check app {id}"), &format!("ok dead app a {id}"))?;

    // Not even a verdict that the library has already seen outlives the agent's answers.
    peer.expect(
        &format!("agent {} 200", cluster.run_dir("b").display()),
        "ok",
    )?;
    cluster.agent("b").freeze()?;
    peer.expect(&format!("check app {id}"), "error timeout")?;
    cluster.agent("b").kill()?;
    peer.expect(&format!("check app {id}"), "error unavailable no agent")?;
    eventually("the watch ends", || {
        Ok(peer.ask("next")?.starts_with("error unavailable"))
    })
}

pub fn a_role_is_held_handed_over_and_lost(kit: &Kit) -> Result<()> {
    let cluster = Cluster::quorum()?;
    let (a, b) = (
        kit.gated(&cluster, "a", &[])?,
        kit.gated(&cluster, "b", &[])?,
    );
    let (a_id, b_id) = (a.attach()?, b.attach()?);
    b.expect("watch", "ok")?;
    a.expect("acquire no/such", "error refused the role")?;
    let first: u64 = a.expect("acquire db", "ok")?.parse()?;
    b.watch_until(&format!("role db a {a_id} {first}"))?;

    b.expect("acquire db 7 500", "error timeout")?;
    assert_eq!(stands(&cluster, "a", "b", "unready")?["priority"], 7);
    b.expect("acquire other", "error refused this member has stood")?;
    b.tell("acquire db")?;
    assert_eq!(stands(&cluster, "a", "b", "standby")?["priority"], 100);

    let switchover = cluster.spawn("a", &["switchover", "db"])?;
    a.expect("yield", "ok a switchover to b")?;
    a.expect("heartbeat", "ok true")?;
    assert!(b.is_waiting(), "the holder has not released the role");
    a.expect("release", "ok")?;
    a.expect("heartbeat", "ok false")?;
    let second: u64 = b.answer()?.trim_start_matches("ok ").parse()?;
    assert!(second > first, "{second} after {first}");
    assert_eq!((exit_code(&switchover)?, a.quit()?), (0, 0));
    b.watch_until(&format!("dead a a {a_id} handed-over"))?;
    b.watch_until(&format!("role db b {b_id} {second}"))?;

    cluster.host("b").isolate()?;
    b.tell("heartbeat")?;
    cluster.watch("a")?.wait("dead", "b")?;
    cluster.host("b").rejoin()?;
    assert_eq!(b.answer()?, "ok false");
    b.expect("yield", "ok this member has ended (no-majority)")?;
    b.expect("end", "ok this member has ended (no-majority)")?;
    b.expect("release", "ok")?;
    assert_eq!(b.quit()?, 75);
    Ok(())
}

pub fn the_example_runs(kit: &Kit) -> Result<()> {
    let cluster = Cluster::quorum()?;
    let worker = cluster.witness("c", &["--name", "worker"])?;
    cluster.watch("a")?.wait("alive", "worker")?;
    let options = ["--linger", "1min"];
    let leader = kit.run((&cluster, "a"), &options, "example")?;
    says(&leader, "a leads in epoch ")?;
    let standby = kit.run((&cluster, "b"), &options, "example")?;
    says(&leader, "leaving the worker alone")?;
    worker.signal(Signal::SIGTERM)?;
    says(&leader, "reassigning its jobs")?;
    stands(&cluster, "a", "b", "standby")?;
    assert_eq!(cluster.output("a", &["switchover", "scheduler"])?.0, 0);
    assert_eq!(exit_code(&leader)?, 0);
    says(&standby, "b leads in epoch ").map(drop)
}
