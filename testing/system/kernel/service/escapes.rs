//! Processes that leave the gated cgroup, and commands that would never enter it.

use super::*;

under_both_rules!(
    a_descendant_that_leaves_is_dead_before_the_verdict,
    the_agent_needs_no_help_from_run_even_after_a_reload,
    the_kernel_stops_it_while_the_agent_and_run_are_frozen,
    run_needs_no_help_from_a_killed_agent,
    nor_from_a_frozen_one,
    an_upgrade_does_not_forget_an_escape,
    moves_within_the_gate_or_under_host_scope_end_nothing,
    containers_stay_behind_the_gate,
);

/// Starts a child in the cgroup `$ARGV[0]` with `clone3`, to run the other arguments.
const CLONE_INTO: &str = r#"open my $cgroup, "<", shift or die;
    my $arguments = pack "Q11", 1 << 33, 0, 0, 0, 17, 0, 0, 0, 0, 0, fileno $cgroup;
    exec @ARGV unless syscall 435, $arguments, 88; sleep 120"#;

/// A cgroup beside the members' own, which only escapees enter.
fn outside(cluster: &Cluster) -> Result<PathBuf> {
    let path = cluster.host("a").cgroup().join("outside");
    fs::create_dir_all(&path)?;
    Ok(path)
}

fn is_empty(cgroup: &std::path::Path) -> Result<bool> {
    Ok(fs::read_to_string(cgroup.join("cgroup.events"))?.contains("populated 0"))
}

fn witness(sink: &Sink) -> String {
    format!("{BINARY} witness {} 2min", sink.address())
}

/// Nothing that was written after the member's verdict has reached the wire.
fn is_silent_after(cluster: &Cluster, dead: &serde_json::Value) -> Result<()> {
    let history = cluster.history()?;
    for tenure in history.tenures() {
        assert_eq!(history.writes_after(tenure.id, time_of(dead)).len(), 0);
    }
    Ok(())
}

fn a_descendant_that_leaves_is_dead_before_the_verdict(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let (watch, sink) = (cluster.watch("b")?, Sink::open(cluster.lab.switch())?);
    let (outside, serve) = (outside(&cluster)?, witness(&sink));
    let place = outside.display();
    let leave = format!("echo 0 >{place}/cgroup.procs");
    for (name, script) in [
        ("child", format!("({leave}; exec {serve}) & wait")),
        (
            "orphan",
            format!("(({leave}; setsid {serve} &) &); sleep 120"),
        ),
        (
            "hopper",
            format!(
                "f() {{ [ $1 = 0 ] || f $(($1 - 1)) & }}; ({leave}; {serve} & f 999); sleep 120"
            ),
        ),
        ("cloned", format!("perl -e '{CLONE_INTO}' {place} {serve}")),
        (
            "quitter",
            format!("{serve} & echo $! >{place}/cgroup.procs"),
        ),
    ] {
        let run = cluster.spawn("a", &["run", "--name", name, "--", "sh", "-c", &script])?;
        let dead = watch.wait("dead", name)?;
        assert_eq!(dead["cause"], "escaped", "{name}");
        assert!(is_empty(&outside)?, "{name}");
        is_silent_after(&cluster, &dead)?;
        assert_eq!(exit_code(&run)?, 75);
        says(&run, "where the gate cannot mute it")?;
    }
    Ok(())
}

/// A member whose orphan waits for a line, then leaves and serves.
fn about_to_leave(cluster: &Cluster, sink: &Sink, options: &[&str]) -> Result<Process> {
    let script = format!(
        "exec 3<&0; ( (echo waiting; read line <&3; echo 0 >{}/cgroup.procs; exec {}) &); sleep 120",
        outside(cluster)?.display(),
        witness(sink)
    );
    let run = db(cluster, "a", options, &script)?;
    says(&run, "waiting")?;
    Ok(run)
}

fn the_agent_needs_no_help_from_run_even_after_a_reload(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let (watch, sink) = (cluster.watch("b")?, Sink::open(cluster.lab.switch())?);
    let run = about_to_leave(&cluster, &sink, &[])?;
    assert_eq!(cluster.output("a", &["reload"])?.0, 0);
    run.freeze()?;
    run.write_stdin(b"\n")?;
    let dead = watch.wait("dead", "a")?;
    assert_eq!(dead["cause"], "escaped");
    assert!(is_empty(&outside(&cluster)?)?);
    is_silent_after(&cluster, &dead)
}

