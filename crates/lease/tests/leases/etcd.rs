//! What is particular to etcd, and the options of `run` that need only one coordinator to show.

use std::fs;

use anyhow::{Context, Result};
use safetimer_lab::Signal;

use crate::both::Meddler;
use crate::candidate::Contest;
use crate::servers::{MEMBERS, SHARED, Servers};
use crate::{PATIENCE, says};

pub const MEDDLER: Meddler = Meddler {
    delete: |it| meddle(it, &format!("del --prefix /safetimer/{}/", it.role)),
    overwrite: |it| {
        meddle(it, &format!("put /safetimer/{}/record {{}}", it.role))?;
        meddle(it, &format!("put /safetimer/{}/holder x", it.role))?;
        meddle(it, &format!("del /safetimer/{}/holder", it.role))
    },
};

fn meddle(contest: &Contest, words: &str) -> Result<()> {
    contest.servers.etcdctl(words).map(drop)
}

pub fn contest(role: &str) -> Result<Contest<'static>> {
    Contest::new(&SHARED, role, SHARED.lease(&MEMBERS))
}

/// The control for `frozen_supervision_lets_no_write_out`.
#[test]
#[ignore = "run by `make test-leases`"]
fn a_frozen_etcdctl_lock_lets_writes_out() -> Result<()> {
    let contest = contest("control")?;
    let mut lock = SHARED.etcdctl_command("lock --ttl 4 control --");
    lock.args(contest.writer());
    let a = contest.spawn("a", &lock)?;
    contest.writes.await_writers(1)?;
    let _b = contest.spawn("b", &lock)?;
    a.freeze()?;
    contest.writes.await_writers(2)?;
    let stale = contest.writes.stale();
    println!("`etcdctl lock` let {stale} writes through during its successor's first 500");
    assert!(stale >= 200, "only {stale}");
    Ok(())
}

#[test]
#[ignore = "run by `make test-leases`"]
fn a_revoked_lease_is_waited_out_by_a_member_that_never_saw_it() -> Result<()> {
    let contest = contest("revoked")?;
    let a = contest.holder("a", "--lease-term 12s")?;
    a.freeze_supervision()?;
    let key = SHARED.etcdctl("get /safetimer/revoked/holder -w json")?;
    let lease = serde_json::from_str::<serde_json::Value>(&key)?["kvs"][0]["lease"].as_i64();
    SHARED.etcdctl(&format!("lease revoke {:x}", lease.context("no lease")?))?;
    contest.succeeds(&a, &contest.enter("b", "--lease-term 3s")?)?;
    a.thaw_supervision()
}

#[test]
#[ignore = "run by `make test-leases`"]
fn a_holder_outlives_the_leader() -> Result<()> {
    let servers = Servers::start(false)?;
    let (leader, mut order) = (servers.leader()?, MEMBERS);
    order.rotate_left(leader);
    let contest = Contest::new(&servers, "db", servers.lease(&order))?;
    let a = contest.holder("a", "--lease-term 12s")?;
    let b = contest.standby("b", "")?;
    // Silence is harder to get past than a refused connection.
    servers.members[leader].freeze()?;
    says(&a, "no answer in")?;
    says(&a, " answers")?;
    contest
        .writes
        .go_on_for(std::time::Duration::from_secs(10))?;
    assert!(!a.has_said("fenced") && !b.has_said("took the lease"));
    a.signal(Signal::SIGTERM)?;
    contest.succeeds(&a, &b)
}

#[test]
#[ignore = "run by `make test-leases`"]
fn a_holder_that_is_cut_off_with_the_leader_is_fenced() -> Result<()> {
    let servers = Servers::start(false)?;
    let mut order = MEMBERS;
    order.rotate_left(servers.leader()?);
    let contest = Contest::new(&servers, "db", servers.lease(&order))?;
    let (a, b) = (contest.holder("a", "")?, contest.standby("b", "")?);
    servers.lab.partition(&["a", order[0]])?;
    says(&a, "demoted: lease-lapsed")?;
    contest.succeeds(&a, &b)?;
    servers.lab.heal()?;
    says(&a, "the lease is held by").map(drop)
}

