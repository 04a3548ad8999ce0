//! `--check-fall` and `--check-rise`.

use std::fs;

use std::time::Duration;

use anyhow::Result;
use safetimer_lab::now;

use super::{PATIENT, Puppet, QUICK, address_only};
use crate::harness::*;
use crate::service::{checks_again, count, flag};

#[test]
fn only_failures_in_a_row_end_a_member() -> Result<()> {
    let cluster = Cluster::quorum()?;
    for (host, fall, results) in [
        ("a", &[][..], "+-+--+--"),
        ("b", &["--check-fall", "1"], "++"),
        ("c", &["--check-fall", "5"], "+----"),
    ] {
        let mut check = Puppet::new(&cluster, host)?;
        let run = cluster.witness(host, &[&check.options(), fall].concat())?;
        check.play(results)?;
        check.is_asked()?;
        cluster.serves(host, now())?;
        check.play("-")?;
        assert_eq!(exit_code(&run)?, 75);
        says(&run, "failed: exit status: 1")?;
    }
    Ok(())
}

#[test]
fn a_slow_check_is_one_failure() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let mut check = Puppet::new(&cluster, "a")?;
    let run = cluster.witness("a", &["--check", &check.command, "--grace", "1min"])?;
    check.play("+")?;
    check.played += 2;
    check.play("+")?;
    says(&run, "no answer in 1000 ms")?;
    says(&run, "passes again")?;
    cluster.serves("a", now()).map(drop)
}

#[test]
fn failures_in_the_grace_do_not_count() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let mut check = Puppet::new(&cluster, "a")?;
    let run = cluster.witness("a", &[&check.options()[..], &["--grace", "1h"]].concat())?;
    check.play("-----+---")?;
    assert_eq!(exit_code(&run)?, 75);
    says(&run, "3 times in a row").map(drop)
}

#[test]
fn one_pass_makes_a_new_member_ready_and_one_that_has_failed_needs_rise() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let mut check = Puppet::new(&cluster, "a")?;
    let run = address_only(&cluster, "a", &check.options())?;
    check.play("+")?;
    says(&run, "holds the role")?;
    // The first of these may have begun while it stood by, when a failure would not count.
    check.play("+---+-+")?;
    check.is_asked()?;
    cluster.takes_no_role("a", 2)?;
    check.play("+")?;
    eventually("it is back", || Ok(count(&run, "holds the role") == 2))
}

#[test]
fn a_warm_standby_that_starts_badly_needs_rise() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let mut check = Puppet::new(&cluster, "a")?;
    let warm = ["--role", "db", "--on-promote", ":", "--check-rise", "3"];
    let run = cluster.witness("a", &[&check.options()[..], &warm].concat())?;
    check.play("-++----++")?;
    check.is_asked()?;
    cluster.takes_no_role("a", 2)?;
    check.play("+")?;
    says(&run, "holds the role")?;
    assert_eq!(count(&run, "fenced"), 0);
    Ok(())
}

#[test]
fn a_standby_that_has_begun_to_fail_takes_the_role_and_keeps_its_count() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let holder = address_only(&cluster, "a", &[])?;
    says(&holder, "holds the role")?;
    let mut check = Puppet::new(&cluster, "b")?;
    let standby = address_only(&cluster, "b", &check.options())?;
    check.play("+--")?;
    check.is_asked()?;
    holder.kill()?;
    says(&standby, "holds the role")?;
    // The check that was under way had been told that it stood by.
    check.play("-")?;
    check.is_asked()?;
    check.play("-")?;
    says(&standby, "3 times in a row").map(drop)
}

#[test]
fn a_frozen_run_has_its_member_ended_after_fall_rounds() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let (watch, (flag, check)) = (cluster.watch("b")?, flag(&cluster, "a"));
    std::fs::write(&flag, "")?;
    let run = cluster.witness("a", &["--check", &check])?;
    checks_again(&flag)?;
    let since = now();
    checks_again(&flag)?;
    run.freeze()?;
    let dead = watch.wait("dead", "a")?;
    assert_eq!(dead["cause"], "check-failed");
    assert!(time_of(&dead) > since + Duration::from_millis(1250) * 3);
    Ok(())
}

#[test]
fn senseless_settings_are_refused() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let refuses = |options: &[&str], message: &str| {
        let (code, text) = cluster.output("a", &[&["run"], options, &["true"]].concat())?;
        assert!(code == 125 && text.contains(message), "{options:?}: {text}");
        anyhow::Ok(())
    };
    for flag in ["--check-fall", "--check-rise"] {
        refuses(&[flag, "2"], "--check <CMD>")?;
        for value in ["0", "-1", "1001", "99999999999999999999", "2s"] {
            refuses(&["--check", "true", flag, value], "from 1 to 1000")?;
        }
    }
    refuses(&["--check", " "], "--check is empty")?;
    let most = ["--check", "true", "--check-fall", "1000"];
    let options = [&["run"][..], &most, &QUICK, &PATIENT, &["true"]].concat();
    assert_eq!(cluster.output("a", &options)?.0, 0);
    Ok(())
}

#[test]
fn a_check_is_told_whether_its_member_stands_by_is_promoted_or_holds() -> Result<()> {
    let cluster = Cluster::start()?;
    let dir = cluster.host("a").dir().display();
    let check = format!("echo $SAFETIMER_STATE >>{dir}/states");
    let hook = format!("until grep -q promoting {dir}/states; do sleep 0.01; done");
    let run = [
        "run",
        "--role",
        "db",
        "--check",
        &check,
        "--on-promote",
        &hook,
    ];
    let _run = cluster.spawn(
        "a",
        &[&run[..], &QUICK, &PATIENT, &["sleep", "120"]].concat(),
    )?;
    let mut states = Vec::new();
    eventually("a check has run on the holder", || {
        let text = fs::read_to_string(format!("{dir}/states")).unwrap_or_default();
        states = Vec::from_iter(text.lines().map(String::from));
        Ok(text.contains("holder"))
    })?;
    states.dedup();
    assert_eq!(states, ["standby", "promoting", "holder"]);
    Ok(())
}
