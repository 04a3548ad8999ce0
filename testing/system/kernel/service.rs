//! Hooks, warm standbys and back-off.

mod drains;
pub mod escapes;
mod frozen;
pub mod stops;
mod switchovers;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::kill;
use nix::unistd::Pid;
use safetimer_lab::witness::Sink;
use safetimer_lab::{Line, Process, Signal, now};

use crate::harness::*;

under_both_rules!(
    a_warm_standby_is_promoted_in_place_and_restarts_after_losing_the_role,
    the_promote_hook_is_muted_by_the_fence,
    hooks_run_as_the_user_and_need_no_privilege,
    a_promote_hook_that_fails_or_hangs_ends_the_member,
    a_frozen_run_does_not_lift_the_hooks_timeout,
    a_promote_hook_that_has_succeeded_leaves_no_deadline,
    the_demote_hook_runs_without_an_agent_and_is_bounded,
    a_service_that_keeps_failing_backs_off,
    a_member_with_no_command_follows_its_check,
);

const DEMOTE: &str = "echo demoted: $SAFETIMER_CAUSE";

/// Runs a script for the role `db`.
fn db(cluster: &Cluster, host: &str, options: &[&str], script: &str) -> Result<Process> {
    let command = ["--", "sh", "-c", script];
    cluster.spawn(
        host,
        &[&["run", "--role", "db"], options, &command].concat(),
    )
}

pub fn says_after(process: &Process, since: Duration, text: &str) -> Result<Line> {
    let wanted = |line: &Line| line.time > since && line.text.contains(text);
    process.wait_for_line(wanted, PATIENCE)
}

pub fn count(process: &Process, text: &str) -> usize {
    let lines = process.lines();
    lines.iter().filter(|it| it.text.contains(text)).count()
}

/// The process id at the end of a line.
fn pid_in(line: &Line) -> Result<Pid> {
    Ok(Pid::from_raw(
        line.text.rsplit(' ').next().unwrap().parse()?,
    ))
}

/// A file, and a check that passes while it exists.
pub fn flag(cluster: &Cluster, host: &str) -> (PathBuf, String) {
    let path = cluster.host(host).dir().join("healthy");
    let check = format!("echo >>{0}.checks; test -e {0}", path.display());
    (path, check)
}

/// Waits until the [`flag`]'s check has begun, ended and begun again, so its result has been used.
pub fn checks_again(flag: &Path) -> Result<()> {
    let begun = || fs::metadata(flag.with_extension("checks")).map_or(0, |it| it.len());
    let enough = begun() + 2;
    eventually("the check runs again", || Ok(begun() >= enough))
}

/// Waits until a process that only sleeps and retries has done so a few more times.
fn retries(process: &Process) -> Result<()> {
    let sleeps = || {
        let status = fs::read_to_string(format!("/proc/{}/status", process.pid()))?;
        let count = status
            .lines()
            .find_map(|it| it.strip_prefix("voluntary_ctxt_switches:"));
        anyhow::Ok(count.unwrap().trim().parse::<u64>()?)
    };
    let enough = sleeps()? + 4;
    eventually("it tries again", || Ok(sleeps()? >= enough))
}

/// An address on the lab's subnet that no host has.
pub fn spare_address(cluster: &Cluster) -> String {
    let host = cluster.host("a").address().to_string();
    format!("{}.200", host.rsplit_once('.').unwrap().0)
}

