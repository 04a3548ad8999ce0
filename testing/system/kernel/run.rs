//! `safetimer run` as a wrapper, and as a judge of its command's health.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixListener;

use anyhow::Result;
use nix::sys::signal::kill;
use safetimer_lab::{Lab, Process, Signal, Stream, now};

use crate::harness::*;
use crate::service::{checks_again, flag};

under_both_rules!(
    streams_and_the_exit_code_pass_through,
    a_name_can_be_used_again_as_soon_as_run_has_exited,
    signals_pass_through,
    a_standby_starts_nothing_and_stops_cleanly,
    the_command_and_its_check_run_as_the_user,
    its_own_failures_are_told_apart_from_the_commands,
    an_inherited_socket_is_refused,
    children_that_outlive_the_command_are_killed,
    a_stopped_command_is_fenced,
    a_command_whose_cgroup_is_frozen_is_fenced,
    a_command_that_is_moved_out_of_its_cgroup_is_fenced,
    a_check_is_given_its_grace_and_then_obeyed,
    a_check_that_hangs_has_failed,
    a_frozen_run_cannot_vouch_for_a_checked_command,
    a_watchdog_must_be_fed,
    a_command_whose_run_is_killed_goes_too,
    run_kills_its_command_when_the_agent_is_frozen_or_gone,
);

fn run_script(cluster: &Cluster, options: &[&str], script: &str) -> Result<Process> {
    cluster.spawn(
        "a",
        &[&["run"], options, &["--", "sh", "-c", script]].concat(),
    )
}

/// `run` exits 75 and says why, and the peer gives the same cause.
fn is_fenced(cluster: &Cluster, run: &Process, cause: &str) -> Result<()> {
    assert_eq!(exit_code(run)?, 75);
    let dead = cluster.watch("b")?.wait("dead", "a")?;
    assert_eq!(dead["cause"], cause);
    says(
        run,
        &format!("fenced: {}", dead["reason"].as_str().unwrap()),
    )
    .map(drop)
}

fn streams_and_the_exit_code_pass_through(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let script = r#"read line; echo "out $line $SAFETIMER_MEMBER"; echo err >&2; exit 7"#;
    let run = run_script(&cluster, &["--name", "job"], script)?;
    run.write_stdin(b"hello\n")?;
    assert_eq!(says(&run, "out hello job")?.stream, Stream::Stdout);
    assert_eq!(says(&run, "err")?.stream, Stream::Stderr);
    assert_eq!(exit_code(&run)?, 7);
    assert_eq!(run.lines().len(), 2);
    assert_eq!(cluster.watch("b")?.wait("dead", "job")?["cause"], "exited");
    assert!(gated_cgroups(cluster.host("a"))?.is_empty());
    assert_eq!(exit_code(&run_script(&cluster, &[], "kill -9 $$")?)?, 137);
    Ok(())
}

fn a_name_can_be_used_again_as_soon_as_run_has_exited(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    for code in 0..30 {
        let script = format!("exit {code}");
        let host = ["a", "b"][code as usize / 2 % 2];
        let run = ["run", "--name", "job", "--", "sh", "-c", &script];
        assert_eq!(cluster.output(host, &run)?, (code, String::new()));
    }
    Ok(())
}

fn signals_pass_through(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let script = "trap 'echo hup' HUP; trap 'echo usr1' USR1; trap 'exit 9' TERM; echo trapped; \
                  while :; do sleep 0.02; done";
    let run = run_script(&cluster, &[], script)?;
    says(&run, "trapped")?;
    for (signal, echo) in [(Signal::SIGHUP, "hup"), (Signal::SIGUSR1, "usr1")] {
        run.signal(signal)?;
        says(&run, echo)?;
    }
    run.signal(Signal::SIGTERM)?;
    assert_eq!(exit_code(&run)?, 9);
    Ok(())
}

fn a_standby_starts_nothing_and_stops_cleanly(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let holder = run_script(
        &cluster,
        &["--role", "db"],
        "echo as $SAFETIMER_ROLE; sleep 60",
    )?;
    says(&holder, "as db")?;
    let standby = run_script(
        &cluster,
        &["--role", "db", "--name", "spare"],
        "echo started",
    )?;
    says(&standby, "standing by")?;
    cluster.stands_by("a", "spare")?;
    cluster.beats("a", 2)?;
    standby.signal(Signal::SIGTERM)?;
    assert_eq!(exit_code(&standby)?, 0);
    assert!(
        standby
            .lines()
            .iter()
            .all(|line| line.stream == Stream::Stderr)
    );
    Ok(())
}

