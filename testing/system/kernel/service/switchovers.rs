//! Switchovers, priorities, preemption and maintenance.

use super::*;

under_both_rules!(
    a_command_that_ignores_a_switchover_is_fenced,
    a_switchover_goes_where_it_is_told_or_is_refused,
    the_highest_priority_takes_a_vacant_role_but_not_a_held_one,
    preemption_takes_the_role_from_a_lower_priority_after_its_delay,
    a_host_in_maintenance_hands_over_when_it_can_and_takes_nothing,
    a_warm_standby_with_a_watchdog_is_ready_once_it_feeds_it,
    a_member_with_no_command_hands_over_at_once,
);

/// Says when it starts and how it stops.
const SERVICE: &str = "trap 'echo flushed; exit' TERM; echo serving in $SAFETIMER_EPOCH; \
                       while :; do sleep 0.05; done";

/// The number at the end of the next line with this text.
fn epoch(run: &Process, since: Duration, text: &str) -> Result<u64> {
    let line = says_after(run, since, text)?;
    Ok(line.text.rsplit(' ').next().unwrap().parse()?)
}

/// Starts the service on a host, and waits until it stands by.
fn standby(cluster: &Cluster, host: &str, options: &[&str]) -> Result<Process> {
    let run = db(cluster, host, options, SERVICE)?;
    says(&run, "standing by")?;
    Ok(run)
}

fn holder(cluster: &Cluster, host: &str, options: &[&str]) -> Result<Process> {
    let run = db(cluster, host, options, SERVICE)?;
    says(&run, "serving")?;
    Ok(run)
}

/// Runs a command that must succeed, and returns a time before it.
fn order(cluster: &Cluster, host: &str, arguments: &[&str]) -> Result<Duration> {
    let before = now();
    let (code, text) = cluster.output(host, arguments)?;
    assert_eq!(code, 0, "{arguments:?}: {text}");
    Ok(before)
}

#[test]
fn a_switchover_there_and_back_stops_the_command_and_raises_the_epoch() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let watch = cluster.watch("c")?;
    let demote = "echo demoted: $SAFETIMER_CAUSE $SAFETIMER_EPOCH";
    let a = holder(&cluster, "a", &["--on-demote", demote])?;
    let first = epoch(&a, Duration::ZERO, "serving in")?;
    let b = standby(&cluster, "b", &[])?;
    cluster.stands_by("a", "b")?;
    cluster.stands_by("c", "b")?;

    let since = order(&cluster, "c", &["switchover", "db"])?;
    let second = epoch(&b, since, "serving in")?;
    says(&a, "handing the role over: ")?;
    says(&a, "flushed")?;
    assert_eq!(epoch(&a, since, "demoted: handed-over")?, first);
    says_after(&a, since, "standing by for")?;
    cluster.stands_by("b", "a")?;

    let since = order(&cluster, "b", &["switchover", "db"])?;
    let third = epoch(&a, since, "serving in")?;
    assert!(first < second && second < third, "{first} {second} {third}");
    assert_eq!(count(&a, "backing off") + count(&b, "backing off"), 0);
    assert_eq!(watch.wait("dead", "a")?["cause"], "handed-over");
    Ok(())
}

fn a_command_that_ignores_a_switchover_is_fenced(rule: &str) -> Result<()> {
    let cluster = Cluster::three_under(rule)?;
    let watch = cluster.watch("c")?;
    let stubborn = "trap '' TERM; echo serving; sleep 120";
    let a = db(&cluster, "a", &["--stop-timeout", "500ms"], stubborn)?;
    says(&a, "serving")?;
    let b = standby(&cluster, "b", &[])?;
    cluster.stands_by("a", "b")?;
    order(&cluster, "a", &["switchover", "db"])?;
    says(&a, "did not exit within 500 ms")?;
    says(&b, "serving")?;
    assert_eq!(watch.wait("dead", "a")?["cause"], "handed-over");
    Ok(())
}

fn a_switchover_goes_where_it_is_told_or_is_refused(rule: &str) -> Result<()> {
    let cluster = Cluster::three_under(rule)?;
    let refused = |arguments: &[&str]| {
        let (code, text) = cluster.output("b", &[&["switchover"], arguments].concat())?;
        assert_eq!(code, 1, "{arguments:?}: {text}");
        anyhow::Ok(())
    };
    let a = holder(&cluster, "a", &[])?;
    refused(&["db"])?;
    let b = standby(&cluster, "b", &["--priority", "200"])?;
    refused(&["no-such-role"])?;
    refused(&["db", "--to", "c"])?;
    refused(&["db", "--to", "no-such-host"])?;
    let unprivileged = cluster.spawn_as_nobody("b", &["switchover", "db"])?;
    assert_eq!(exit_code(&unprivileged)?, 1);
    let c = standby(&cluster, "c", &["--priority", "1"])?;
    cluster.stands_by("a", "c")?;
    cluster.stands_by("b", "c")?;
    assert_eq!(count(&a, "handing"), 0);

    order(&cluster, "b", &["switchover", "db", "--to", "c"])?;
    says(&c, "serving")?;
    assert_eq!(count(&b, "serving"), 0);
    Ok(())
}

fn the_highest_priority_takes_a_vacant_role_but_not_a_held_one(rule: &str) -> Result<()> {
    let cluster = Cluster::three_under(rule)?;
    let a = holder(&cluster, "a", &["--priority", "10"])?;
    let b = standby(&cluster, "b", &[])?;
    let c = standby(&cluster, "c", &["--priority", "101"])?;
    cluster.stands_by("b", "c")?;
    cluster.stands_by("c", "b")?;
    cluster.takes_no_role("c", 3)?;
    assert_eq!(count(&a, "handing") + count(&c, "serving"), 0);
    cluster.host("a").crash()?;
    says(&c, "serving")?;
    assert_eq!(count(&b, "serving"), 0);
    Ok(())
}

