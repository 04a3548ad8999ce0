//! Every kind of member and connection lives through an upgrade, and is fenced as before.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use safetimer_lab::{Family, Lab};

use super::*;
use crate::addresses::scene::{OLD_KERNEL, Scene, connect};
use crate::libraries::driver::Driver;

const CLIENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../clients");
const FEED_UNTIL_TOLD: &str = r#"
    use IO::Socket::UNIX;
    my $socket = IO::Socket::UNIX->new(Type => SOCK_DGRAM, Peer => $ENV{NOTIFY_SOCKET}) or die;
    $| = 1; $SIG{USR1} = sub { sleep 60 }; print "feeding\n";
    for (1..2400) { $socket->send("WATCHDOG=1"); select undef, undef, undef, 0.05 }
"#;

fn application(cluster: &Cluster, host: &str, name: &str) -> Result<Driver> {
    let driver = format!("{CLIENTS}/conformance/driver.py");
    let mut run = cluster.command(
        host,
        &[
            "run", "--name", name, "--linger", "1min", "--", "python3", "-B", &driver,
        ],
    );
    run.env("PYTHONPATH", format!("{CLIENTS}/python/src"));
    let driver = Driver::of(cluster.host(host).spawn(&run)?);
    driver.attach()?;
    Ok(driver)
}

/// Keeps the agent of `a` busy with questions while `work` runs. Every one must be answered.
fn under_load<T>(cluster: &Cluster, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let (done, run_dir, deadline) = (
        AtomicBool::new(false),
        cluster.run_dir("a"),
        now() + PATIENCE * 6,
    );
    let ask = || {
        while !done.load(SeqCst) && now() < deadline {
            safetimer_client::status(&run_dir)?;
            safetimer_client::is_dead(&run_dir, "b", None)?.context("b is forgotten")?;
        }
        anyhow::Ok(())
    };
    std::thread::scope(|scope| {
        let askers = [scope.spawn(ask), scope.spawn(ask)];
        let outcome = work();
        done.store(true, SeqCst);
        askers
            .into_iter()
            .try_for_each(|asker| asker.join().unwrap())?;
        outcome
    })
}