fn the_command_and_its_check_run_as_the_user(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let check = format!("test $(id -u) = {NOBODY}");
    let options = ["--user", "nobody", "--check", &check, "--grace", "1ms"];
    let script = "echo $(id -u) $(id -G) $USER; grep CapEff /proc/self/status; sleep 1";
    let run = run_script(&cluster, &options, script)?;
    says(&run, &format!("{NOBODY} {NOBODY} nobody"))?;
    says(&run, "CapEff:\t0000000000000000")?;
    assert_eq!(exit_code(&run)?, 0);
    Ok(())
}

fn its_own_failures_are_told_apart_from_the_commands(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let _holder = cluster.witness("b", &["--name", "taken"])?;
    cluster.watch("a")?.wait("alive", "taken")?;
    for (arguments, code, message) in [
        (
            &["--name", "taken", "true"][..],
            125,
            "taken by a member on b",
        ),
        (&["--name", "a/b", "true"], 125, "a name is"),
        (&["--watchdog", "5", "true"], 125, "with a unit"),
        (&["--rolle", "db", "true"], 125, "--role"),
        (&["--user", "no-such-user", "true"], 125, "no user named"),
        (
            &["--run-dir", "/nonexistent", "true"],
            125,
            "no agent is listening",
        ),
        (&["--role", "db"], 125, "give a command"),
        (&["--address", "db"], 125, "not an IP address"),
        (&["--priority", "5", "true"], 125, "--priority needs a role"),
        (&["--preempt", "true"], 125, "--preempt needs a role"),
        (&["--on-promote", ":", "true"], 125, "needs a role"),
        (&["--on-demote", ":", "true"], 125, "needs a role"),
        (
            &["--address", "192.0.2.100/24", "--watchdog", "1s"],
            125,
            "--watchdog needs a command",
        ),
        (&["--role", "db", "/etc/passwd"], 126, "not executable"),
        (&["--role", "db", "no-such-command"], 127, "not found"),
    ] {
        let (got, text) = cluster.output("a", &[&["run"], arguments].concat())?;
        assert!(
            got == code && text.contains(message),
            "{arguments:?}: {got} {text}"
        );
    }
    Ok(())
}

#[test]
fn a_lasting_refusal_is_waited_out_only_for_a_role_and_is_told_once() -> Result<()> {
    const REPLIES: &str = r#"{"reply":"note","message":"mind the gap"}
{"reply":"refused","message":"eth0 is down","retry_ms":1,"lasting":true}"#;
    let cluster = Cluster::configure(Lab::builder())?;
    fs::create_dir_all(cluster.run_dir("a"))?;
    let agent = UnixListener::bind(cluster.run_dir("a").join("control.sock"))?;
    agent.set_nonblocking(true)?;
    let refuse = || {
        let Ok((stream, _)) = agent.accept() else {
            return Ok(false);
        };
        BufReader::new(&stream).read_line(&mut String::new())?;
        writeln!(&stream, "{REPLIES}")?;
        anyhow::Ok(true)
    };

    let plain = run_script(&cluster, &[], "true")?;
    eventually("it gives up", || {
        refuse().and(plain.status()).map(|it| it.is_some())
    })?;
    assert_eq!(exit_code(&plain)?, 125);

    let standby = run_script(&cluster, &["--role", "db"], "true")?;
    for _ in 0..4 {
        eventually("it asks again", refuse)?;
    }
    standby.signal(Signal::SIGTERM)?;
    eventually("it stops", || {
        refuse().and(standby.status()).map(|it| it.is_some())
    })?;
    assert_eq!(exit_code(&standby)?, 0);
    says(&standby, "mind the gap")?;
    says(&standby, "eth0 is down")?;
    assert_eq!(standby.lines().len(), 2);
    Ok(())
}

