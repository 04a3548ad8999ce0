//! Every planned stop gives every process SIGTERM, and the time to act on it.

use super::*;

under_both_rules!(
    redis_saves_under_a_script_though_its_check_fails_meanwhile,
    a_switchover_reaches_a_service_that_its_script_does_not_tell,
    a_service_stops_its_own_workers_and_is_overruled_only_near_the_timeout,
    a_child_that_outlasts_the_timeout_is_killed_and_the_watchdog_waits,
    a_stopping_agent_lets_its_members_save_before_their_roles_move,
    a_second_signal_to_the_agent_ends_its_members_at_once,
    a_hang_up_of_the_terminal_stops_run_unless_it_is_under_nohup,
    a_stop_outlasts_a_reload_and_a_standby_that_stops_is_passed_over,
);

/// Takes a while to save after SIGTERM.
pub const SAVER: &str = r#"perl -e '$| = 1; $SIG{TERM} = sub { print "saving\n";
    select undef, undef, undef, 0.5; print "saved\n"; exit }; print "serving\n"; sleep 120'"#;

fn redis_saves_under_a_script_though_its_check_fails_meanwhile(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let dir = cluster.host("a").dir().display();
    let script = format!(
        "cd {dir}; redis-server --port 0 --unixsocket redis --save 3600 1 \
         --rdb-key-save-delay 1000000; echo never"
    );
    let check = format!("redis-cli -e -s {dir}/redis set key value && touch {dir}/checked");
    let options = [
        "--check",
        &check,
        "--check-timeout",
        "500ms",
        "--grace",
        "20s",
    ];
    let run = db(&cluster, "a", &options, &script)?;
    let exists = |file| cluster.host("a").dir().join(file).exists();
    eventually("it has data", || Ok(exists("checked")))?;
    run.signal(Signal::SIGTERM)?;
    assert_eq!(exit_code(&run)?, 128 + 15);
    assert!(exists("dump.rdb"));
    Ok(())
}

fn a_switchover_reaches_a_service_that_its_script_does_not_tell(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let shapes = [
        ("dies", format!("{SAVER}; true"), None),
        ("defers", format!("trap exit TERM; {SAVER}; true"), None),
        ("ignores", format!("trap '' TERM; {SAVER}; true"), None),
        ("orphans", format!("(setsid {SAVER} &); sleep 120"), None),
        ("hook", "sleep 120".into(), Some(format!("{SAVER} &"))),
    ];
    for (role, script, hook) in shapes {
        let run = [
            "run",
            "--name",
            role,
            "--role",
            role,
            "--stop-timeout",
            "1h",
        ];
        let hook = Vec::from_iter(hook.iter().flat_map(|it| ["--on-promote", it]));
        let a = cluster.spawn("a", &[&run[..], &hook, &["sh", "-c", &script]].concat())?;
        says(&a, "serving")?;
        let successor = "echo serving; sleep 120";
        let name = format!("{role}2");
        let b = cluster.spawn(
            "b",
            &[
                "run", "--name", &name, "--role", role, "sh", "-c", successor,
            ],
        )?;
        cluster.stands_by("a", &name)?;
        assert_eq!(cluster.output("a", &["switchover", role])?.0, 0, "{role}");
        says(&b, "serving")?;
        says(&a, "saved")?;
        assert_eq!(count(&a, "saving"), 1, "{role}");
    }
    Ok(())
}

fn a_service_stops_its_own_workers_and_is_overruled_only_near_the_timeout(
    rule: &str,
) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let worker = r#"$| = 1; unless ($worker = fork) {
        $SIG{TERM} = sub { print "terminated\n"; exit }; print "serving\n"; sleep 120 }"#;
    let orderly = r#"$SIG{TERM} = sub { sleep 1; kill KILL, $worker };"#;
    let careless = r#"$SIG{TERM} = sub {};"#;
    let trap = r#"trap 'sleep 1 && kill -9 $!; exit 7' TERM
                  perl -e '$| = 1; $SIG{TERM} = sub { print "terminated\n" }; print "serving\n"; sleep 120' & wait"#;
    let graceful = r#"trap 'kill -USR1 $!; wait $!; exit $?' TERM
                      perl -e '$| = 1; $SIG{TERM} = sub { print "terminated\n" };
                      $SIG{USR1} = sub { sleep 1; exit 8 }; print "serving\n"; sleep 120' & wait"#;
    for (script, timeout, code, terminated) in [
        (
            format!("exec perl -e '{orderly} {worker} wait; sleep 0; exit 5'"),
            "1h",
            5,
            0,
        ),
        (
            format!("exec perl -e '{careless} {worker} wait; exit 6'"),
            "2s",
            6,
            1,
        ),
        (trap.into(), "1h", 7, 0),
        (graceful.into(), "1h", 8, 0),
    ] {
        let run = db(&cluster, "a", &["--stop-timeout", timeout], &script)?;
        says(&run, "serving")?;
        run.signal(Signal::SIGTERM)?;
        assert_eq!(
            (exit_code(&run)?, count(&run, "terminated")),
            (code, terminated)
        );
    }
    Ok(())
}

