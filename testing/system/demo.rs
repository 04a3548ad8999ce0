//! `safetimer demo`, as a user runs it. These tests need root, and Redis.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

const BINARY: &str = env!("CARGO_BIN_EXE_safetimer");
const TOOLS: &str = env!("CARGO_BIN_EXE_safetimer-tools");

fn demo(arguments: &[&str]) -> Command {
    let mut command = Command::new(BINARY);
    command.arg("demo").args(arguments).current_dir("/");
    command
}

/// Returns standard output and standard error.
#[track_caller]
fn expect_exit(code: i32, command: &mut Command) -> (String, String) {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert_eq!(output.status.code(), Some(code), "{stdout}\n{stderr}");
    (stdout, stderr)
}

/// The cause of each verdict of that kind.
fn causes<'a>(run: &'a Value, kind: &str) -> Vec<&'a str> {
    let verdicts = run["verdicts"].as_array().unwrap().iter();
    let of_kind = verdicts.filter(|it| it["verdict"] == kind);
    of_kind.map(|it| it["cause"].as_str().unwrap()).collect()
}

fn number(run: &Value, key: &str) -> u64 {
    run[key].as_u64().unwrap()
}

#[track_caller]
fn assert_failed_over(run: &Value) {
    assert_eq!(causes(run, "dead").len(), 1, "{run}");
    assert!(number(run, "failovers") >= 1, "{run}");
}

fn plays_every_fault(service: &str) {
    let mut command = demo(&["--json", "--timeout", "200ms", "--service", service]);
    let report: Value = serde_json::from_str(&expect_exit(0, &mut command).0).unwrap();
    assert_eq!(report["version"], 1);
    assert_eq!(report["service"], service);
    assert_eq!(report["rule"], "quorum");

    let scenes = report["scenes"].as_array().unwrap();
    let faults = Vec::from_iter(scenes.iter().map(|it| it["fault"].as_str().unwrap()));
    let expected = [
        "partition",
        "frozen-daemon",
        "frozen-service",
        "stalled-ring",
        "crash",
        "blip",
    ];
    assert_eq!(faults, expected);
    for scene in scenes {
        assert!(number(&scene["safetimer"], "writes") > 0, "{scene}");
        assert_eq!(scene["safetimer"]["split_brain_writes"], 0, "{scene}");
        // The plain timeout fails over even from the healthy primary of the stalled ring.
        assert_failed_over(&scene["plain"]);
    }

    let [partition, daemon, service, ring, crash, blip] = &scenes[..] else {
        unreachable!("counted above");
    };
    for scene in [partition, daemon, service, crash] {
        assert_failed_over(&scene["safetimer"]);
    }
    for scene in [partition, daemon] {
        assert!(number(&scene["plain"], "split_brain_writes") > 0, "{scene}");
    }
    assert_eq!(crash["plain"]["split_brain_writes"], 0, "{crash}");

    assert_eq!(blip["safetimer"]["failovers"], 0, "{blip}");
    assert!(number(&blip["plain"], "split_brain_writes") > 0, "{blip}");

    // On a busy machine the primary may miss its own lease, which is no mistake of the standby's.
    let stalled = &ring["safetimer"];
    if causes(stalled, "dead") != ["agent-late"] {
        assert!(causes(stalled, "dead").is_empty(), "{stalled}");
        let doubts = causes(stalled, "suspect");
        assert!(doubts.contains(&"no-majority"), "{stalled}");
        assert_eq!(stalled["failovers"], 0, "{stalled}");
    }
}

#[test]
fn only_the_plain_timeout_splits_the_builtin_service() {
    plays_every_fault("builtin");
}

#[test]
fn only_the_plain_timeout_splits_redis() {
    plays_every_fault("redis");
}

#[test]
fn piped_text_is_plain_and_fits_the_page() {
    let mut command = demo(&["--timeout", "200ms"]);
    let (text, _) = expect_exit(0, command.env("LC_ALL", "C"));
    assert!(text.is_ascii() && !text.contains(['\x1b', '\r']), "{text}");
    assert!(text.lines().all(|line| line.len() <= 100), "{text}");
    for wanted in ["run Redis", "#X", "5/6 Crash", ", 0 under SafeTimer"] {
        assert!(text.contains(wanted), "no {wanted:?} in:\n{text}");
    }
}

#[test]
fn without_root_it_says_what_it_needs() {
    // The build directory may be closed to other users.
    let dir = tempfile::tempdir_in("/tmp").unwrap();
    fs::set_permissions(&dir, Permissions::from_mode(0o755)).unwrap();
    let copy = dir.path().join("safetimer");
    expect_exit(
        0,
        Command::new("install")
            .args([BINARY, TOOLS])
            .arg(dir.path()),
    );

    let mut command = Command::new("setpriv");
    command.args(["--reuid=65534", "--regid=65534", "--clear-groups"]);
    let (text, complaint) = expect_exit(2, command.arg(&copy).arg("demo").current_dir("/"));
    assert_eq!(text, "");
    for wanted in ["root", "Linux", "sudo"] {
        assert!(complaint.contains(wanted), "{complaint}");
    }
}

#[test]
fn a_missing_redis_or_an_unfit_timeout_is_explained() {
    let (_, complaint) = expect_exit(2, demo(&["--service", "redis"]).env("PATH", "/nowhere"));
    assert!(complaint.contains("--service builtin"), "{complaint}");
    let (_, complaint) = expect_exit(2, &mut demo(&["--timeout", "10s"]));
    assert!(complaint.contains("20ms and 500ms"), "{complaint}");
}

#[track_caller]
fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "waited in vain for {what}");
        sleep(Duration::from_millis(20));
    }
}

/// The cgroup and the directory of a demo's present lab, which are its janitor's last arguments.
fn lab_of(demo: u32) -> Option<[PathBuf; 2]> {
    let parent = format!("\nPPid:\t{demo}\n");
    fs::read_dir("/proc").ok()?.flatten().find_map(|process| {
        let read = |file| fs::read_to_string(process.path().join(file)).ok();
        read("status").filter(|status| status.contains(&parent))?;
        let line = read("cmdline")?;
        let (_, paths) = line.split_once("safetimer-lab-janitor\0")?;
        let (cgroup, dir) = paths.trim_end_matches('\0').split_once('\0')?;
        Some([cgroup.into(), dir.into()])
    })
}

fn has_stopped_process(cgroup: &Path) -> bool {
    let pids = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
    pids.lines()
        .filter_map(|pid| fs::read_to_string(format!("/proc/{pid}/status")).ok())
        .any(|status| status.contains("State:\tT"))
}

#[test]
fn an_interrupted_demo_leaves_nothing_behind() {
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGKILL] {
        let mut command = demo(&["--timeout", "200ms"]);
        let mut child = command.stdout(Stdio::null()).spawn().unwrap();
        let lab = eventually("an agent to be frozen", || {
            lab_of(child.id()).filter(|[cgroup, dir]| {
                dir.join("primary/key").exists() && has_stopped_process(&cgroup.join("primary"))
            })
        });
        kill(Pid::from_raw(child.id().cast_signed()), signal).unwrap();
        child.wait().unwrap();
        // A cgroup cannot be removed while it has a process.
        eventually("the lab to go", || {
            lab.iter().all(|path| !path.exists()).then_some(())
        });
    }
}