fn an_inherited_socket_is_refused(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let gateway = cluster.lab.switch().address();
    let run = cluster.shell(
        "a",
        &format!(r#"exec "$0" run -- true 5<>/dev/udp/{gateway}/9"#),
    )?;
    says(&run, "descriptor 5 is a network socket")?;
    assert_eq!(exit_code(&run)?, 125);
    Ok(())
}

fn children_that_outlive_the_command_are_killed(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let run = run_script(&cluster, &[], "setsid sleep 120 & echo $!")?;
    let orphan = nix::unistd::Pid::from_raw(says(&run, "")?.text.parse()?);
    assert_eq!(exit_code(&run)?, 0);
    eventually("the orphan is gone", || Ok(!is_running(orphan)))
}

fn a_stopped_command_is_fenced(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let run = cluster.witness("a", &[])?;
    cluster.serves("a", now())?;
    kill(command_of(&run)?, Signal::SIGSTOP)?;
    is_fenced(&cluster, &run, "frozen")
}

fn a_command_whose_cgroup_is_frozen_is_fenced(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let run = cluster.witness("a", &[])?;
    cluster.serves("a", now())?;
    fs::write(
        gated_cgroups(cluster.host("a"))?[0].join("cgroup.freeze"),
        "1",
    )?;
    is_fenced(&cluster, &run, "frozen")
}

fn a_command_that_is_moved_out_of_its_cgroup_is_fenced(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let run = cluster.witness("a", &[])?;
    cluster.serves("a", now())?;
    let procs = cluster.host("a").cgroup().join("cgroup.procs");
    fs::write(procs, command_of(&run)?.to_string())?;
    is_fenced(&cluster, &run, "escaped")
}

fn a_check_is_given_its_grace_and_then_obeyed(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let (flag, check) = flag(&cluster, "a");
    let run = cluster.witness("a", &["--check", &check, "--grace", "1min"])?;
    checks_again(&flag)?;
    fs::write(&flag, "")?;
    checks_again(&flag)?;
    assert_eq!(cluster.is_dead("b", "a")?, 1);
    fs::remove_file(&flag)?;
    says(&run, "failed: exit status: 1")?;
    is_fenced(&cluster, &run, "check-failed")
}

fn a_check_that_hangs_has_failed(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let options = [
        "--check",
        "sleep 120",
        "--check-timeout",
        "200ms",
        "--grace",
        "1ms",
    ];
    let run = cluster.witness("a", &options)?;
    is_fenced(&cluster, &run, "check-failed")
}

fn a_frozen_run_cannot_vouch_for_a_checked_command(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let run = cluster.witness("a", &["--check", "true"])?;
    cluster.serves("a", now())?;
    run.freeze()?;
    cluster.watch("b")?.wait("dead", "a")?;
    run.thaw()?;
    is_fenced(&cluster, &run, "check-failed")
}

fn a_watchdog_must_be_fed(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let feed = r#"
        use IO::Socket::UNIX;
        my $socket = IO::Socket::UNIX->new(Type => SOCK_DGRAM, Peer => $ENV{NOTIFY_SOCKET}) or die;
        $| = 1;
        for (1..40) { $socket->send("STATUS=fine\nWATCHDOG=1"); select undef, undef, undef, 0.05 }
        print "fed every $ENV{WATCHDOG_USEC}\n";
        for (1..400) { $socket->send("STATUS=stuck"); select undef, undef, undef, 0.05 }
    "#;
    let options = [
        "run",
        "--watchdog",
        "800ms",
        "--user",
        "nobody",
        "--",
        "perl",
        "-e",
        feed,
    ];
    let run = cluster.spawn("a", &options)?;
    says(&run, "fed every 800000")?;
    is_fenced(&cluster, &run, "watchdog")
}

fn a_command_whose_run_is_killed_goes_too(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let run = cluster.witness("a", &[])?;
    cluster.serves("a", now())?;
    let command = command_of(&run)?;
    run.kill()?;
    assert_eq!(
        cluster.watch("b")?.wait("dead", "a")?["cause"],
        "supervisor-gone"
    );
    eventually("the command is gone", || Ok(!is_running(command)))
}

fn run_kills_its_command_when_the_agent_is_frozen_or_gone(rule: &str) -> Result<()> {
    for (signal, reason) in [
        (Signal::SIGSTOP, "does not answer"),
        (Signal::SIGKILL, "went away"),
    ] {
        let cluster = Cluster::under(rule)?;
        let run = run_script(&cluster, &[], "sleep 120 & echo $!; wait")?;
        let child = nix::unistd::Pid::from_raw(says(&run, "")?.text.parse()?);
        let command = command_of(&run)?;
        cluster.agent("a").signal(signal)?;
        says(&run, reason)?;
        assert_eq!(exit_code(&run)?, 75);
        assert!(!is_running(command));
        eventually("its child is gone", || Ok(!is_running(child)))?;
    }
    Ok(())
}
