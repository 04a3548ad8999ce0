//! `status` says what is wrong first, on every host.

use safetimer_lab::now;

use super::*;
use crate::service::flag;

fn first_line(cluster: &Cluster, host: &str, text: &str) -> Result<String> {
    let said = answers(cluster, host, "status", (0, text))?;
    assert!(!said.contains("`safetimer status`"), "{said}");
    let first = said.lines().next().unwrap_or_default();
    assert!(first.contains(text), "{said}");
    Ok(first.into())
}

#[test]
fn it_opens_with_each_role_through_a_total_outage() -> Result<()> {
    let cluster = Cluster::quorum()?;
    answers(&cluster, "a", "status --check", (0, "No role is known"))?;
    let (primary, standby) = cluster.primary_and_standby()?;
    is_well(&cluster)?;
    let line = first_line(&cluster, "c", "OK: a has held `db` since ")?;
    assert!(line.ends_with("It could fail over to b."), "{line}");

    cluster.lab.blackout()?;
    let line = first_line(&cluster, "a", "DOWN: `db` has been muted on a since ")?;
    assert!(
        line.ends_with("Host a reaches 1 of 3 watchers, and needs 2."),
        "{line}"
    );
    first_line(&cluster, "b", "DOWN, or hidden from this host")?;
    answers(&cluster, "c", "status --check", (1, "reaches 1 of 3"))?;
    cluster.lab.heal()?;
    is_well(&cluster)?;

    standby.kill()?;
    first_line(&cluster, "c", "No other host has a standby")?;
    assert_eq!(cluster.output("c", &["forget", "db"])?.0, 1);
    primary.kill()?;
    first_line(&cluster, "c", "DOWN: nobody has held `db` since ")?;
    answers(&cluster, "b", "status --check", (1, "DOWN"))?;
    answers(&cluster, "c", "forget db", (0, "forgotten"))?;
    answers(&cluster, "b", "status --check", (0, "No role is known"))?;
    let _again = cluster.witness("b", &["--role", "db"])?;
    first_line(&cluster, "a", "AT RISK: b has held `db`").map(drop)
}

under_both_rules!(maintenance_is_told_from_a_broken_check);

fn maintenance_is_told_from_a_broken_check(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let _primary = cluster.witness("a", &["--role", "db"])?;
    cluster.serves("a", now())?;
    let (path, check) = flag(&cluster, "b");
    std::fs::remove_file(&path).ok();
    let _standby = cluster.spawn(
        "b",
        &[
            "run",
            "--role",
            "db",
            "--on-promote",
            "true",
            "--check",
            &check,
        ],
    )?;
    let said = answers(
        &cluster,
        "a",
        "status",
        (0, "The standby on b fails its check"),
    )?;
    assert!(said.contains("b (100, check failing)"), "{said}");
    std::fs::write(&path, "")?;
    is_well(&cluster)?;
    cluster.output("b", &["maintenance", "on"])?;
    answers(
        &cluster,
        "a",
        "status --check",
        (1, "The standby on b is in maintenance"),
    )?;
    answers(&cluster, "a", "status", (0, "(in maintenance)")).map(drop)
}

#[test]
fn a_witness_that_cannot_vote_shows_everywhere_and_does_block_a_failover() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let (_primary, standby) = cluster.primary_and_standby()?;
    is_well(&cluster)?;
    cluster.agent("c").freeze()?;
    answers(
        &cluster,
        "a",
        "status --check",
        (1, "The agent on c is frozen or stuck"),
    )?;
    cluster.agent("c").thaw()?;
    is_well(&cluster)?;

    protect_disk(&cluster, "c", true)?;
    // One that stood by before has had its epoch stored already.
    standby.kill()?;
    let standby = cluster.witness("b", &["--role", "db"])?;
    says(&standby, "standing by")?;
    for host in ["a", "b", "c"] {
        answers(
            &cluster,
            host,
            "status --check",
            (1, "Read-only file system"),
        )?;
        answers(&cluster, host, "status", (0, "TROUBLE on c"))?;
        assert!(
            cluster
                .output(host, &["doctor"])?
                .1
                .contains("Read-only file system")
        );
    }
    cluster.host("a").crash()?;
    cluster.takes_no_role("b", 4)?;
    answers(&cluster, "b", "status", (0, "DOWN: nobody has held `db`"))?;
    protect_disk(&cluster, "c", false)?;
    cluster.serves("b", now()).map(drop)
}

