//! A check's output, and the processes that it starts.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use nix::unistd::Pid;
use safetimer_lab::Signal;

use super::{PATIENT, QUICK, address_only};
use crate::harness::*;

/// The line in which `run` says why it was fenced.
fn reason(cluster: &Cluster, check: &str, timeout: &str) -> Result<String> {
    let path = cluster.host("a").dir().join("check");
    fs::write(&path, check)?;
    let check = format!(". {}", path.display());
    let options = ["--check", &check, "--check-timeout", timeout];
    let once = ["--check-fall", "1", "--grace", "1ms"];
    let run = cluster.witness("a", &[options, once].concat())?;
    assert_eq!(exit_code(&run)?, 75);
    Ok(says(&run, "fenced: ")?.text)
}

#[test]
fn the_reason_has_the_last_lines_of_the_check() -> Result<()> {
    let cluster = Cluster::quorum()?;
    for (check, timeout, end) in [
        ("exit 3", "1min", "failed: exit status: 3"),
        (
            "echo out; echo err >&2; false",
            "1min",
            r#"it wrote "out\nerr""#,
        ),
        (
            "seq 300000; false",
            "1min",
            r#""299996\n299997\n299998\n299999\n300000""#,
        ),
        (
            r"printf 'a\033[2J\r\0\377\302\233b'; false",
            "1min",
            "\"a\\u{1b}[2J\\r\\0\u{fffd}\\u{9b}b\"",
        ),
        (
            "echo stuck; sleep 120",
            "1s",
            r#"no answer in 1000 ms; it wrote "stuck""#,
        ),
        ("tr '\\0' x </dev/zero", "1s", "xxx\""),
    ] {
        let reason = reason(&cluster, check, timeout)?;
        assert!(reason.ends_with(end) && reason.len() < 1000, "{reason}");
    }
    Ok(())
}

#[test]
fn neither_much_output_nor_a_full_log_holds_a_check_up() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let (watch, dir) = (cluster.watch("b")?, cluster.host("a").dir().display());
    let check = "seq 100000; seq 100000 >&2; echo >>rounds; [ $(($(wc -l <rounds) % 2)) = 0 ]";
    let _run = cluster.shell(
        "a",
        &format!(
            r#"cd {dir}; mkfifo log; exec 3<>log; timeout 0.2 cat /dev/zero >&3
               exec "$0" run --check '{check}' --check-interval 10ms sleep 120 >&3 2>&3"#
        ),
    )?;
    let rounds = cluster.host("a").dir().join("rounds");
    eventually("it goes on", || {
        Ok(fs::read(&rounds).is_ok_and(|it| it.len() > 10))
    })?;
    cluster.spares(&watch, "a", 1)
}

/// A check that starts processes in its own group, in another, and as a daemon.
struct Litter(PathBuf);

impl Litter {
    const SIZE: usize = 3;

    fn new(cluster: &Cluster, name: &str) -> Self {
        Self(cluster.host("a").dir().join(name))
    }

    fn check(&self, end: &str) -> String {
        let note = format!("echo $! >>{}", self.0.display());
        format!(
            "sleep 120 & {note}; timeout 120 sleep 120 & {note}; (setsid sleep 120 & {note}); {end}"
        )
    }

    /// Waits for that many.
    fn first(&self, count: usize) -> Result<Vec<Pid>> {
        let text = || fs::read_to_string(&self.0).unwrap_or_default();
        eventually("it starts them", || Ok(text().lines().count() >= count))?;
        let pid = |line: &str| Ok(Pid::from_raw(line.parse()?));
        text().lines().take(count).map(pid).collect()
    }
}

fn are_gone(pids: &[Pid]) -> Result<()> {
    let exists = |pid: &Pid| fs::exists(format!("/proc/{pid}")).unwrap_or(true);
    eventually("they are gone", || Ok(!pids.iter().any(exists)))
}

#[test]
fn nothing_outlives_its_check() -> Result<()> {
    let cluster = Cluster::quorum()?;
    for (name, end) in [("passes", "true"), ("fails", "false"), ("hangs", "wait")] {
        let litter = Litter::new(&cluster, name);
        let check = ["--check", &litter.check(end), "--check-fall", "1000"];
        let run = address_only(&cluster, "a", &check)?;
        are_gone(&litter.first(Litter::SIZE * 2)?)?;
        run.signal(Signal::SIGTERM)?;
        assert_eq!(exit_code(&run)?, 0);
    }
    Ok(())
}

#[test]
fn a_check_does_not_outlive_its_run() -> Result<()> {
    let cluster = Cluster::quorum()?;
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let litter = Litter::new(&cluster, signal.as_str());
        let check = litter.check("wait");
        let options = [["--check", &check], PATIENT];
        let run = cluster.witness("a", &options.concat())?;
        let pids = litter.first(Litter::SIZE)?;
        run.signal(signal)?;
        eventually("they are gone", || {
            Ok(!pids.iter().any(|it| is_running(*it)))
        })?;
        run.wait(PATIENCE)?;
    }
    Ok(())
}

#[test]
fn the_orphans_of_the_command_are_not_taken_for_the_checks() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let litter = Litter::new(&cluster, "pids");
    let script = ["sh", "-c", "(setsid sleep 120 & echo $!); sleep 120"];
    let check = litter.check("true");
    let options = [&["run", "--check", &check], &QUICK[..], &script];
    let run = cluster.spawn("a", &options.concat())?;
    let orphan = Pid::from_raw(says(&run, "")?.text.parse()?);
    are_gone(&litter.first(Litter::SIZE * 10)?)?;
    assert!(is_running(orphan));
    Ok(())
}

#[test]
fn a_check_has_the_users_identity_and_needs_no_privilege() -> Result<()> {
    let cluster = Cluster::configure_with(smallest_lab("quorum"), "quorum", TIMEOUT)?;
    let cluster = cluster.allowing_nobody()?.start_agents()?;
    let check = "echo $(id -u) $(id -G) $SAFETIMER_MEMBER $USER; false";
    let plain = ["--check", check, "--grace", "1ms", "sleep", "120"];
    let run = cluster.spawn("a", &[&["run", "--user", "nobody"], &plain[..]].concat())?;
    says(&run, &format!("it wrote \"{NOBODY} {NOBODY} a nobody\""))?;
    let run = cluster.spawn_as_nobody("b", &[&["run"], &plain[..]].concat())?;
    says(&run, &format!("it wrote \"{NOBODY} {NOBODY} b")).map(drop)
}