fn a_warm_standby_is_promoted_in_place_and_restarts_after_losing_the_role(
    rule: &str,
) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let promote = "echo promoted $SAFETIMER_ROLE $SAFETIMER_MEMBER ${SAFETIMER_EPOCH-unset}";
    let options = ["--on-promote", promote, "--on-demote", DEMOTE];
    // `wait` would hang on a child that the command had not started.
    let script = r#"exec perl -e '$| = 1; wait; print "up $$\n"; sleep 120'"#;
    let primary = db(&cluster, "a", &options, script)?;
    let promoted = says(&primary, "promoted db a ")?.text;
    assert_eq!(promoted.ends_with("unset"), rule == "sent", "{promoted}");
    let standby = db(&cluster, "b", &options, script)?;
    let warm = pid_in(&says(&standby, "up ")?)?;
    cluster.stands_by("a", "b")?;
    cluster.takes_no_role("b", 2)?;
    assert_eq!(count(&standby, "promoted"), 0);

    kill(pid_in(&says(&primary, "up ")?)?, Signal::SIGKILL)?;
    let demoted = says(&primary, "demoted: exited")?;
    says(&standby, "promoted db b")?;
    says_after(&primary, demoted.time, "up ")?;
    assert!(is_running(warm));

    for run in [&primary, &standby] {
        run.signal(Signal::SIGTERM)?;
        assert_eq!(exit_code(run)?, 128 + 15);
        says(run, "demoted")?;
        assert_eq!(count(run, "demoted"), 1);
    }
    says(&standby, "demoted: left").map(drop)
}

/// How many packets the hook's work generates after `dead`, when nothing is left to kill it.
fn late_writes_of_a_hook(rule: &str, gated: bool) -> Result<usize> {
    let cluster = Cluster::under(rule)?;
    let (watch, sink) = (cluster.watch("b")?, Sink::open(cluster.lab.switch())?);
    let hook = format!(
        "echo hook is $$; exec {BINARY} witness {} 2min",
        sink.address()
    );
    let run = db(
        &cluster,
        "a",
        &[
            "--on-promote",
            if gated {
                &hook
            } else {
                "echo hook is $$; exec sleep 120"
            },
        ],
        "sleep 120",
    )?;
    let hook = says(&run, "hook is ")?;
    let _control = (!gated).then(|| cluster.ungated_witness("a")).transpose()?;
    let tenure = cluster.serves("a", now())?;
    run.freeze()?;
    cluster.agent("a").freeze()?;
    let dead = time_of(&watch.wait("dead", "a")?);
    match gated {
        true => cluster.mutes("a")?,
        false => drop(cluster.serves("a", now() + TIMEOUT)?),
    }
    assert!(is_running(pid_in(&hook)?));
    Ok(cluster.history()?.writes_after(tenure, dead).len())
}

fn the_promote_hook_is_muted_by_the_fence(rule: &str) -> Result<()> {
    assert_eq!(late_writes_of_a_hook(rule, true)?, 0);
    assert_ne!(late_writes_of_a_hook(rule, false)?, 0);
    Ok(())
}

fn hooks_run_as_the_user_and_need_no_privilege(rule: &str) -> Result<()> {
    let cluster = Cluster::configure_with(smallest_lab(rule), rule, TIMEOUT)?;
    let cluster = cluster.allowing_nobody()?.start_agents()?;
    let hook =
        |name| format!("echo {name} $(id -u) $(grep -c ^0::.*/safetimer-a- /proc/self/cgroup)");
    let (promote, demote) = (hook("promote"), hook("demote"));
    let hooks = ["--on-promote", &promote, "--on-demote", &demote];
    let plain = [&["run", "--role", "db"], &hooks[..], &["sleep", "120"]].concat();
    let as_user = [&["run", "--user", "nobody"], &plain[1..]].concat();
    for privileged in [true, false] {
        let run = match privileged {
            true => cluster.spawn("a", &as_user)?,
            false => cluster.spawn_as_nobody("a", &plain)?,
        };
        says(&run, &format!("promote {NOBODY} 1"))?;
        run.signal(Signal::SIGTERM)?;
        says(&run, &format!("demote {NOBODY} 0"))?;
        exit_code(&run)?;
    }
    Ok(())
}