fn the_kernel_stops_it_while_the_agent_and_run_are_frozen(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let (watch, sink) = (cluster.watch("b")?, Sink::open(cluster.lab.switch())?);
    let outside = outside(&cluster)?;
    // `su` is moved by systemd, and only then starts its command.
    let moved = format!("echo waiting $$; read line; {}; true", witness(&sink));
    let by_another = cluster.spawn("a", &["run", "--name", "su", "sh", "-c", &moved])?;
    let pid = pid_in(&says(&by_another, "waiting ")?)?;
    let by_itself = about_to_leave(&cluster, &sink, &[])?;
    cluster.agent("a").freeze()?;
    let runs = [by_another, by_itself];
    runs.iter().try_for_each(Process::freeze)?;
    fs::write(outside.join("cgroup.procs"), pid.to_string())?;
    runs.iter().try_for_each(|it| it.write_stdin(b"\n"))?;
    watch.wait("dead", "a")?;
    watch.wait("dead", "su")?;
    assert!(!is_empty(&outside)?);
    assert_eq!(cluster.history()?.tenures().len(), 0);
    cluster.agent("a").thaw()?;
    eventually("they are dead", || is_empty(&outside))
}

fn run_needs_no_help_from_a_killed_agent(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let sink = Sink::open(cluster.lab.switch())?;
    let run = about_to_leave(&cluster, &sink, &[])?;
    run.freeze()?;
    cluster.agent("a").kill()?;
    exit_code(&cluster.agent("a")).ok();
    run.write_stdin(b"\n")?;
    let outside = outside(&cluster)?;
    eventually("it has left", || Ok(!is_empty(&outside)?))?;
    run.thaw()?;
    eventually("it is dead", || is_empty(&outside))
}

