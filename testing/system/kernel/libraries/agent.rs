//! What the agent promises to an application, whatever its language.

use std::time::Duration;

use anyhow::Result;
use safetimer_lab::now;
use safetimer_lab::witness::{Record, Sink};
use serde_json::{Value, json};

use super::driver::{AS_NOBODY, Driver, Kit, stands};
use crate::harness::*;

/// Passes each line to the agent as a request of its own, and prints the last reply.
const BARE_CLIENT: &str = r#"
import os, socket, sys
for line in sys.stdin.buffer:
    with socket.socket(socket.AF_UNIX) as agent:
        agent.connect(os.environ["SAFETIMER_RUN_DIR"] + "/control.sock")
        agent.sendall(line)
        print(agent.makefile().readlines()[-1], end="", flush=True)
"#;

fn bare(cluster: &Cluster, name: &str) -> Result<Driver> {
    let run = ["run", "--name", name, "--linger", "1min", "--user", NOBODY];
    let client = ["--", "/usr/bin/python3", "-Ic", BARE_CLIENT];
    let driver = Driver::of(cluster.spawn("a", &[&run[..], &client].concat())?);
    request(&driver, json!({"request": "attach"}))?;
    Ok(driver)
}

fn request(client: &Driver, mut request: Value) -> Result<Value> {
    request["version"] = 1.into();
    Ok(serde_json::from_str(&client.ask(&request.to_string())?)?)
}

fn extend(client: &Driver, from: Duration, millis: u64) -> Result<Value> {
    let from_us = from.as_micros() as u64;
    request(
        client,
        json!({"request": "extend", "from_us": from_us, "millis": millis}),
    )
}

/// A driver on `a` that shares its gate with a witness, which outlives the gate too.
fn with_witness(kit: &Kit, cluster: &Cluster, sink: &Sink) -> Result<Driver> {
    let script = format!(
        r#"exec "$0" run --linger 1min -- sh -c '"$0" witness {} 2min >&2 & exec {}' "$0""#,
        sink.address(),
        kit.program("driver")
    );
    let driver = Driver::of(cluster.shell("a", &script)?);
    driver.attach()?;
    cluster.serves("a", now())?;
    Ok(driver)
}

/// When the last datagram that left `a` was generated.
fn last_word(cluster: &Cluster) -> Result<Duration> {
    let frames = cluster.wire.frames()?;
    let records = frames
        .iter()
        .filter_map(|frame| Record::decode(frame.packet()?.payload));
    Ok(records.map(|record| record.generated).max().unwrap())
}

#[test]
fn the_kernel_mutes_a_member_at_its_own_deadline_and_not_before() -> Result<()> {
    let (kit, cluster) = (Kit::unpack("rust")?, Cluster::quorum()?);
    let sink = Sink::open(cluster.host("c"))?;
    let app = with_witness(&kit, &cluster, &sink)?;
    // The connection of this call closes at once, and that neither ends the member nor frees it.
    app.expect("extend 60000", "ok")?;
    cluster.beats("a", 2)?;
    cluster.serves("a", now())?;

    app.process.freeze()?;
    app.ask("extend 100")?;
    let deadline = now() + Duration::from_millis(100);
    // Nothing is left to act on the deadline but the gate, and the lease would last longer.
    cluster.agent("a").freeze()?;
    cluster.mutes("a")?;
    assert!(last_word(&cluster)? <= deadline);
    app.tell("extend 60000")?;
    cluster.agent("a").thaw()?;
    let late = app.answer()?;
    assert!(late.starts_with("error ended"), "{late}");
    cluster.mutes("a")?;
    assert!(last_word(&cluster)? <= deadline);
    Ok(())
}

#[test]
fn no_extension_outlasts_the_lease() -> Result<()> {
    let (kit, cluster) = (Kit::unpack("rust")?, Cluster::quorum()?);
    let (sink, watch) = (Sink::open(cluster.host("c"))?, cluster.watch("b")?);
    let app = with_witness(&kit, &cluster, &sink)?;
    app.expect("extend 86400000", "ok")?;
    watch.wait("alive", "a")?;
    app.process.freeze()?;
    cluster.agent("a").freeze()?;
    let frozen = now();
    watch.wait("dead", "a")?;
    app.tell("heartbeat")?;
    cluster.agent("a").thaw()?;
    assert_eq!(app.answer()?, "ok false");
    cluster.mutes("a")?;
    // The watchers' word of its death would shut the gate too, but only later than this.
    assert!(last_word(&cluster)? < frozen + TIMEOUT);
    Ok(())
}

#[test]
fn a_request_that_is_late_or_out_of_order_extends_nothing() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let watch = cluster.watch("b")?;
    let second = Duration::from_secs(1);

    let late = bare(&cluster, "late")?;
    assert_eq!(
        extend(&late, now() - second * 3, 2000)?["cause"],
        "deadline"
    );

    let overtaken = bare(&cluster, "overtaken")?;
    assert_eq!(extend(&overtaken, now(), 1000)?["reply"], "extended");
    extend(&overtaken, now() - second * 30, 3_600_000)?;

    let ahead = bare(&cluster, "ahead")?;
    extend(&ahead, Duration::from_micros(u64::MAX), 500)?;
    for member in ["late", "overtaken", "ahead"] {
        assert_eq!(watch.wait("dead", member)?["cause"], "deadline");
    }
    Ok(())
}

