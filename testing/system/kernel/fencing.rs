//! Accuracy: once a watcher says `dead`, nothing that the member generates gets out.

use std::fs;
use std::io::Read;
use std::net::{TcpListener, TcpStream};

use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use safetimer_lab::{Family, Lab, Process, now};

use crate::harness::*;

under_both_rules!(
    a_service_is_muted_before_dead_when_agent_and_run_are_frozen,
    a_service_is_muted_before_dead_when_agent_and_run_are_killed,
    without_the_gate_the_same_faults_split_the_brain,
    the_gate_outlives_the_agents_mounts_and_its_run_directory,
    a_thawed_primary_stays_muted_and_stands_by,
    a_heartbeat_that_is_queued_but_never_leaves_extends_nothing,
    a_member_that_cannot_heartbeat_never_starts,
    a_restarted_agent_shuts_the_gates_that_it_finds,
    bytes_that_a_fenced_service_wrote_to_tcp_never_arrive,
);

fn freeze(agent: &Process, run: &Process) -> Result<()> {
    run.freeze()?;
    agent.freeze()
}

/// Both are stopped first, so that neither sees the other go and cleans up.
fn kill_both(agent: &Process, run: &Process) -> Result<()> {
    freeze(agent, run)?;
    agent.kill()?;
    run.kill().map(drop)
}

/// What `run` gives as the reason when heartbeats do not get out.
fn missing_proof(rule: &str) -> &'static str {
    match rule {
        "quorum" => "majority",
        _ => "not proven to have left the NIC",
    }
}

/// How many of the service's packets were generated after the standby's `dead`.
fn late_writes(
    cluster: &Cluster,
    gated: bool,
    fault: impl Fn(&Process, &Process) -> Result<()>,
) -> Result<usize> {
    let watch = cluster.watch("b")?;
    let (run, ungated) = if gated {
        (cluster.witness("a", &["--role", "db"])?, None)
    } else {
        let run = cluster.spawn("a", &["run", "--role", "db", "--", "sleep", "120"])?;
        (run, Some(cluster.ungated_witness("a")?))
    };
    says(&run, "holds the role")?;
    let tenure = cluster.serves("a", now())?;
    let _standby = cluster.witness("b", &["--role", "db"])?;
    let service = command_of(&run)?;

    fault(&cluster.agent("a"), &run)?;
    let dead = time_of(&watch.wait("dead", "a")?);
    cluster.serves("b", dead)?;
    match gated {
        true => cluster.mutes("a")?,
        false => drop(cluster.serves("a", now() + TIMEOUT)?),
    }
    assert!(is_running(service), "the service must still be trying");
    drop(ungated);
    Ok(cluster.history()?.writes_after(tenure, dead).len())
}

fn a_service_is_muted_before_dead_when_agent_and_run_are_frozen(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    assert_eq!(late_writes(&cluster, true, freeze)?, 0);
    assert_eq!(cluster.holders()?, ["a", "b"]);
    Ok(())
}

fn a_service_is_muted_before_dead_when_agent_and_run_are_killed(rule: &str) -> Result<()> {
    for family in [Family::V4, Family::V6] {
        let cluster = Cluster::under_on(rule, smallest_lab(rule).family(family))?;
        assert_eq!(late_writes(&cluster, true, kill_both)?, 0);
        assert_eq!(cluster.holders()?, ["a", "b"]);
    }
    Ok(())
}

fn without_the_gate_the_same_faults_split_the_brain(rule: &str) -> Result<()> {
    for fault in [freeze, kill_both] {
        let cluster = Cluster::under(rule)?;
        assert_ne!(late_writes(&cluster, false, fault)?, 0);
        assert_ne!(cluster.history()?.split_brain_writes(), 0);
    }
    Ok(())
}

