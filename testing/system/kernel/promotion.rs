//! Roles whose work is done by hooks, as when a cloud's API moves the address.

use std::fs;

use anyhow::Result;

use crate::harness::*;

under_both_rules!(a_switchover_waits_for_the_hook_and_tells_of_its_failure);

fn a_switchover_waits_for_the_hook_and_tells_of_its_failure(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let answer = cluster.host("a").dir().join("answer");
    let hook = format!(
        "until test -s {0}; do sleep 0.01; done; exit $(cat {0})",
        answer.display()
    );
    let start = |host| {
        cluster.spawn(
            host,
            &[
                "run",
                "--role",
                "vip",
                "--check",
                "true",
                "--on-promote",
                &hook,
            ],
        )
    };
    fs::write(&answer, "0")?;
    let holder = start("a")?;
    says(&holder, "hook succeeded")?;
    let _standby = start("b")?;
    for (from, to, code, outcome) in [
        ("a", "b", 0, "has moved from a to b"),
        ("b", "a", 1, "or its --on-promote hook had succeeded"),
    ] {
        cluster.stands_by(from, to)?;
        fs::remove_file(&answer)?;
        let switchover = cluster.spawn(from, &["switchover", "vip"])?;
        eventually("the hook runs", || {
            Ok(cluster
                .output(from, &["status"])?
                .1
                .contains(&format!("{to} (promoting)")))
        })?;
        cluster.beats(to, 1)?;
        assert!(switchover.status()?.is_none());
        fs::write(&answer, code.to_string())?;
        says(&switchover, outcome)?;
        assert_eq!(exit_code(&switchover)?, code);
    }
    Ok(())
}

#[test]
fn an_api_that_is_down_is_called_seldom_and_the_role_recovers_with_it() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let up = cluster.host("a").dir().join("up");
    let hook = format!("test -e {}", up.display());
    let start = |host| cluster.spawn(host, &["run", "--role", "vip", "--on-promote", &hook]);
    let members = [start("a")?, start("b")?];
    for member in &members {
        says(member, "backing off for 3000 ms")?;
    }
    fs::write(up, "")?;
    eventually("one serves", || {
        Ok(members.iter().any(|it| it.has_said("hook succeeded")))
    })
}

#[test]
fn with_no_net_admin_only_the_hooks_may_change_the_network() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let route = |number| format!("ip route add blackhole 10.0.0.{number}");
    let (promote, check, command) = (
        route(1),
        format!("! {}", route(2)),
        format!("{} || echo denied; exec sleep 60", route(3)),
    );
    let options = [
        "--no-net-admin",
        "--on-promote",
        &promote,
        "--on-demote",
        &route(4),
        "--check",
        &check,
    ];
    let run = cluster.spawn(
        "a",
        &[
            &["run", "--role", "web"],
            &options[..],
            &["--", "sh", "-c", &command],
        ]
        .concat(),
    )?;
    says(&run, "denied").and(says(&run, "hook succeeded"))?;
    run.signal(safetimer_lab::Signal::SIGTERM)?;
    exit_code(&run)?;
    let routes = cluster.shell("a", "ip route show type blackhole | xargs")?;
    says(&routes, "blackhole 10.0.0.1 blackhole 10.0.0.4").map(drop)
}
