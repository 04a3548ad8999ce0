//! A lapse that nobody has acted on only mutes a member, which then resumes as it was.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::time::Duration;

use safetimer_lab::{Family, Signal, poll};

use super::*;
use crate::addresses::scene::{Scene, connect};
use crate::libraries::driver::Kit;

/// Each member's incarnation and verdict, and each role's holder and epoch, as `b` sees them.
fn state(cluster: &Cluster) -> Result<(Vec<[Value; 2]>, Value)> {
    let status = cluster.status("b")?;
    let members = status["members"].as_array().unwrap().iter();
    let members = members.map(|it| [it["incarnation"].clone(), it["verdict"].clone()]);
    Ok((members.collect(), status["roles"].clone()))
}

/// Plays a fault, and checks that `a` then serves on in the same tenure, and that nobody has ended.
fn rides_out(cluster: &Cluster, fault: impl FnOnce(&[Process]) -> Result<()>) -> Result<()> {
    let runs = contenders(cluster, &["a", "b"])?;
    cluster.stands_by("b", "b")?;
    let (tenure, before) = (cluster.serves("a", now())?, state(cluster)?);
    fault(&runs)?;
    assert_eq!(cluster.serves("a", now())?, tenure);
    says(&runs[0], "resumed after")?;
    cluster.beats("b", 3)?;
    eventually("all is as it was", || Ok(state(cluster)? == before))?;
    assert_eq!(cluster.holders()?, ["a"]);
    Ok(())
}

/// Waits until it has been muted for this long.
pub fn muted_for(cluster: &Cluster, host: &str, span: Duration) -> Result<()> {
    let is_muted = || {
        Ok(cluster.status(host)?["members"]
            .to_string()
            .contains(r#""cause":"muted""#))
    };
    eventually("its member is muted", is_muted)?;
    let until = now() + span;
    poll("it stays muted", span + PATIENCE, || {
        ensure!(is_muted()?, "it is muted no longer");
        Ok(now() >= until)
    })
}

fn outage(cluster: &Cluster, span: Duration) -> Result<()> {
    cluster.lab.blackout()?;
    muted_for(cluster, "a", Duration::ZERO)?;
    let muted = now();
    muted_for(cluster, "a", span)?;
    let writes = cluster.history()?.writes().to_vec();
    assert!(writes.iter().all(|it| it.time < muted), "it spoke");
    cluster.lab.heal()
}

#[test]
fn a_total_outage_moves_nothing() -> Result<()> {
    let cluster = Cluster::quorum()?;
    rides_out(&cluster, |_| outage(&cluster, TIMEOUT * 3))
}

#[test]
fn an_operator_can_see_that_the_holder_is_muted_and_why() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let _runs = contenders(&cluster, &["a"])?;
    cluster.lab.blackout()?;
    muted_for(&cluster, "a", TIMEOUT)?;
    let shows = |host, command, text| Ok(cluster.output(host, &[command])?.1.contains(text));
    assert!(shows("a", "status", "a (muted)")? && shows("a", "status", "did not acknowledge")?);
    assert!(shows("a", "metrics", r#"role_held{role="db"} 0"#)?);
    eventually("b doubts it", || shows("b", "status", "a (suspect)"))?;
    assert_eq!(
        [cluster.is_dead("a", "a")?, cluster.is_dead("b", "a")?],
        [3, 3]
    );
    Ok(())
}

/// The control for this file.
#[test]
fn a_member_that_may_not_be_muted_ends_in_the_same_outage() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let runs = ["0s", "1s"].map(|it| cluster.witness("a", &["--name", it, "--max-mute", it]));
    eventually("both run", || Ok(state(&cluster)?.0.len() == 2))?;
    cluster.lab.blackout()?;
    for (run, was_muted) in runs.into_iter().zip([false, true]) {
        let run = run?;
        assert_eq!(exit_code(&run)?, 75);
        assert_eq!(run.has_said("muted and frozen"), was_muted);
        assert_eq!(run.has_said("for longer than --max-mute"), was_muted);
    }
    Ok(())
}

#[test]
fn nor_does_one_with_the_witness_down() -> Result<()> {
    let cluster = Cluster::quorum_on(three().family(Family::V6))?;
    rides_out(&cluster, |_| {
        cluster.host("c").crash()?;
        outage(&cluster, TIMEOUT * 3)
    })
}

/// By then the kernels have given up on their neighbours, and swept their slots twice.
#[test]
#[ignore = "it takes two minutes; run by `make test-long-outage`"]
fn nor_does_one_of_two_minutes() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let run = cluster.spawn("a", &["run", "--role", "db", "sleep", "1000"])?;
    says(&run, "holds the role")?;
    let before = state(&cluster)?;
    outage(&cluster, Duration::from_secs(125))?;
    says(&run, "resumed after")?;
    eventually("all is as it was", || Ok(state(&cluster)? == before))
}

#[test]
fn nor_does_a_stall_of_all_hosts() -> Result<()> {
    let cluster = Cluster::quorum()?;
    rides_out(&cluster, |runs| {
        let agents = cluster.agents();
        let all = || agents.values().map(|it| &**it).chain(runs);
        all().try_for_each(Process::freeze)?;
        (0..3).try_for_each(|_| cluster.mutes("a"))?;
        all().try_for_each(Process::thaw)
    })
}

#[test]
fn nor_does_an_outage_that_begins_during_an_upgrade() -> Result<()> {
    let cluster = Cluster::quorum()?;
    rides_out(&cluster, |_| {
        let mut command = cluster.command("a", &["agent", "--takeover"]);
        command.env("SAFETIMER_STOP_AT", "prepared");
        let next = cluster.host("a").spawn(&command)?;
        let stat = format!("/proc/{}/stat", next.pid());
        eventually("it has stopped", || {
            Ok(fs::read_to_string(&stat)?.contains(") T "))
        })?;
        cluster.lab.blackout()?;
        next.signal(Signal::SIGCONT)?;
        muted_for(&cluster, "a", TIMEOUT * 2)?;
        cluster.lab.heal()?;
        // It goes with the lab.
        std::mem::forget(next);
        Ok(())
    })
}

#[test]
fn a_muted_member_is_frozen_by_whichever_of_its_agent_and_run_is_awake() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let runs = contenders(&cluster, &["a"])?;
    let events = gated_cgroups(cluster.host("a"))?[0].join("cgroup.events");
    let becomes = |text| eventually(text, || Ok(fs::read_to_string(&events)?.contains(text)));
    for asleep in [&runs[0], &*cluster.agent("a")] {
        cluster.lab.blackout()?;
        asleep.freeze()?;
        becomes("frozen 1")?;
        asleep.thaw()?;
        cluster.lab.heal()?;
        becomes("frozen 0")?;
        cluster.serves("a", now())?;
    }
    assert_eq!(cluster.holders()?, ["a"]);
    Ok(())
}

