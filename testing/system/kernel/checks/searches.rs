//! Checks that look for the service among the processes.

use std::fs;

use anyhow::Result;
use safetimer_lab::now;

use super::{QUICK, address_only};
use crate::harness::*;
use crate::service::says_after;

/// Tests share the list of processes.
fn unique_name() -> String {
    format!("service-{}", now().as_nanos())
}

#[test]
fn a_search_finds_the_service_and_nothing_else() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let name = unique_name();
    let script = cluster.host("a").dir().join("check");
    fs::write(&script, format!("name={name}; pgrep -f $name"))?;
    for check in [
        format!("pgrep -f {name}"),
        format!("/usr/bin/pkill -0 -f {name} && true"),
        format!("test -n \"$(pgrep -f {name})\""),
        format!("ps axww | grep -q '[s]{}'", &name[1..]),
        format!("sh {}", script.display()),
    ] {
        let options = [["--name", &name], ["--check", &check], QUICK];
        let run = address_only(&cluster, "a", &options.concat())?;
        says(&run, "does not pass yet")?;
        let service = cluster.shell("a", &format!("exec -a {name} sleep 120"))?;
        let held = says(&run, "holds the role")?;
        service.kill()?;
        says_after(&run, held.time, "fenced: ")?;
        run.signal(safetimer_lab::Signal::SIGTERM)?;
        exit_code(&run)?;
    }
    Ok(())
}

#[test]
fn a_hook_that_waits_is_not_taken_for_the_command() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let name = unique_name();
    let check = format!("pgrep -f {name}");
    let options = [
        "run",
        "--role",
        "db",
        "--on-promote",
        ":",
        "--check",
        &check,
    ];
    let command = ["sh", "-c", "exec sleep 120", &name];
    let run = cluster.spawn("a", &[&options[..], &command].concat())?;
    says(&run, "does not pass yet").map(drop)
}

#[test]
fn a_search_that_would_find_what_started_run_is_refused_with_one_that_works() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let name = unique_name();
    let start = |pattern: &str| {
        let run = format!(r#""$0" run --check 'pgrep -f "{pattern}"' --grace 1ms sleep 120"#);
        cluster.shell("a", &format!("exec timeout 120 {run}"))
    };
    let (refused, advised) = (start(&name)?, format!("[s]{}", &name[1..]));
    says(&refused, &format!("write the pattern as '{advised}'"))?;
    assert_eq!(exit_code(&refused)?, 125);
    assert_eq!(exit_code(&start(&advised)?)?, 75);
    Ok(())
}

#[test]
fn a_script_that_would_find_its_own_name_is_refused() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let script = cluster.host("a").dir().join("check_haproxy");
    fs::write(&script, "pgrep -f haproxy >/dev/null || exit 1")?;
    let run = address_only(
        &cluster,
        "a",
        &["--check", &format!("sh {}", script.display())],
    )?;
    says(&run, "pgrep -x PROGRAM")?;
    assert_eq!(exit_code(&run)?, 125);
    Ok(())
}
