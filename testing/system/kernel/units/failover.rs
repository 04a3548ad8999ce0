//! What moves a unit's role, judged from the wire.

use anyhow::Result;
use safetimer_lab::now;

use super::site::Site;
use crate::harness::*;

/// It forks, changes its user, and leaves its children to outlive it.
const FORKING: &str = "Type=forking\nUser=nobody\nKillMode=process\nRestart=always\nRestartSec=0
ExecStart=/bin/sh -c 'WITNESS &'";

#[test]
#[ignore = "`make test-units` runs it"]
fn a_failure_a_stop_a_restart_and_a_freeze_each_move_the_role() -> Result<()> {
    let site = Site::pair(FORKING, "")?;
    let (mut holder, mut standby) = ("a", "b");
    let mut expected = vec![holder];
    for (fault, cause) in [
        ("systemctl kill -s KILL db", "exited"),
        ("systemctl stop db", "exited"),
        ("systemctl restart db", "exited"),
        ("systemctl kill -s STOP db", "frozen"),
        (
            "systemctl kill -s KILL safetimer-member@db",
            "supervisor-gone",
        ),
        ("safetimer switchover db", "handed-over"),
    ] {
        site.stands_by(standby)?;
        let watch = site.cluster.watch("c")?;
        watch.wait("alive", &format!("db@{holder}"))?;
        site.sh(holder, fault)?;
        let dead = watch.wait("dead", &format!("db@{holder}"))?;
        assert_eq!(dead["cause"], cause, "{fault}");
        site.cluster.serves(standby, now())?;
        (holder, standby) = (standby, holder);
        expected.push(holder);
    }
    assert_eq!(site.cluster.holders()?, expected);
    Ok(())
}

#[test]
#[ignore = "`make test-units` runs it"]
fn the_gate_alone_mutes_a_unit_while_run_and_the_agent_are_frozen() -> Result<()> {
    let site = Site::pair("Restart=always\nExecStart=WITNESS", "")?;
    site.signal_daemons("a", "STOP")?;
    site.cluster.serves("b", now())?;
    site.cluster.mutes("a")?;
    site.sh("a", "systemctl daemon-reload; systemctl daemon-reexec")?;
    site.cluster.mutes("a")?;
    site.sh("a", "systemctl restart db")?;
    site.cluster.beats("b", 1)?;
    site.signal_daemons("a", "CONT")?;
    site.stands_by("a")?;
    assert_eq!(site.cluster.holders()?, ["a", "b"]);

    // With no gate, the same unit is heard beside the holder.
    site.sh(
        "a",
        "systemctl disable --now safetimer-member@db; systemctl start db",
    )?;
    site.cluster.serves("a", now())?;
    site.cluster.serves("b", now())?;
    assert_ne!(site.cluster.history()?.overlaps(), []);
    Ok(())
}

#[test]
#[ignore = "`make test-units` runs it"]
fn what_systemd_starts_after_the_members_end_is_muted() -> Result<()> {
    let settings = "ExecStart=WITNESS\nExecStopPost=-/bin/sh -c 'sleep 0.3; timeout 1 WITNESS; touch /run/tidy'";
    let site = Site::pair(settings, "")?;
    site.sh(
        "a",
        "systemctl kill --kill-who main -s STOP safetimer-member@db",
    )?;
    site.sh("a", "kill -KILL $(pgrep -f '^safetimer launch')")?;
    site.cluster.serves("b", now())?;
    site.host("a").until("test -e /run/tidy")?;
    assert_eq!(site.cluster.holders()?, ["a", "b"]);
    Ok(())
}

#[test]
#[ignore = "`make test-units` runs it"]
fn a_stop_is_the_units_own_and_a_failing_check_does_not_cut_it_short() -> Result<()> {
    let settings = "ExecStartPre=touch /run/up\nExecStart=WITNESS
ExecStop=/bin/sh -c 'rm /run/up; sleep 2; echo saved in $SAFETIMER_EPOCH >>/run/saves'";
    let site = Site::pair(settings, "--check 'test -e /run/up'")?;
    site.sh(
        "a",
        "safetimer switchover db; grep -E 'saved in [0-9]+' /run/saves",
    )?;
    site.stands_by("a")?;
    site.cluster.serves("b", now())?;
    site.host("b").until("systemctl is-active db")?;
    site.sh("b", "systemctl stop db; grep saved /run/saves")?;
    site.cluster.serves("a", now())?;
    site.stands_by("b")?;

    // Only the agent is there to ask for the stop.
    site.host("a").until("systemctl is-active db")?;
    site.sh(
        "a",
        "systemctl kill --kill-who main -s STOP safetimer-member@db",
    )?;
    site.sh("b", "safetimer switchover db")?;
    assert_eq!(site.sh("a", "wc -l </run/saves")?, "2");
    site.cluster.serves("b", now())?;
    assert_eq!(site.cluster.holders()?, ["a", "b", "a", "b"]);
    Ok(())
}