#[test]
fn an_address_and_its_connections_outlast_a_switch_that_reboots() -> Result<()> {
    for family in [Family::V4, Family::V6] {
        let scene = Scene::quorum(family)?;
        let (holder, _standby) = (scene.hold("a")?, scene.stand("b")?);
        let listener = (scene.host("a")).enter(|| Ok(TcpListener::bind((scene.address, 0))?))?;
        let (mut server, mut client) = connect(&scene, &listener, scene.address)?;
        server.write_all(b"before, ")?;
        scene.lab.hosts().iter().try_for_each(|it| it.unplug())?;
        muted_for(&scene, "a", TIMEOUT * 2)?;
        server.write_all(b"during, ")?;
        let healed = now();
        scene.lab.hosts().iter().try_for_each(|it| it.plug())?;
        scene.announces("a", healed)?;
        server.write_all(b"after")?;
        drop(server);
        let mut text = String::new();
        client.read_to_string(&mut text)?;
        assert_eq!(text, "before, during, after");
        scene.takes_no_role("b", 3)?;
        assert!(!holder.has_said("fenced"));
    }
    Ok(())
}

#[test]
fn a_host_with_host_scope_speaks_again() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let run = cluster.spawn("a", &["run", "--scope", "host"])?;
    cluster.watch("b")?.wait("alive", "a")?;
    let _bystander = cluster.ungated_witness("a")?;
    cluster.serves("a", now())?;
    outage(&cluster, TIMEOUT * 2)?;
    cluster.serves("a", now())?;
    assert_eq!(cluster.status("a")?["fences"]["host_fenced"], false);
    says(&run, "resumed after").map(drop)
}

#[test]
fn time_spent_muted_counts_against_no_check_watchdog_or_deadline() -> Result<()> {
    let (kit, cluster) = (Kit::unpack("rust")?, Cluster::quorum()?);
    let app = kit.gated(&cluster, "a", &["--name", "app"])?;
    app.attach()?;
    // The check passes only while the service runs, and the service feeds its watchdog.
    let mark = cluster.host("a").dir().join("mark").display().to_string();
    let service = format!(
        r#"use IO::Socket::UNIX; $s = IO::Socket::UNIX->new(Type => SOCK_DGRAM, Peer => $ENV{{NOTIFY_SOCKET}});
           while (1) {{ $s->send("WATCHDOG=1"); open(F, ">{mark}"); select(undef, undef, undef, 0.02) }}"#
    );
    let check = format!("until rm {mark}; do sleep 0.02; done");
    let options = [
        "--watchdog",
        "2s",
        "--check",
        &check,
        "--check-timeout",
        "1500ms",
    ];
    let run = cluster.spawn(
        "a",
        &[&["run"], &options[..], &["perl", "-e", &service]].concat(),
    )?;
    cluster.watch("b")?.wait("alive", "a")?;
    app.expect("extend 4000", "ok")?;
    outage(&cluster, Duration::from_secs(7))?;
    app.expect("heartbeat", "ok true")?;
    // What was left of the deadline still counts.
    app.expect("acquire db", "ok")?;
    app.expect("end", "ok this member has ended (deadline)")?;
    assert!(run.has_said("resumed after") && run.status()?.is_none());
    Ok(())
}

#[test]
fn a_send_that_is_muted_does_not_fail() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let script = r#"use IO::Socket::INET; $| = 1; $s = IO::Socket::INET->new(Proto => "udp");
        $to = pack_sockaddr_in(9, inet_aton("SWITCH"));
        print "started\n"; while (1) { $s->send("x", 0, $to) or die $!; select(undef, undef, undef, 0.001) }"#;
    let script = script.replace("SWITCH", &cluster.lab.switch().address().to_string());
    let run = cluster.spawn("a", &["run", "perl", "-e", &script])?;
    says(&run, "started")?;
    // So that nobody freezes it.
    let agent = cluster.agent("a");
    cluster.lab.blackout()?;
    [&run, &*agent].into_iter().try_for_each(Process::freeze)?;
    cluster.mutes("a")?;
    [&run, &*agent].into_iter().try_for_each(Process::thaw)?;
    cluster.lab.heal()?;
    says(&run, "resumed after")?;
    assert!(run.status()?.is_none());
    Ok(())
}