#[test]
#[ignore = "run by `make test-leases`"]
fn certificates_and_passwords_are_used_and_not_shown() -> Result<()> {
    let servers = Servers::start(true)?;
    for words in [
        "user add root:unused",
        "user add app:hunter2",
        "role add app",
        "role grant-permission --prefix app readwrite /safetimer/",
        "user grant-role app app",
        "user grant-role root root",
        "auth enable",
    ] {
        servers.etcdctl(words)?;
    }
    fs::write(servers.files().join("right"), "\u{feff}hunter2\r\n")?;
    fs::write(servers.files().join("wrong"), "hunter3\n")?;
    let contest = Contest::new(&servers, "db", servers.lease(&MEMBERS))?;
    let nobody = "--lease-ca ca.pem --lease-cert nobody.pem --lease-key nobody.key";
    let login = format!("{nobody} --lease-user app --lease-password-file");
    for (options, complaint) in [
        ("--lease-ca stranger.pem", "invalid peer certificate"),
        (nobody, "permission denied"),
        (&format!("{login} wrong"), "authentication failed"),
    ] {
        let refused = contest.enter("a", options)?;
        says(&refused, complaint)?;
        assert!(!refused.has_said("hunter") && !refused.has_said("serving"));
    }
    let a = contest.holder("a", &format!("{login} right"))?;
    let b = contest.standby("b", &nobody.replace("nobody", "root"))?;
    a.signal(Signal::SIGTERM)?;
    contest.succeeds(&a, &b)
}

#[test]
#[ignore = "run by `make test-leases`"]
fn a_failed_check_or_watchdog_gives_the_role_up() -> Result<()> {
    let contest = contest("health")?;
    let mut run = contest.run("a", "--check-timeout 10s");
    run.args(["--check", "test ! -e sick", "--"]);
    let a = contest.spawn("a", run.args(contest.writer()))?;
    contest.writes.await_writers(1)?;
    let b = contest.standby("b", "--watchdog 5s")?;
    fs::write(SHARED.files().join("sick"), "")?;
    says(&a, "demoted: check-failed")?;
    contest.succeeds(&a, &b)?;
    says(&b, "demoted: watchdog").map(drop)
}

#[test]
#[ignore = "run by `make test-leases`"]
fn a_warm_standby_has_the_network_and_is_promoted() -> Result<()> {
    let contest = contest("warm")?;
    let a = contest.holder("a", "")?;
    let replication = self::contest("unused")?;
    let mut run = contest.run("b", "");
    let promote = "echo serving warm as 0 in epoch $SAFETIMER_EPOCH";
    run.args(["--on-promote", promote, "--"]);
    let b = contest.spawn("b", run.args(&replication.writer()[4..]))?;
    replication.writes.await_writers(1)?;
    assert!(!b.has_said("serving"));
    a.signal(Signal::SIGTERM)?;
    assert!(b.epoch()? > a.epoch()?);
    Ok(())
}

#[test]
#[ignore = "run by `make test-leases`"]
fn a_command_runs_as_its_user_and_is_started_again() -> Result<()> {
    let contest = contest("user")?;
    let mut run = contest.run("a", "--user 65534");
    run.args(["sh", "-c", "echo ran as $(id -u); exit 3"]);
    let a = contest.spawn("a", &run)?;
    let first = says(&a, "ran as 65534")?.time;
    says(&a, "the command exited with code 3")?;
    a.wait_for_line(|it| it.time > first && it.text == "ran as 65534", PATIENCE)?;
    Ok(())
}

#[test]
#[ignore = "run by `make test-leases`"]
fn teardown_stops_a_holder_in_order_and_destroys_an_orphan() -> Result<()> {
    let contest = contest("teardown")?;
    let teardown = |host| {
        let host = SHARED.lab.host(host);
        let mut command = std::process::Command::new(crate::safetimer());
        command.args(["--config", "/nonexistent", "teardown", "--run-dir"]);
        crate::servers::output(host, command.arg(host.dir().join(&contest.role)))
    };
    let (a, b) = (contest.holder("a", "")?, contest.standby("b", "")?);
    teardown("a")?;
    assert_eq!(a.traces(), 0);
    assert_eq!(a.wait(PATIENCE)?.code(), Some(128 + 15));
    says(&a, "demoted: left")?;
    contest.succeeds(&a, &b)?;

    let (keeper, command) = (b.keeper()?, b.command()?);
    b.freeze()?;
    nix::sys::signal::kill(keeper, Signal::SIGKILL)?;
    b.kill()?;
    assert_eq!(b.traces(), 2);
    teardown("b")?;
    assert_eq!(b.traces(), 0);
    crate::eventually("the orphan to die", || {
        !safetimer_lab::cluster::is_running(command)
    })
}