#[test]
#[ignore = "`make test-units` runs it"]
fn a_warm_unit_is_promoted_only_once_it_has_started() -> Result<()> {
    let site = Site::start(&["a", "b"])?;
    for name in ["a", "b"] {
        site.add_service(name, "ExecStartPre=sleep 1\nExecStart=sleep 300")?;
        let hook = "pgrep -fx sleep.300 && echo promoted as $(id -un)";
        site.protect(
            name,
            &format!("--unit db --user nobody --on-promote '{hook}'"),
        )?;
        site.logs("a", "promoted as nobody")?;
    }
    let main = "systemctl show --value -p MainPID db";
    let before = site.sh("b", main)?;
    site.stands_by("b")?;
    site.cluster.host("a").crash()?;
    site.logs("b", "promoted as nobody")?;
    assert_eq!(site.sh("b", main)?, before);
    Ok(())
}

#[test]
#[ignore = "`make test-units` runs it"]
fn an_outage_an_upgrade_and_a_slow_start_end_nothing() -> Result<()> {
    let settings = "ExecStartPre=sleep 3\nExecStart=WITNESS\nExecReload=touch /run/reloaded";
    let site = Site::pair(settings, "--check 'pgrep -x safetimer-tools'")?;
    site.cluster.lab.blackout()?;
    site.logs("a", "muted and frozen")?;
    // It stands still, and yet systemd can start a process beside it.
    site.host("a")
        .until("ps -o state= -C safetimer-tools | grep -x T")?;
    site.sh("a", "timeout 20 systemctl reload db")?;
    site.cluster.lab.heal()?;
    site.logs("a", "resumed after")?;
    site.sh(
        "a",
        "systemctl reload safetimer db; rm /run/reloaded; systemctl daemon-reexec",
    )?;
    site.sh(
        "a",
        "systemctl kill --kill-who main -s HUP safetimer-member@db",
    )?;
    site.host("a").until("test -e /run/reloaded")?;
    site.cluster.serves("a", now())?;
    assert_eq!(site.cluster.holders()?, ["a"]);
    site.stands_by("b")?;
    site.sh("a", "safetimer switchover db")?;
    site.cluster.serves("b", now())?;
    site.stands_by("a")
}

#[test]
#[ignore = "`make test-units` runs it"]
fn a_unit_that_cannot_start_or_has_no_process_left_gives_the_role_up() -> Result<()> {
    let site = Site::start(&["a"])?;
    site.add_service("a", "Type=exec\nExecStart=/no/such/program")?;
    site.protect("a", "--unit db --max-backoff 300ms")?;
    site.logs("a", "db.service has failed, with the result `exit-code`")?;
    site.add_service(
        "a",
        "ExecStart=WITNESS\n[Unit]\nConditionPathExists=/nowhere",
    )?;
    site.logs("a", "a condition of db.service is not met")?;
    // As systemd wraps an init script.
    let script = "Type=forking\nRemainAfterExit=yes\nGuessMainPID=no\nExecStart=sh -c 'WITNESS &'";
    site.add_service("a", script)?;
    site.cluster.serves("a", now())?;
    site.host("a").until("systemctl is-active db")?;
    site.sh("a", "systemctl kill -s KILL db")?;
    site.logs("a", "every process of db.service has exited")?;
    eventually("it serves again", || Ok(site.cluster.holders()?.len() > 1))
}

#[test]
#[ignore = "`make test-units` runs it"]
fn in_a_pause_the_holder_is_stopped_and_started_by_hand_behind_its_gate() -> Result<()> {
    let site = Site::pair("ExecStart=WITNESS", "--check 'pgrep -x safetimer-tools'")?;
    site.host("a").until("safetimer status --check")?;
    site.sh("b", "safetimer pause on db; systemctl start db")?;
    site.logs("a", "paused")?;
    site.host("a")
        .until("test -e /run/safetimer-units/db.service.may-start")?;
    site.sh("a", "systemctl stop db")?;
    site.logs("a", "keeps failing")?;
    for verb in ["start", "restart"] {
        site.sh("a", &format!("systemctl {verb} db"))?;
        site.cluster.serves("a", now())?;
    }
    site.sh("a", "safetimer pause off")?;
    site.logs("a", "the pause is over")?;
    site.cluster.beats("a", 1)?;
    site.cluster.serves("a", now())?;
    assert_eq!(site.cluster.holders()?, ["a", "a", "a"]);

    site.sh("a", "safetimer pause on")?;
    site.host("a")
        .until("test -e /run/safetimer-units/db.service.may-start")?;
    site.signal_daemons("a", "STOP")?;
    site.cluster.serves("b", now())?;
    site.sh("a", "systemctl restart db")?;
    site.cluster.mutes("a")?;
    assert_eq!(site.cluster.holders()?, ["a", "a", "a", "b"]);
    Ok(())
}

#[test]
#[ignore = "`make test-units` runs it"]
fn a_warm_standby_that_is_restarted_in_a_pause_must_pass_its_check_anew() -> Result<()> {
    let site = Site::start(&["a", "b"])?;
    for name in ["a", "b"] {
        site.add_service(name, "ExecStart=sleep 300\nExecStop=rm /run/fit")?;
        site.sh(name, "touch /run/fit")?;
        site.protect(
            name,
            "--unit db --on-promote true --check 'test -e /run/fit' --check-fall 1000",
        )?;
        site.logs("a", "hook succeeded")?;
    }
    site.stands_by("b")?;
    site.sh("b", "safetimer pause on")?;
    site.host("b")
        .until("test -e /run/safetimer-units/db.service.may-start")?;
    site.sh("b", "systemctl restart db")?;
    site.host("a")
        .until("safetimer status | grep 'b (100, check failing)'")?;
    site.sh("b", "touch /run/fit")?;
    site.stands_by("b")
}
