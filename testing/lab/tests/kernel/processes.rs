use std::io::{BufRead, BufReader};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::Stdio;
use std::{env, fs};

use anyhow::Result;
use nix::sys::signal::killpg;
use nix::unistd::Pid;
use safetimer_lab::{Lab, Process, Signal, Stream, now};

use crate::*;

#[test]
fn a_process_starts_inside_its_host() -> Result<()> {
    let lab = Lab::builder().hosts(["primary"]).build()?;
    let host = lab.host("primary");
    assert!(run(host, "grep ^0:: /proc/self/cgroup")?.ends_with("/primary"));
    assert_eq!(run(host, "ls /sys/class/net")?, "eth0\nlo");
    assert_eq!(
        run(host, "cat /sys/class/net/eth0/address")?,
        host.mac().to_string()
    );

    let script =
        r#"cd "$SAFETIMER_RUN_DIR" && cd "$SAFETIMER_STATE_DIR" && echo "$SAFETIMER_CONFIG""#;
    let as_nobody = [
        "--reuid=65534",
        "--regid=65534",
        "--clear-groups",
        "sh",
        "-c",
        script,
    ];
    let output = host.output(host.safetimer("setpriv").args(as_nobody))?;
    assert_eq!(
        host.config_path(),
        PathBuf::from(String::from_utf8(output.stdout)?.trim())
    );
    Ok(())
}

#[test]
fn a_process_can_be_fed_frozen_and_awaited() -> Result<()> {
    let lab = Lab::builder().hosts(["a"]).build()?;
    let process = lab
        .host("a")
        .spawn(&shell("echo ready >&2; read word; echo $word; exit 7"))?;
    assert_eq!(
        process
            .wait_for_line(|line| line.text == "ready", LONG)?
            .stream,
        Stream::Stderr
    );

    process.freeze()?;
    process.write_stdin(b"awake\n")?;
    let error = process
        .wait_for_line(|line| line.text == "awake", QUIET)
        .unwrap_err();
    assert!(error.to_string().contains("| ready"));
    assert!(process.wait(QUIET).is_err());

    let thawed = now();
    process.thaw()?;
    assert!(
        process
            .wait_for_line(|line| line.text == "awake", LONG)?
            .time
            > thawed
    );
    assert_eq!(process.wait(LONG)?.code(), Some(7));
    assert!(process.signal(Signal::SIGTERM).is_err());
    Ok(())
}

/// Leaves a frozen grandchild in a child cgroup, and a mount. Returns the paths that must vanish.
fn make_a_mess(lab: &Lab) -> Result<(Process, Vec<PathBuf>)> {
    let a = lab.host("a");
    let script = r#"mount -t bpf bpf "$2/run" && mkdir "$1/member" || exit
        setsid sleep 60 &
        echo $! > "$1/member/cgroup.procs" && echo 1 > "$1/member/cgroup.freeze" && echo $!
        wait"#;
    let process = a.spawn(shell(script).arg("sh").arg(a.cgroup()).arg(a.dir()))?;
    let grandchild = process
        .wait_for_line(|line| line.stream == Stream::Stdout, LONG)?
        .text;
    let traces = vec![
        a.cgroup().parent().unwrap().into(),
        a.dir().parent().unwrap().into(),
        // A zombie has no working directory, so these do not depend on who reaps it.
        format!("/proc/{}/cwd", process.pid()).into(),
        format!("/proc/{grandchild}/cwd").into(),
    ];
    assert!(traces.iter().all(|path: &PathBuf| path.exists()));
    Ok((process, traces))
}

#[test]
fn dropping_a_lab_leaves_nothing() -> Result<()> {
    let lab = Lab::builder().build()?;
    let (process, traces) = make_a_mess(&lab)?;
    drop(lab);
    assert!(traces.iter().all(|path| !path.exists()), "{traces:?}");
    assert_eq!(process.wait(LONG)?.signal(), Some(9));
    Ok(())
}

#[test]
fn killing_the_owner_leaves_nothing() -> Result<()> {
    const OWNER: &str = "SAFETIMER_LAB_TEST_OWNER";
    if env::var_os(OWNER).is_some() {
        let lab = Lab::builder().build()?;
        let (_process, traces) = make_a_mess(&lab)?;
        let _stall = lab.host("a").stall_ring(LONG)?;
        println!("\ntraces {}", env::join_paths(traces)?.display());
        std::thread::sleep(LONG);
        return Ok(());
    }

    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        let mut owner = Command::new(env::current_exe()?)
            .args([
                "--exact",
                "processes::killing_the_owner_leaves_nothing",
                "--nocapture",
            ])
            .env(OWNER, "1")
            .stdout(Stdio::piped())
            .process_group(0)
            .spawn()?;
        let mut lines = BufReader::new(owner.stdout.take().unwrap())
            .lines()
            .map_while(Result::ok);
        let traces = lines
            .find_map(|line| Some(line.strip_prefix("traces ")?.to_owned()))
            .unwrap();
        assert!(env::split_paths(&traces).all(|path| path.exists()));

        killpg(Pid::from_raw(owner.id().cast_signed()), signal)?;
        assert_eq!(owner.wait()?.signal(), Some(signal as i32));
        eventually(|| env::split_paths(&traces).all(|path| fs::metadata(path).is_err()));
    }
    Ok(())
}

#[test]
fn preflight_says_what_an_ordinary_user_lacks() -> Result<()> {
    if !nix::unistd::geteuid().is_root() {
        let needs = safetimer_lab::preflight().unwrap_err().to_string();
        assert!(
            needs.contains("root") && needs.contains("cgroup"),
            "{needs}"
        );
        return Ok(());
    }
    // The test binary's own directory may be closed to other users.
    let lab = Lab::builder().hosts(["a"]).build()?;
    let a = lab.host("a");
    let script = r#"install -m 755 "$1" "$2/test" && exec setpriv --reuid=65534 --regid=65534 \
        --clear-groups "$2/test" preflight_says"#;
    let output = a.output(
        shell(script)
            .arg("sh")
            .arg(env::current_exe()?)
            .arg(a.dir()),
    )?;
    assert!(
        String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"),
        "{output:?}"
    );
    Ok(())
}