fn preemption_takes_the_role_from_a_lower_priority_after_its_delay(rule: &str) -> Result<()> {
    let cluster = Cluster::three_under(rule)?;
    let a = holder(&cluster, "a", &[])?;
    let _equal = standby(&cluster, "b", &["--preempt"])?;
    let eager = ["--priority", "200", "--preempt", "--preempt-delay"];
    let patient = standby(&cluster, "c", &[&eager[..], &["1h"]].concat())?;
    cluster.stands_by("a", "b")?;
    cluster.stands_by("a", "c")?;
    cluster.beats("a", 3)?;
    assert_eq!(count(&a, "handing"), 0);
    drop(patient);
    let c = standby(&cluster, "c", &[&eager[..], &["200ms"]].concat())?;
    says(&a, "flushed")?;
    says(&c, "serving").map(drop)
}

fn a_host_in_maintenance_hands_over_when_it_can_and_takes_nothing(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let a = holder(&cluster, "a", &[])?;
    order(&cluster, "a", &["maintenance", "on"])?;
    cluster.beats("a", 2)?;
    assert_eq!(count(&a, "handing"), 0, "there is no standby yet");
    let b = holder(&cluster, "b", &[])?;
    says(&a, "flushed")?;

    let since = now();
    cluster.start_agent("a")?;
    says_after(&a, since, "standing by for")?;
    b.kill()?;
    eventually("a has its verdict on b", || {
        Ok(cluster.is_dead("a", "b")? == 0)
    })?;
    cluster.takes_no_role("a", 4)?;
    assert_eq!(count(&a, "serving"), 1);
    let since = order(&cluster, "a", &["maintenance", "off"])?;
    says_after(&a, since, "serving").map(drop)
}

#[test]
fn a_warm_standby_is_passed_over_until_it_is_ready() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let (flag, check) = flag(&cluster, "a");
    let check = format!("{check} && echo $SAFETIMER_EPOCH >> {}", flag.display());
    let promote = "echo promoted in $SAFETIMER_EPOCH";
    let options = ["--priority", "200", "--preempt", "--check", &check];
    let options = [&options[..], &["--on-promote", promote]].concat();
    let a = db(&cluster, "a", &options, SERVICE)?;
    says(&a, "does not pass yet")?;
    let b = holder(&cluster, "b", &[])?;
    checks_again(&flag)?;
    cluster.beats("b", 2)?;
    assert_eq!(count(&b, "handing"), 0);

    fs::write(&flag, "")?;
    let promoted = epoch(&a, Duration::ZERO, "promoted in")?;
    assert!(promoted > epoch(&b, Duration::ZERO, "serving in")?);
    assert_eq!(count(&a, "serving"), 1);
    let told = || Ok(fs::read_to_string(&flag)?.ends_with(&format!("{promoted}\n")));
    eventually("the check is given the epoch", told)
}

fn a_warm_standby_with_a_watchdog_is_ready_once_it_feeds_it(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let feed = r#"read line; exec perl -MIO::Socket::UNIX -e '
        $socket = IO::Socket::UNIX->new(Type => SOCK_DGRAM, Peer => $ENV{NOTIFY_SOCKET}) or die;
        for (1..400) { $socket->send("WATCHDOG=1"); select undef, undef, undef, 0.05 }'"#;
    let options = ["--watchdog", "800ms", "--on-promote", "echo promoted"];
    let run = db(&cluster, "a", &options, feed)?;
    says(&run, "waiting for the service")?;
    cluster.takes_no_role("a", 3)?;
    assert_eq!(count(&run, "promoted") + count(&run, "fenced"), 0);
    run.write_stdin(b"\n")?;
    says(&run, "promoted").map(drop)
}

#[test]
fn without_a_majority_a_standby_waits_quietly_and_a_plain_run_fails() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let a = holder(
        &cluster,
        "a",
        &["--on-demote", DEMOTE, "--max-mute", "500ms"],
    )?;
    cluster.host("a").isolate()?;
    says(&a, "demoted: no-majority")?;
    let plain = ["run", "--name", "job", "echo", "started"];
    let (code, text) = cluster.output("a", &plain)?;
    assert!(code == 125 && text.contains("majority"), "{code} {text}");
    assert!(!text.contains("started"));
    cluster.beats("a", 5)?;
    assert!(count(&a, "majority") <= 4, "{:#?}", a.lines());

    let since = now();
    cluster.host("a").rejoin()?;
    says_after(&a, since, "serving")?;
    assert_eq!(count(&a, "backing off"), 0);
    Ok(())
}

fn a_member_with_no_command_hands_over_at_once(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let (watch, role) = (cluster.watch("b")?, spare_address(&cluster));
    let options = ["run", "--address", &format!("{role}/24")];
    let options = [&options[..], &["--stop-timeout", "1h"]].concat();
    let a = cluster.spawn("a", &options)?;
    says(&a, "holds the role")?;
    let b = cluster.spawn("b", &options)?;
    says(&b, "standing by")?;
    cluster.stands_by("a", "b")?;
    order(&cluster, "b", &["switchover", &role])?;
    says(&b, "holds the role")?;
    assert_eq!(watch.wait("dead", "a")?["cause"], "handed-over");
    Ok(())
}