fn everything_survives(scene: &Scene) -> Result<()> {
    let _primary = scene.witness("a", &["--role", "db", "--address", &scene.cidr])?;
    scene.serves("a", now())?;
    let standby = scene.witness("b", &["--role", "db", "--address", &scene.cidr])?;
    let fed = scene.spawn(
        "a",
        &[
            "run",
            "--name",
            "fed",
            "--watchdog",
            "2s",
            "--",
            "perl",
            "-e",
            FEED_UNTIL_TOLD,
        ],
    )?;
    let (leader, follower) = (
        application(scene, "a", "one")?,
        application(scene, "b", "two")?,
    );
    leader.expect("acquire app", "ok")?;
    follower.tell("acquire app")?;
    says(&standby, "standing by")?;
    says(&fed, "feeding")?;
    let listener = scene
        .host("a")
        .enter(|| Ok(TcpListener::bind((scene.address, 0))?))?;
    let (mut server, mut client) = connect(scene, &listener, scene.address)?;
    let watches = [scene.watch("a")?, scene.watch("b")?];
    for watch in &watches {
        watch.wait("alive", "b")?;
        watch.wait("alive", "two")?;
    }
    let before = tenancy(scene, "a")?;

    // The watchers go back to back, which a restart of each would not survive.
    let agent = under_load(scene, || {
        for host in scene.lab.hosts() {
            reload(scene, host.name())?;
        }
        leader.expect("heartbeat", "ok true")?;
        let mut half_asked = UnixStream::connect(scene.run_dir("a").join("control.sock"))?;
        half_asked.write_all(br#"{"version":1,"requ"#)?;
        let agent = reload(scene, "a")?;
        // On a slow machine the old agent's patience with it has run out, and it says so.
        let _refused = half_asked.write_all(b"est\":\"status\"}\n");
        let mut reply = String::new();
        BufReader::new(half_asked).read_line(&mut reply)?;
        ensure!(
            reply.contains(r#""reply":"status""#) || reply.contains("in time"),
            "{reply}"
        );
        Ok(agent)
    })?;
    assert_eq!(exit_code(&scene.agent)?, 0);
    never_failed_over(scene, &before)?;
    server.write_all(b"!")?;
    client.read_exact(&mut [0])?;
    for (watch, member) in watches
        .iter()
        .flat_map(|it| ["a", "b", "fed", "one", "two"].map(|name| (it, name)))
    {
        watch.assert_never_dead(member);
    }

    fed.signal(Signal::SIGUSR1)?;
    assert_eq!(watches[0].wait("dead", "fed")?["cause"], "watchdog");
    assert_eq!(exit_code(&fed)?, 75);
    let switchover = scene.spawn("a", &["switchover", "app"])?;
    leader.expect("yield", "ok a switchover to b")?;
    assert!(follower.is_waiting());
    leader.expect("release", "ok")?;
    assert!(follower.answer()?.starts_with("ok"));
    assert_eq!(exit_code(&switchover)?, 0);

    let _proxy = scene.proxy("a")?;
    is_still_fenced(scene, agent)?;
    let fenced = now();
    scene.serves("b", fenced + TIMEOUT / 4)?;
    let from_address = |it: &&safetimer_lab::Frame| &*it.host == "a" && it.bytes.ends_with(b"talk");
    let last = scene
        .wire
        .frames()?
        .iter()
        .filter(from_address)
        .map(|it| it.time)
        .max();
    assert!(
        last.is_some_and(|last| last < fenced),
        "{last:?} {fenced:?}"
    );
    kill(agent, Signal::SIGCONT)?;
    eventually("the address is removed", || Ok(!scene.is_configured("a")?))
}

#[test]
fn everything_survives_under_quorum() -> Result<()> {
    everything_survives(&Scene::quorum(Family::V4)?)
}

#[test]
fn everything_survives_under_sent() -> Result<()> {
    everything_survives(&Scene::start(Family::V4, "")?)
}

#[test]
fn host_scope_and_a_deadline_survive_on_an_old_kernel() -> Result<()> {
    let scene = Scene::start_on(Lab::builder().hosts(["a", "b", "c"]), "quorum", OLD_KERNEL)?;
    let run = scene.witness("a", &["--scope", "host"])?;
    scene.serves("a", now())?;
    let (app, watch) = (application(&scene, "a", "app")?, scene.watch("b")?);
    let before = tenancy(&scene, "a")?;
    reload(&scene, "a")?;
    never_failed_over(&scene, &before)?;

    app.expect("extend 3000", "ok")?;
    // A slow machine reaches the deadline first, and the lingering member then holds this up.
    let _reload = scene.spawn("a", &["reload"])?;
    assert_eq!(watch.wait("dead", "app")?["cause"], "deadline");
    app.quit()?;
    run.signal(Signal::SIGTERM)?;
    eventually("the host is fenced", || {
        Ok(scene.status("a")?["fences"]["host_fenced"] == true)
    })?;
    reload(&scene, "a")?;
    assert_eq!(scene.status("a")?["fences"]["host_fenced"], true);
    assert_eq!(scene.output("a", &["unfence"])?.0, 0);
    Ok(())
}

#[test]
fn a_plain_restart_fails_the_same_check() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let _runs = cluster.primary_and_standby()?;
    let before = tenancy(&cluster, "a")?;
    cluster.start_agent("a")?;
    cluster.serves("b", now())?;
    let complaint = never_failed_over(&cluster, &before)
        .unwrap_err()
        .to_string();
    assert!(complaint.contains("there was a failover"), "{complaint}");
    assert_eq!(cluster.holders()?, ["a", "b"]);
    Ok(())
}

/// The hash of the instructions of the program that this agent has on an ingress hook.
fn voter_tag(agent: Pid) -> Result<String> {
    let files = fs::read_dir(format!("/proc/{agent}/fdinfo"))?.flatten();
    let mut infos = files.filter_map(|file| fs::read_to_string(file.path()).ok());
    let link = infos.find(|it| it.contains("link_type:\ttcx") || it.contains("prog_type:\t3"));
    let link = link.context("the agent has no voter")?;
    let tag = link.lines().find_map(|line| line.strip_prefix("prog_tag:"));
    Ok(tag.context("it has no tag")?.into())
}

/// A build whose voter differs: it reports silences a thousandth short, which is safe.
fn with_another_voter(mut binary: Vec<u8>) -> Vec<u8> {
    const DIVIDE: u8 = 0x37;
    let mut changed = 0;
    for at in 0..binary.len() - 8 {
        if binary[at] == DIVIDE
            && binary[at + 1] < 10
            && binary[at + 2..at + 8] == [0, 0, 0xe8, 3, 0, 0]
        {
            binary[at + 4] += 1;
            changed += 1;
        }
    }
    assert!(changed > 0, "the voter no longer divides by 1,000");
    binary
}

#[test]
fn an_upgrade_puts_the_new_program_on_the_hook() -> Result<()> {
    let cluster =
        Cluster::configure_with(Lab::builder().hosts(["a", "b", "c"]), "quorum", TIMEOUT)?;
    let (a, folder) = (
        cluster.host("a"),
        tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?,
    );
    let (path, newer) = (a.dir().join("installed"), folder.path().join("safetimer"));
    symlink(BINARY, &path)?;
    let old = a.spawn(a.safetimer(&path).arg("agent"))?;
    cluster.start_agent("b")?;
    cluster.start_agent("c")?;
    says(&old, "ready")?;
    let _runs = cluster.primary_and_standby()?;
    // With `c` down, `a` keeps its lease only while its own slots vote.
    cluster.agent("c").kill()?;
    let (before, old_tag) = (tenancy(&cluster, "a")?, voter_tag(pid_of(&old))?);

    // Another process writes it: a fork of this one could hold it open, and keep it from running.
    let draft = newer.with_extension("draft");
    fs::write(&draft, with_another_voter(fs::read(BINARY)?))?;
    fs::set_permissions(&draft, fs::Permissions::from_mode(0o755))?;
    ensure!(
        std::process::Command::new("cp")
            .arg(&draft)
            .arg(&newer)
            .status()?
            .success()
    );
    fs::remove_file(&path)?;
    symlink(&newer, &path)?;
    let agent = under_load(&cluster, || reload(&cluster, "a"))?;
    assert_eq!(exit_code(&old)?, 0);
    assert_ne!(voter_tag(agent)?, old_tag);
    never_failed_over(&cluster, &before)?;
    cluster.start_agent("c")?;
    is_still_fenced(&cluster, agent)
}