fn a_promote_hook_that_fails_or_hangs_ends_the_member(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let watch = cluster.watch("b")?;
    for (name, hook, why) in [
        ("fails", "exit 3", "failed: exit status: 3"),
        ("hangs", "sleep 120", "in time"),
    ] {
        let hooks = ["--on-promote", hook, "--on-demote", DEMOTE];
        let options = [&["--name", name, "--hook-timeout", "1s"], &hooks[..]].concat();
        let run = db(&cluster, "a", &options, "sleep 120")?;
        assert_eq!(watch.wait("dead", name)?["cause"], "hook-failed");
        for text in [why, "demoted: hook-failed", "backing off for 3000 ms"] {
            says(&run, text)?;
        }
    }
    Ok(())
}

fn a_frozen_run_does_not_lift_the_hooks_timeout(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let hook = ["--on-promote", "echo began; sleep 120"];
    let options = [&hook[..], &["--hook-timeout", "1s"]].concat();
    let run = db(&cluster, "a", &options, "sleep 120")?;
    says(&run, "began")?;
    run.freeze()?;
    let dead = cluster.watch("b")?.wait("dead", "a")?;
    assert_eq!(dead["cause"], "hook-failed");
    Ok(())
}

fn a_promote_hook_that_has_succeeded_leaves_no_deadline(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let watch = cluster.watch("b")?;
    let options = ["--on-promote", "true", "--hook-timeout", "1s"];
    let run = db(&cluster, "a", &options, "sleep 120")?;
    says(&run, "succeeded")?;
    cluster.spares(&watch, "a", 4)?;
    Ok(())
}

fn the_demote_hook_runs_without_an_agent_and_is_bounded(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let hook = format!("{DEMOTE} $$; exec sleep 120");
    let options = ["--on-demote", &hook, "--hook-timeout", "500ms"];
    let run = db(&cluster, "a", &options, "echo up; sleep 120")?;
    says(&run, "up")?;
    cluster.agent("a").kill()?;
    let hook = pid_in(&says(&run, "demoted: agent-stopped")?)?;
    let failed = says(&run, "--on-demote hook failed: no end in 500 ms")?;
    eventually("the hook is gone", || Ok(!is_running(hook)))?;
    says(&run, "no agent is listening")?;
    retries(&run)?;
    cluster.start_agent("a")?;
    says_after(&run, failed.time, "holds the role")?;
    assert_eq!(count(&run, "no agent is listening"), 1);
    assert_eq!(count(&run, "backing off"), 0);
    Ok(())
}

fn a_service_that_keeps_failing_backs_off(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let run = db(&cluster, "a", &["--on-promote", "true"], "exit 4")?;
    for pause in [100, 200, 400, 800] {
        says(&run, &format!("code 4; backing off for {pause} ms"))?;
    }
    run.freeze()?;
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", run.pid()))?;
    assert!(children.split_whitespace().count() <= 2, "zombies are left");
    Ok(())
}

fn a_member_with_no_command_follows_its_check(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let (watch, address) = (cluster.watch("b")?, spare_address(&cluster));
    let (flag, check) = flag(&cluster, "a");
    let options = [
        "run",
        "--address",
        &format!("{address}/24"),
        "--check",
        &check,
    ];
    let hooks = ["--on-promote", "echo has $SAFETIMER_ROLE"];
    let all = [&options[..], &hooks, &["--on-demote", DEMOTE]].concat();
    let run = cluster.spawn("a", &all)?;
    let mut since = Duration::ZERO;
    for round in 0..2 {
        says_after(&run, since, "does not pass yet")?;
        checks_again(&flag)?;
        assert_eq!(count(&run, &format!("has {address}")), round);
        fs::write(&flag, "")?;
        says_after(&run, since, &format!("has {address}"))?;
        if round == 0 {
            // There is no command to pass it to, and it must not end the member.
            run.signal(Signal::SIGHUP)?;
            since = now();
            fs::remove_file(&flag)?;
            assert_eq!(watch.wait("dead", "a")?["cause"], "check-failed");
            says(&run, "demoted: check-failed")?;
        }
    }
    run.signal(Signal::SIGTERM)?;
    assert_eq!(exit_code(&run)?, 0);
    says(&run, "demoted: left").map(drop)
}
