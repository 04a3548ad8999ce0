//! `pause`: checks end nobody and nothing preempts, but leases bind.

use std::fs;

use safetimer_lab::now;

use super::*;
use crate::service::flag;

#[test]
fn a_holder_outlives_its_check_and_a_preemptor_through_restarts_until_it_ends() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let (path, check) = flag(&cluster, "a");
    fs::write(&path, "")?;
    let holder = cluster.witness(
        "a",
        &[
            "--role",
            "db",
            "--check",
            &check,
            "--check-interval",
            "10ms",
        ],
    )?;
    cluster.serves("a", now())?;
    answers(&cluster, "c", "pause on bd", (1, "no role bd"))?;
    answers(&cluster, "c", "pause on db", (0, "db is paused"))?;
    says(&holder, "paused")?;
    fs::remove_file(&path)?;
    says(&holder, "keeps failing")?;
    answers(&cluster, "c", "status", (0, "NOT SERVING"))?;
    let _rival = cluster.witness("b", &["--role", "db", "--priority", "200", "--preempt"])?;
    answers(
        &cluster,
        "b",
        "status --check",
        (1, "PAUSED: a has held `db`"),
    )?;

    answers(&cluster, "a", "reload", (0, ""))?;
    cluster.stop_agent("c")?;
    fs::remove_dir_all(cluster.state_dir("c"))?;
    cluster.start_agent("c")?;
    answers(&cluster, "c", "status", (0, "PAUSED"))?;
    // As a debugger would.
    kill(command_of(&holder)?, Signal::SIGSTOP)?;
    cluster.takes_no_role("b", 3)?;
    kill(command_of(&holder)?, Signal::SIGCONT)?;
    cluster.serves("a", now())?;
    assert_eq!(cluster.holders()?, ["a"]);

    answers(&cluster, "b", "pause off", (0, "no longer paused"))?;
    cluster.serves("b", now()).map(drop)
}

under_both_rules!(a_standby_that_fails_leaves_the_line_and_a_lost_host_still_fails_over);

fn a_standby_that_fails_leaves_the_line_and_a_lost_host_still_fails_over(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let _holder = cluster.witness("a", &["--role", "db"])?;
    cluster.serves("a", now())?;
    let (path, check) = flag(&cluster, "b");
    fs::write(&path, "")?;
    let warm = [
        "run",
        "--role",
        "db",
        "--on-promote",
        "true",
        "--check",
        &check,
        "--check-interval",
        "10ms",
    ];
    let standby = cluster.spawn("b", &[&warm[..], &["sleep", "120"]].concat())?;
    is_well(&cluster)?;
    let process = command_of(&standby)?;
    answers(&cluster, "a", "pause on", (0, "every member is paused"))?;
    says(&standby, "paused")?;
    fs::remove_file(&path)?;
    answers(&cluster, "b", "status", (0, "b (100, check failing)"))?;

    cluster.agent("a").freeze()?;
    answers(&cluster, "b", "is-dead a", (0, ""))?;
    cluster.takes_no_role("b", 3)?;
    fs::write(&path, "")?;
    says(&standby, "hook succeeded")?;
    assert!(is_running(process));
    Ok(())
}

#[test]
fn a_watchdog_is_overlooked_only_while_it_lasts() -> Result<()> {
    let cluster = Cluster::start()?;
    answers(&cluster, "b", "pause on", (0, ""))?;
    let watch = cluster.watch("b")?;
    let run = cluster.spawn("a", &["run", "--watchdog", "100ms", "sleep", "120"])?;
    says(&run, "paused")?;
    cluster.spares(&watch, "a", 2)?;
    answers(&cluster, "b", "pause off", (0, ""))?;
    assert_eq!(watch.wait("dead", "a")?["cause"], "watchdog");
    Ok(())
}

#[test]
fn an_order_that_reaches_nobody_says_so_and_arrives_later() -> Result<()> {
    let cluster = Cluster::quorum()?;
    cluster.lab.partition(&["c"])?;
    answers(
        &cluster,
        "c",
        "pause on",
        (1, "only this host has the order"),
    )?;
    cluster.lab.heal()?;
    answers(&cluster, "a", "status", (0, "Every member is paused")).map(drop)
}