fn a_child_that_outlasts_the_timeout_is_killed_and_the_watchdog_waits(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let options = ["--stop-timeout", "1500ms", "--watchdog", "1s"];
    let script = "(trap '' TERM; exec sh -c 'echo child $$; exec sleep 120') & wait";
    let run = db(&cluster, "a", &options, script)?;
    let child = pid_in(&says(&run, "child ")?)?;
    run.signal(Signal::SIGTERM)?;
    says(&run, "did not exit within 1500 ms")?;
    assert_eq!(exit_code(&run)?, 75);
    assert_eq!(cluster.watch("b")?.wait("dead", "a")?["cause"], "left");
    assert!(!is_running(child));
    Ok(())
}

fn a_stopping_agent_lets_its_members_save_before_their_roles_move(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let script = format!("{SAVER}; true");
    let holder = db(&cluster, "a", &[], &script)?;
    let plain = cluster.spawn("a", &["run", "--name", "plain", "sh", "-c", &script])?;
    says(&holder, "serving")?;
    says(&plain, "serving")?;
    let standby = db(&cluster, "b", &[], "echo serving; sleep 120")?;
    cluster.stands_by("a", "b")?;
    let watch = cluster.watch("b")?;
    cluster.agent("a").signal(Signal::SIGTERM)?;
    assert!(says(&holder, "saved")?.time < says(&standby, "serving")?.time);
    says(&plain, "saved")?;
    assert_eq!(
        (exit_code(&plain)?, exit_code(&cluster.agent("a"))?),
        (75, 0)
    );
    assert_eq!(watch.wait("dead", "a")?["cause"], "agent-stopped");
    Ok(())
}

#[test]
fn when_all_agents_stop_together_the_watchers_wait_for_a_service_that_saves() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let run = db(&cluster, "a", &[], &SAVER.replace("0.5", "3"))?;
    says(&run, "serving")?;
    let agents = ["c", "b", "a"].map(|host| cluster.agent(host));
    (agents.iter()).try_for_each(|it| it.signal(Signal::SIGTERM))?;
    says(&run, "saved")?;
    for agent in &agents {
        assert_eq!(exit_code(agent)?, 0);
    }
    Ok(())
}

fn a_second_signal_to_the_agent_ends_its_members_at_once(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let script =
        "trap 'echo ignored' TERM; echo serving; for it in 1 2 3; do sleep 120 & wait; done";
    let run = db(&cluster, "a", &["--stop-timeout", "1h"], script)?;
    says(&run, "serving")?;
    cluster.agent("a").signal(Signal::SIGTERM)?;
    says(&run, "ignored")?;
    assert_eq!(cluster.is_dead("b", "a")?, 1);
    cluster.agent("a").signal(Signal::SIGTERM)?;
    assert_eq!(exit_code(&cluster.agent("a"))?, 0);
    eventually("it is dead", || Ok(cluster.is_dead("b", "a")? == 0))
}

fn a_hang_up_of_the_terminal_stops_run_unless_it_is_under_nohup(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    for (wrapper, survives) in [("nohup", true), ("env", false)] {
        // When a terminal's first process exits, the kernel sends SIGHUP to the rest.
        let run = format!(
            "{wrapper} {BINARY} run --name {wrapper} --role {wrapper} \
             sh -c 'touch {wrapper}; exec sleep 120' </dev/null >/dev/null 2>&1 &
             until test -e {wrapper}; do sleep 0.02; done"
        );
        let mut login = cluster.host("a").safetimer("script");
        login
            .args(["-qec", &run, "/dev/null"])
            .env("SHELL", "/bin/sh");
        let login = cluster
            .host("a")
            .spawn(login.current_dir(cluster.host("a").dir()))?;
        assert_eq!(exit_code(&login)?, 0);
        if survives {
            cluster.beats("a", 2)?;
            assert_eq!(cluster.is_dead("b", wrapper)?, 1);
            // Had it taken the signal for a request to stop, it would now exit with its command.
            let before = gated_cgroups(cluster.host("a"))?;
            fs::write(before[0].join("cgroup.kill"), "1")?;
            eventually("it starts again", || {
                Ok((gated_cgroups(cluster.host("a"))?.iter()).any(|it| *it != before[0]))
            })?;
        } else {
            assert_eq!(cluster.watch("b")?.wait("dead", wrapper)?["cause"], "left");
        }
    }
    Ok(())
}

fn a_stop_outlasts_a_reload_and_a_standby_that_stops_is_passed_over(rule: &str) -> Result<()> {
    let cluster = Cluster::three_under(rule)?;
    let holder = db(&cluster, "b", &[], "echo serving; sleep 120")?;
    says(&holder, "serving")?;
    let options = [
        "--priority",
        "200",
        "--on-promote",
        "true",
        "--stop-timeout",
        "1h",
    ];
    let script = format!("trap 'echo stopping; head -n1 >/dev/null; exit 1' TERM; {SAVER} & wait");
    let a = db(&cluster, "a", &options, &script)?;
    let c = db(&cluster, "c", &[], "echo serving; sleep 120")?;
    says(&a, "serving")?;
    cluster.stands_by("c", "a")?;
    cluster.stands_by("a", "c")?;
    a.signal(Signal::SIGTERM)?;
    says(&a, "stopping")?;
    assert_eq!(cluster.output("a", &["reload"])?.0, 0);
    holder.kill()?;
    says(&c, "serving")?;
    a.write_stdin(b"\n")?;
    says(&a, "saved")?;
    assert_eq!(exit_code(&a)?, 1);
    Ok(())
}