/// `agent` is that of host a.
pub fn resets_what_an_escapee_has_queued(cluster: &Cluster, agent: &Process) -> Result<()> {
    let (watch, peer) = (cluster.watch("b")?, drains::Peer::listen(cluster)?);
    let upload = (peer.upload())
        .replace(
            "'$socket =",
            r#"'$| = 1; print "waiting $$\n"; <STDIN>; $socket ="#,
        )
        .replace("close $socket", r#"print "queued\n"; sleep 120"#);
    let run = cluster.spawn("a", &["run", "--name", "upload", "sh", "-c", &upload])?;
    let pid = pid_in(&says(&run, "waiting ")?)?;
    agent.freeze()?;
    run.freeze()?;
    fs::write(outside(cluster)?.join("cgroup.procs"), pid.to_string())?;
    run.write_stdin(b"\n")?;
    says(&run, "queued")?;
    agent.thaw()?;
    watch.wait("dead", "upload")?;
    eventually("it is dead", || is_empty(&outside(cluster)?))?;
    anyhow::ensure!(peer.receive()? < drains::SIZE / 2, "its data was delivered");
    Ok(())
}

/// It neither forks nor executes a program, so the kernel does not stop it.
fn nor_from_a_frozen_one(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let run = cluster.witness("a", &[])?;
    cluster.serves("a", now())?;
    let (outside, service) = (outside(&cluster)?, command_of(&run)?);
    cluster.agent("a").freeze()?;
    fs::write(outside.join("cgroup.procs"), service.to_string())?;
    eventually("it has been killed", || is_empty(&outside))?;
    assert_eq!(exit_code(&run)?, 75);
    Ok(())
}

fn an_upgrade_does_not_forget_an_escape(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let run = db(&cluster, "a", &[], "sleep 120 & echo child $!; wait")?;
    let child = pid_in(&says(&run, "child ")?)?;
    let mut next = cluster.command("a", &["agent", "--takeover"]);
    let next = cluster
        .host("a")
        .spawn(next.env("SAFETIMER_STOP_AT", "prepared"))?;
    eventually("the new agent has stopped", || {
        let stat = fs::read_to_string(format!("/proc/{}/stat", next.pid()))?;
        Ok(stat.contains(") T "))
    })?;
    let outside = outside(&cluster)?;
    fs::write(outside.join("cgroup.procs"), child.to_string())?;
    next.signal(Signal::SIGCONT)?;
    eventually("it is dead", || is_empty(&outside))
}

fn moves_within_the_gate_or_under_host_scope_end_nothing(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let (host, outside) = (cluster.host("a").cgroup().display(), outside(&cluster)?);
    let inner = format!("cd {host}/safetimer-a-*; mkdir -p x/y; echo 0 >x/y/cgroup.procs");
    let nested = format!("{BINARY} run --name inner true");
    let outer = format!("echo 0 >{}/cgroup.procs", outside.display());
    for (scope, script) in [("process", inner), ("process", nested), ("host", outer)] {
        let script = format!("set -e; ({script}; sleep 0.1); exit 7");
        let run = ["run", "--scope", scope, "--", "sh", "-c", &script];
        let (code, text) = cluster.output("a", &run)?;
        assert_eq!(code, 7, "{script}: {text}");
    }
    Ok(())
}

fn containers_stay_behind_the_gate(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let (watch, sink) = (cluster.watch("b")?, Sink::open(cluster.lab.switch())?);
    let (dir, sink) = (cluster.host("a").dir(), sink.address().to_string());
    fs::create_dir_all(dir.join("rootfs/usr"))?;
    for link in ["bin", "lib", "lib64"] {
        std::os::unix::fs::symlink(format!("usr/{link}"), dir.join("rootfs").join(link))?;
    }
    let tools = env!("CARGO_BIN_EXE_safetimer-tools");
    let bind = |from, to| serde_json::json!({"source": from, "destination": to, "options": ["bind", "ro"]});
    let bundle = serde_json::json!({
        "ociVersion": "1.0.2",
        "root": {"path": "rootfs"},
        "process": {"cwd": "/", "args": ["/service", "witness", sink, "2min"]},
        "mounts": [bind("/usr", "/usr"), bind(tools, "/service"), {"type": "proc", "destination": "/proc"}],
        "linux": {"namespaces": [{"type": "pid"}, {"type": "mount"}]},
    });
    fs::write(dir.join("config.json"), bundle.to_string())?;
    fs::write(dir.join("start"), "runc --root runc run web")?;
    let podman = format!(
        "podman --root store --runroot run --tmpdir tmp --storage-driver vfs --events-backend none \
         run --network host --ulimit nofile=1024 --ulimit nproc=1024 \
         -v /usr:/usr:ro -v {tools}:/service:ro \
         --rootfs $PWD/rootfs /service witness {sink} 2min"
    );
    for (name, command) in [("runc", "sh start"), ("podman", &podman)] {
        // The runtimes get none of the machine's own hierarchies, and none of its directories.
        let script = format!(
            r#"cd {}; exec unshare -m sh -ec 'mount -t cgroup2 none /sys/fs/cgroup
               for dir in /run /var/lib /dev/shm; do mount -t tmpfs none $dir; done
               exec "$0" run --name {name} -- {command}' "$0""#,
            dir.display()
        );
        let run = cluster.shell("a", &script)?;
        let served = cluster.serves("a", now());
        served.map_err(|error| error.context(format!("{:#?}", run.lines())))?;
        // Only the gate is left to silence it.
        run.freeze()?;
        cluster.agent("a").freeze()?;
        let dead = watch.wait("dead", name)?;
        cluster.mutes("a")?;
        is_silent_after(&cluster, &dead)?;
        cluster.agent("a").thaw()?;
        run.thaw()?;
        assert_eq!(exit_code(&run)?, 75);
        eventually("its cgroups are gone", || {
            Ok(gated_cgroups(cluster.host("a"))?.is_empty())
        })?;
    }
    Ok(())
}

#[test]
fn a_command_that_leaves_the_service_to_a_daemon_is_refused() -> Result<()> {
    // With no agent, whatever is not refused fails later, and starts nothing.
    let cluster = Cluster::configure(safetimer_lab::Lab::builder())?;
    let hook = |hook| ["--role", "db", "--on-promote", hook, "true"];
    let bare = |hook| ["--address", "192.0.2.100/24", "--on-promote", hook];
    for (arguments, answer) in [
        (&["docker", "attach", "db"][..], "`podman run`"),
        (
            &["env", "A=1", "sudo", "-u", "db", "systemd-run", "x"],
            "--unit",
        ),
        (
            &["sh", "-c", "service db start && sleep 1d"],
            "`service` in the command",
        ),
        (&["/etc/init.d/db", "start"], "to a daemon"),
        (&hook("systemctl restart db"), "`systemctl` in --on-promote"),
        (
            &bare("systemctl start proxy"),
            "muted only on the service addresses",
        ),
        (&hook("systemctl start db")[..4], "give --unit"),
        (&hook("systemctl reload proxy"), "no agent"),
        (&["sh", "-c", "/opt/shop/service --port 80"], "no agent"),
        (
            &["sh", "-c", "systemctl is-active x && exec db docker run"],
            "no agent",
        ),
        (
            &["--scope", "host", "sh", "-c", "docker run db"],
            "no agent",
        ),
    ] {
        let (code, text) = cluster.output("a", &[&["run"], arguments].concat())?;
        assert!(
            code == 125 && text.contains(answer),
            "{arguments:?}: {text}"
        );
    }
    Ok(())
}

#[test]
fn a_command_that_puts_itself_in_the_background_is_told_so() -> Result<()> {
    let cluster = Cluster::start()?;
    for (script, is_told) in [("setsid sleep 120 &", true), ("sleep 0 & wait", false)] {
        let (code, text) = cluster.output("a", &["run", "sh", "-c", script])?;
        assert_eq!(
            (code, text.contains("in the background")),
            (0, is_told),
            "{text}"
        );
    }
    Ok(())
}