#[test]
fn an_application_cannot_loosen_its_watchdog_or_its_check() -> Result<()> {
    let (kit, cluster) = (Kit::unpack("rust")?, Cluster::quorum()?);
    let hangs = ["--check", "exec sleep 60", "--grace", "2s"];
    let mut apps = Vec::new();
    for (host, options, cause) in [
        ("a", &["--watchdog", "3s"][..], "watchdog"),
        ("b", &hangs, "check-failed"),
    ] {
        let app = kit.gated(&cluster, host, options)?;
        app.attach()?;
        app.expect("extend 86400000", "ok")?;
        // Otherwise `run` would end the member itself, whatever had become of its deadline.
        app.process.freeze()?;
        apps.push((app, cause));
    }
    for (app, cause) in apps {
        let ended = format!("error ended this member has ended ({cause})");
        eventually(cause, || {
            Ok(app.ask("extend 86400000")?.starts_with(&ended))
        })?;
    }
    Ok(())
}

#[test]
fn a_process_reaches_only_the_innermost_member_around_it() -> Result<()> {
    let (kit, cluster) = (Kit::unpack("rust")?, Cluster::quorum()?);
    let watch = cluster.watch("b")?;
    let victim = bare(&cluster, "victim")?;
    let id = request(&victim, json!({"request": "attach"}))?["incarnation"].clone();
    let blow = json!({"request": "extend", "from_us": 0, "millis": 1, "member": "victim", "incarnation": id});
    assert_eq!(request(&bare(&cluster, "other")?, blow)?["reply"], "ended");

    // The same user, with the variables of the member.
    let mut outsider = cluster.host("a").safetimer("setpriv");
    outsider.args(AS_NOBODY).arg(kit.program("driver"));
    outsider
        .env("SAFETIMER_MEMBER", "victim")
        .env("SAFETIMER_INCARNATION", id.as_str().unwrap());
    Driver::of(cluster.host("a").spawn(&outsider)?).expect("attach", "error not-gated")?;

    // It drops its privileges by itself, after it has started.
    let (drop, driver) = (AS_NOBODY.join(" "), kit.program("driver"));
    let nested = format!(
        r#"exec "$0" run --name outer -- "$0" run --name inner -- setpriv {drop} {driver}"#
    );
    Driver::of(cluster.shell("a", &nested)?).expect("attach", "ok inner a")?;

    assert_eq!(
        request(&victim, json!({"request": "heartbeat"}))?["reply"],
        "proven"
    );
    watch.assert_never_dead("victim");
    Ok(())
}

#[test]
fn under_sent_a_heartbeat_is_proven_by_leaving_and_a_role_has_no_epoch() -> Result<()> {
    let (kit, cluster) = (Kit::unpack("rust")?, Cluster::start()?);
    let (a, b) = (
        kit.gated(&cluster, "a", &[])?,
        kit.gated(&cluster, "b", &[])?,
    );
    a.attach()?;
    b.attach()?;
    a.expect("crowd", "ok 8")?;
    a.expect("acquire db", "ok -")?;
    b.tell("acquire db")?;
    stands(&cluster, "a", "b", "standby")?;
    assert!(b.is_waiting());
    a.expect("release", "ok")?;
    assert_eq!(b.answer()?, "ok -");
    cluster.host("b").unplug()?;
    b.expect("heartbeat", "ok false").map(drop)
}

#[test]
fn a_standby_that_has_withdrawn_is_passed_over() -> Result<()> {
    let (kit, cluster) = (Kit::unpack("rust")?, Cluster::quorum()?);
    let start = |host| -> Result<Driver> {
        let driver = kit.gated(&cluster, host, &[])?;
        driver.attach().map(|_| driver)
    };
    let (a, b, c) = (start("a")?, start("b")?, start("c")?);
    a.expect("acquire db", "ok")?;
    a.expect("acquire db", "error refused another call")?;
    b.expect("acquire db 255 300", "error timeout")?;
    c.tell("acquire db")?;
    stands(&cluster, "c", "b", "unready")?;
    a.expect("release", "ok")?;
    assert!(c.answer()?.starts_with("ok 1"));
    b.expect("heartbeat", "ok true").map(drop)
}

#[test]
fn a_member_ends_when_the_process_that_held_its_role_does() -> Result<()> {
    let (kit, cluster) = (Kit::unpack("rust")?, Cluster::quorum()?);
    let watch = cluster.watch("b")?;
    let script = format!("{}; exec sleep 60", kit.program("driver"));
    let parent = cluster.spawn("a", &["run", "--", "sh", "-c", &script])?;
    let child = Driver::of(parent);
    child.attach()?;
    child.expect("acquire db", "ok")?;
    assert_eq!(child.quit()?, 75);
    assert_eq!(watch.wait("dead", "a")?["cause"], "released");
    Ok(())
}