#[test]
fn a_switchover_says_if_preemption_will_undo_it() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let eager = [
        "--role",
        "db",
        "--priority",
        "200",
        "--preempt",
        "--preempt-delay",
        "1min",
    ];
    let _first = cluster.witness("a", &eager)?;
    cluster.serves("a", now())?;
    let _second = cluster.witness("b", &["--role", "db"])?;
    is_well(&cluster)?;
    answers(
        &cluster,
        "c",
        "switchover db --to b",
        (0, "It will not stay there: a has --preempt"),
    )?;
    is_well(&cluster)?;
    let (code, said) = cluster.output("c", &["switchover", "db"])?;
    assert!(code == 0 && !said.contains("preempt"), "{said}");
    Ok(())
}

#[test]
fn a_service_that_never_gets_well_is_never_ok_and_its_outage_adds_up() -> Result<()> {
    let cluster = Cluster::start()?;
    let check = [
        "--check",
        "crul",
        "--check-interval",
        "10ms",
        "--grace",
        "300ms",
        "--max-backoff",
        "100ms",
    ];
    let _run = cluster.witness("a", &[&["--role", "db"], &check[..]].concat())?;
    answers(&cluster, "b", "status", (0, "STARTING: a has taken `db`"))?;
    let since = || anyhow::Ok(cluster.status("b")?["overview"][0]["since"].take());
    let first = since()?;
    answers(&cluster, "b", "status", (0, "FLAPPING"))?;
    answers(
        &cluster,
        "b",
        "history",
        (0, "restart on a, where it has not been healthy"),
    )?;
    assert!(first.is_string() && since()? == first);
    Ok(())
}

#[test]
fn members_of_a_role_with_different_addresses_are_warned_of() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let start = |host, [one, other]: [&str; 2]| {
        cluster.spawn(
            host,
            &["run", "--role", "db", "--address", one, "--address", other],
        )
    };
    let [x, y, z] = [100, 101, 110].map(|it| format!("198.51.100.{it}/24"));
    let _same = [start("a", [&x, &y])?, start("b", [&y, &x])?];
    is_well(&cluster)?;
    assert!(!cluster.output("c", &["status"])?.1.contains("different"));
    let _typo = start("c", [&x, &z])?;
    answers(
        &cluster,
        "a",
        "status",
        (0, " and c have different addresses"),
    )
    .map(drop)
}

#[test]
fn a_switchover_to_a_frozen_standby_is_not_called_a_success() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let _holder = cluster.witness("a", &["--role", "db"])?;
    cluster.serves("a", now())?;
    let standby = cluster.witness("b", &["--role", "db"])?;
    is_well(&cluster)?;
    standby.signal(Signal::SIGSTOP)?;
    let (code, said) = cluster.output("a", &["switchover", "db"])?;
    assert!(code == 1 && said.contains("lost it before"), "{said}");
    Ok(())
}

#[test]
fn a_watcher_that_alone_does_not_hear_the_holder_reports_no_outage() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let _runs = cluster.primary_and_standby()?;
    is_well(&cluster)?;
    cluster.lab.cut(&[("a", "c"), ("c", "a")])?;
    eventually("c has its doubts", || {
        let status = cluster.status("c")?;
        let mut members = status["members"].as_array().into_iter().flatten();
        Ok(members.any(|it| it["host"] == "a" && it["verdict"] == "suspect"))
    })?;
    first_line(&cluster, "c", "a has held `db`").map(drop)
}