fn the_gate_outlives_the_agents_mounts_and_its_run_directory(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    cluster.agent("a").kill()?;
    let private = cluster.shell("a", r#"exec unshare --mount "$0" agent"#)?;
    says(&private, "ready")?;
    let late = late_writes(&cluster, true, |_, run| {
        kill_both(&private, run)?;
        Ok(fs::remove_dir_all(cluster.run_dir("a"))?)
    });
    assert_eq!(late?, 0);
    Ok(())
}

fn a_thawed_primary_stays_muted_and_stands_by(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let (primary, _standby) = cluster.primary_and_standby()?;
    freeze(&cluster.agent("a"), &primary)?;
    cluster.serves("b", now())?;
    cluster.agent("a").thaw()?;
    primary.thaw()?;
    says(&primary, "its agent ran too late")?;
    cluster.stands_by("b", "a")?;
    cluster.takes_no_role("a", 3)?;
    assert_eq!(cluster.holders()?, ["a", "b"]);
    Ok(())
}

fn a_heartbeat_that_is_queued_but_never_leaves_extends_nothing(rule: &str) -> Result<()> {
    for delayed in [true, false] {
        let cluster = Cluster::under(rule)?;
        let (a, watch) = (cluster.host("a"), cluster.watch("b")?);
        let run = cluster.witness("a", &[])?;
        let tenure = cluster.serves("a", now())?;
        // With `run` unable to kill the service, only the gate can stop it.
        run.freeze()?;
        let fault = if delayed {
            a.delay_egress()
        } else {
            a.drop_egress()
        }?;
        let dead = time_of(&watch.wait("dead", "a")?);
        cluster.watch("a")?.wait("dead", "a")?;
        fault.release()?;
        run.thaw()?;
        assert_eq!(exit_code(&run)?, 75);
        says(&run, missing_proof(rule))?;
        // These follow the ones that were held back.
        cluster.beats("a", 1)?;
        cluster.catches_up(&watch, "a")?;
        assert!(cluster.history()?.writes_after(tenure, dead).is_empty());
        assert_eq!(watch.verdicts("a").last().unwrap(), "dead");
    }
    Ok(())
}

fn a_member_that_cannot_heartbeat_never_starts(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    cluster.host("a").unplug()?;
    let (code, text) = cluster.output("a", &["run", "--", "echo", "started"])?;
    // Under `quorum`, an agent that knows it has no majority refuses the member outright.
    assert!(
        code == 75 || (rule, code) == ("quorum", 125),
        "{code}: {text}"
    );
    assert!(
        !text.contains("started") && text.contains(missing_proof(rule)),
        "{text}"
    );
    Ok(())
}

fn a_restarted_agent_shuts_the_gates_that_it_finds(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let watch = cluster.watch("b")?;
    let run = cluster.witness("a", &[])?;
    let tenure = cluster.serves("a", now())?;
    let service = command_of(&run)?;
    kill_both(&cluster.agent("a"), &run)?;
    cluster.start_agent("a")?;
    let dead = time_of(&watch.wait("dead", "a")?);
    let cleared = || Ok(!is_running(service) && gated_cgroups(cluster.host("a"))?.is_empty());
    eventually("the old member is cleared away", cleared)?;
    assert!(cluster.history()?.writes_after(tenure, dead).is_empty());
    assert_eq!(
        cluster.status("a")?["members"][0]["cause"],
        "agent-restarted"
    );
    Ok(())
}

/// A service that writes to a TCP socket now, and again when it reads a line.
struct Writer {
    process: Process,
    server: TcpStream,
}

impl Writer {
    fn start(cluster: &Cluster, prefix: &str) -> Result<Self> {
        let switch = cluster.lab.switch();
        let listener = switch.enter(|| Ok(TcpListener::bind((switch.address(), 0))?))?;
        let (ip, port) = (switch.address(), listener.local_addr()?.port());
        let script = format!(
            "exec {prefix} bash -c 'exec 3<>/dev/tcp/{ip}/{port}; printf early >&3; echo open; \
             read; printf late >&3 && echo written; exec sleep 120'"
        );
        let process = cluster.shell("a", &script)?;
        says(&process, "open")?;
        let (mut server, _) = listener.accept()?;
        server.read_exact(&mut [0; 5])?;
        Ok(Self { process, server })
    }

    fn write_late(&self) -> Result<()> {
        self.process.write_stdin(b"\n")?;
        says(&self.process, "written").map(drop)
    }
}

fn bytes_that_a_fenced_service_wrote_to_tcp_never_arrive(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let (a, watch) = (cluster.host("a"), cluster.watch("b")?);
    let writer = Writer::start(&cluster, r#""$0" run --"#)?;
    let service = command_of(&writer.process)?;
    freeze(&cluster.agent("a"), &writer.process)?;
    watch.wait("dead", "a")?;
    writer.write_late()?;

    // Everything that could be holding the gate goes, while the socket lingers and retransmits.
    kill(service, Signal::SIGKILL)?;
    cluster.agent("a").kill()?;
    writer.process.kill()?;
    let [cgroup] = &gated_cgroups(a)?[..] else {
        panic!("one member, one cgroup")
    };
    eventually("its cgroup is removed", || {
        Ok(fs::remove_dir(cgroup).is_ok())
    })?;
    eventually("the socket has tried again, twice", || {
        Ok(tcp_sockets(a)?.iter().any(|it| it.retries >= 2))
    })?;
    assert_eq!(tcp_sockets(a)?.len(), 1, "the socket still holds the bytes");

    cluster.start_agent("a")?;
    eventually("the socket is destroyed", || Ok(tcp_sockets(a)?.is_empty()))?;
    let _successor = cluster.witness("a", &[])?;
    cluster.serves("a", now())?;
    cluster.beats("a", 2)?;

    writer.server.set_nonblocking(true)?;
    let read = (&writer.server).read(&mut [0; 16]);
    assert_eq!(read.unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    let frames = cluster.wire.frames()?;
    let carried = |text: &[u8]| frames.iter().any(|frame| frame.bytes.ends_with(text));
    assert!(carried(b"early") && !carried(b"late"));
    Ok(())
}

#[test]
fn without_the_gate_a_killed_services_bytes_do_arrive() -> Result<()> {
    let cluster = Cluster::configure(Lab::builder())?;
    let mut writer = Writer::start(&cluster, "")?;
    cluster.host("a").isolate()?;
    writer.write_late()?;
    writer.process.kill()?;
    cluster.host("a").rejoin()?;
    let mut late = String::new();
    writer.server.set_read_timeout(Some(PATIENCE))?;
    writer.server.read_to_string(&mut late)?;
    assert_eq!(late, "late");
    Ok(())
}
