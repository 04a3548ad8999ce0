//! The control socket, and what may never hold up a heartbeat.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use anyhow::Result;
use safetimer_lab::{Lab, now};
use serde_json::{Value, json};

use crate::harness::*;

fn connect(cluster: &Cluster) -> Result<UnixStream> {
    let stream = UnixStream::connect(cluster.run_dir("a").join("control.sock"))?;
    stream.set_read_timeout(Some(PATIENCE))?;
    Ok(stream)
}

fn refusal(cluster: &Cluster, request: &str) -> Result<String> {
    let stream = connect(cluster)?;
    (&stream).write_all(format!("{request}\n").as_bytes())?;
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line)?;
    let reply: Value = serde_json::from_str(&line)?;
    assert_eq!(reply["reply"], "refused", "{request}");
    Ok(reply["message"].as_str().unwrap().into())
}

#[test]
fn an_allowed_user_can_run_a_member_of_their_own() -> Result<()> {
    let cluster = Cluster::configure(Lab::builder())?
        .allowing_nobody()?
        .start_agents()?;
    let mine = [
        "run",
        "--name",
        "mine",
        "--",
        "sh",
        "-c",
        "echo up; sleep 60",
    ];
    let run = cluster.spawn_as_nobody("a", &mine)?;
    says(&run, "up")?;
    assert_eq!(exit_code(&cluster.spawn_as_nobody("a", &["status"])?)?, 0);
    assert_eq!(
        exit_code(&cluster.spawn_as_nobody("a", &["is-dead", "mine"])?)?,
        1
    );
    let as_root = cluster.spawn_as_nobody("a", &["run", "--user", "root", "--", "true"])?;
    assert_eq!(exit_code(&as_root)?, 125);

    cluster.agent("a").freeze()?;
    says(&run, "its lease lapsed").map(drop)
}

#[test]
fn no_request_reaches_a_member_of_another_connection() -> Result<()> {
    let cluster = Cluster::start()?;
    let watch = cluster.watch("b")?;
    let run = cluster.witness("a", &[])?;
    let id = watch.wait("alive", "a")?["incarnation"].clone();
    let pid = command_of(&run)?.as_raw();
    for (request, message) in [
        (
            json!({"request": "leave", "cause": "left", "incarnation": id}),
            "has no member",
        ),
        (
            json!({"request": "beat", "millis": 0, "cause": "watchdog"}),
            "has no member",
        ),
        (
            json!({"request": "join", "member": "x", "pid": pid}),
            "not the caller's own child",
        ),
        (
            json!({"request": "join", "member": "../x", "pid": pid}),
            "a name is",
        ),
        (json!({"request": "dance"}), "bad request"),
    ] {
        let mut request = request;
        request["version"] = 1.into();
        let refusal = refusal(&cluster, &request.to_string())?;
        assert!(refusal.contains(message), "{request}: {refusal}");
    }
    assert!(refusal(&cluster, r#"{"version":2,"request":"status"}"#)?.contains("version 1"));
    assert!(refusal(&cluster, &"[".repeat(4000))?.contains("one line of JSON"));
    assert!(refusal(&cluster, &"x".repeat(20_000))?.contains("at most 16384 bytes"));
    let usurper = cluster.spawn_as_nobody("a", &["run", "--name", "a", "--", "true"])?;
    assert_eq!(exit_code(&usurper)?, 125);
    assert_eq!(watch.verdicts("a"), ["alive"]);
    cluster.serves("a", now()).map(drop)
}

#[test]
fn stuck_clients_cost_no_lease() -> Result<()> {
    let cluster = Cluster::start()?;
    let watch = cluster.watch("b")?;
    let _run = cluster.witness("a", &[])?;
    watch.wait("alive", "a")?;
    let mut stuck = Vec::new();
    for request in [
        "",
        "{\"version\":1",
        "{\"version\":1,\"request\":\"watch\"}\n",
    ]
    .repeat(100)
    {
        let mut stream = connect(&cluster)?;
        stream.write_all(request.as_bytes())?;
        stuck.push(stream);
    }
    for _ in 0..10 {
        assert_eq!(cluster.output("a", &["run", "--name", "job", "true"])?.0, 0);
    }
    cluster.beats("a", 2)?;
    cluster.catches_up(&watch, "a")?;
    assert_eq!(cluster.is_dead("a", "a")?, 1);
    assert_eq!(watch.verdicts("a"), ["alive"]);
    Ok(())
}

#[test]
fn a_blocked_log_delays_neither_the_agent_nor_run() -> Result<()> {
    let cluster = Cluster::configure(Lab::builder())?;
    cluster.start_agent("b")?;
    // A pipe that is full, and that nobody reads.
    let blocked = format!(
        "cd {} && {{ mkfifo log; exec 2<>log; dd if=/dev/zero of=log oflag=nonblock 2>/dev/null; }}",
        cluster.host("a").dir().display()
    );
    let agent = cluster.shell("a", &format!(r#"{blocked}; exec "$0" agent"#))?;
    eventually("the agent is ready", || {
        Ok(cluster.output("a", &["status"])?.0 == 0)
    })?;
    let run = format!(
        r#"exec 2<>{}/log; exec "$0" run --role db -- sh -c 'echo up; sleep 60'"#,
        cluster.host("a").dir().display()
    );
    let run = cluster.shell("a", &run)?;
    says(&run, "up")?;
    cluster.beats("a", 3)?;
    assert_eq!(cluster.is_dead("b", "a")?, 1);
    let log = thread_named(agent.pid(), "log")?;
    assert!(fs::read_to_string(log.join("wchan"))?.contains("pipe_write"));
    for process in [&run, &agent] {
        process.signal(safetimer_lab::Signal::SIGTERM)?;
        exit_code(process)?;
    }
    Ok(())
}

fn thread_named(pid: u32, name: &str) -> Result<std::path::PathBuf> {
    let mut threads = fs::read_dir(format!("/proc/{pid}/task"))?
        .flatten()
        .map(|it| it.path());
    let comm = |thread: &std::path::PathBuf| fs::read_to_string(thread.join("comm")).unwrap();
    Ok(threads
        .find(|thread| comm(thread).trim() == name)
        .expect(name))
}

#[test]
fn the_heartbeat_thread_is_real_time_and_takes_no_page_faults() -> Result<()> {
    let cluster = Cluster::start()?;
    let pid = cluster.agent("a").pid();
    let stat = thread_named(pid, "heartbeat")?.join("stat");
    // Numbered as in proc(5).
    let field = |number: usize| -> Result<u64> {
        Ok(fs::read_to_string(&stat)?
            .split(' ')
            .nth(number - 1)
            .unwrap()
            .trim()
            .parse()?)
    };
    let (major_faults, priority, policy) = (12, 40, 41);
    assert_eq!((field(policy)?, field(priority)?), (1, 50), "SCHED_FIFO");
    assert_eq!(cluster.output("a", &["run", "true"])?.0, 0);
    assert_eq!(field(major_faults)?, 0);
    let memory = fs::read_to_string(format!("/proc/{pid}/smaps_rollup"))?;
    let locked = memory
        .lines()
        .find(|line| line.starts_with("Locked:"))
        .unwrap();
    assert!(!locked.ends_with(" 0 kB"), "{locked}");
    assert_eq!(cluster.status("a")?["realtime"], true);
    Ok(())
}
