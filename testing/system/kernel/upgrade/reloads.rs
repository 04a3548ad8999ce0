//! Changes to the configuration of a running cluster.

use std::fs;
use std::os::unix::net::UnixDatagram;

use safetimer_lab::Lab;

use super::*;

const NEW_KEY: &str = "000102030405060708090a0b0c0d0e0f";
const OLD_ONLY: &str = r#"key_file = "key""#;

fn is_refused(cluster: &Cluster, from: &str, to: &str, reason: &str) -> Result<()> {
    cluster.edit_config("a", from, to)?;
    let (code, text) = cluster.output("a", &["reload"])?;
    assert!(
        code == 1 && text.contains(reason) && text.contains("serves on"),
        "{to}: {text}"
    );
    cluster.edit_config("a", to, from)
}

#[test]
fn a_bad_or_unsafe_file_is_refused_and_changes_nothing() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let _runs = cluster.primary_and_standby()?;
    let before = tenancy(&cluster, "a")?;
    fs::write(cluster.host("a").dir().join("new"), NEW_KEY)?;
    let address = cluster.host("b").address().to_string();
    let (procedure, raise) = ("stop the agent on every host", "raise that above 1");
    for (from, to, reason) in [
        ("max_lost =", "max_lots =", "did you mean `max_lost`"),
        (OLD_ONLY, r#"key_file = "missing""#, "missing"),
        (OLD_ONLY, r#"key_file = "new""#, "second_key_file"),
        (r#"timeout = "400ms""#, r#"timeout = "500ms""#, raise),
        ("port = 7468", "port = 7469", procedure),
        ("generation = 1", "generation = 0", raise),
        (r#"rule = "quorum""#, r#"rule = "sent""#, procedure),
        (r#"["a", "b", "c"]"#, r#"["b", "a", "c"]"#, raise),
        (&address, "198.51.100.77", raise),
    ] {
        is_refused(&cluster, from, to, reason)?;
    }
    let stranger = cluster.spawn_as_nobody("a", &["reload"])?;
    says(&stranger, "only root")?;
    never_failed_over(&cluster, &before)
}

#[test]
fn a_host_that_is_no_watcher_comes_and_goes() -> Result<()> {
    let lab = Lab::builder().hosts(["a", "b", "c", "d"]);
    let cluster = Cluster::configure_with(lab, "quorum", TIMEOUT)?;
    let (entry, gone) = (format!("d = \"{}\"", cluster.host("d").address()), "# no d");
    let watchers = ["a", "b", "c"];
    for host in watchers {
        cluster.edit_config(host, &entry, gone)?;
        cluster.spawn_agent(host)?;
    }
    for host in watchers {
        says(&cluster.agent(host), "ready")?;
    }
    let _runs = cluster.primary_and_standby()?;
    let before = tenancy(&cluster, "a")?;
    let change = |from: &str, to: &str| {
        watchers.into_iter().try_for_each(|host| {
            cluster.edit_config(host, from, to)?;
            reload(&cluster, host).map(drop)
        })
    };
    change(gone, &entry)?;
    cluster.start_agent("d")?;
    let (run, watch) = (
        cluster.spawn("d", &["run", "--", "sleep", "120"])?,
        cluster.watch("a")?,
    );
    watch.wait("alive", "d")?;
    cluster.watch("d")?.wait("alive", "a")?;
    let guest = tenancy(&cluster, "d")?;
    reload(&cluster, "d")?;
    cluster.beats("d", 2)?;
    assert_eq!(tenancy(&cluster, "d")?, guest);

    // It can be removed only once its member is not heard.
    cluster.lab.partition(&["d"])?;
    says(&run, "muted and frozen")?;
    watch.wait("dead", "d")?;
    change(&entry, gone)?;
    cluster.lab.heal()?;
    change(gone, &entry)?;
    assert_eq!(exit_code(&run)?, 75);
    never_failed_over(&cluster, &before)
}

fn the_key_is_rotated(cluster: &Cluster) -> Result<()> {
    let _runs = cluster.primary_and_standby()?;
    let (before, watch) = (tenancy(cluster, "a")?, cluster.watch("b")?);
    let steps = [
        OLD_ONLY,
        "key_file = \"key\"\nsecond_key_file = \"new\"",
        "key_file = \"new\"\nsecond_key_file = \"key\"",
        "key_file = \"new\"",
    ];
    let mut agent = None;
    for step in steps.windows(2) {
        for host in cluster.lab.hosts() {
            fs::write(host.dir().join("new"), NEW_KEY)?;
            cluster.edit_config(host.name(), step[0], step[1])?;
            let pid = reload(cluster, host.name())?;
            // For a whole timeout, `a` is a step ahead of the others.
            if host.name() == "a" {
                agent = Some(pid);
                cluster.serves("a", now() + TIMEOUT)?;
            }
        }
    }
    never_failed_over(cluster, &before)?;
    watch.assert_never_dead("a");
    for host in cluster.lab.hosts() {
        let lines = cluster.agent(host.name()).lines();
        assert!(
            !lines.iter().any(|it| it.text.contains("rejected")),
            "{}",
            host.name()
        );
    }
    is_still_fenced(cluster, agent.unwrap())?;

    kill(agent.unwrap(), Signal::SIGKILL)?;
    let lock = cluster.run_dir("a").join("lock");
    let free = || {
        std::process::Command::new("flock")
            .arg("-n")
            .arg(&lock)
            .arg("true")
            .status()
    };
    eventually("the agent has gone", || Ok(free()?.success()))?;
    cluster.edit_config("a", steps[3], OLD_ONLY)?;
    cluster.spawn_agent("a")?;
    says(&cluster.agent("b"), "rejected a packet").map(drop)
}

#[test]
fn the_key_is_rotated_under_quorum() -> Result<()> {
    the_key_is_rotated(&Cluster::quorum()?)
}

#[test]
fn the_key_is_rotated_under_sent() -> Result<()> {
    the_key_is_rotated(&Cluster::start()?)
}

#[test]
fn systemd_is_told_of_the_successor_and_a_broken_binary_changes_nothing() -> Result<()> {
    let cluster = Cluster::configure(Lab::builder())?;
    let a = cluster.host("a");
    let (place, path) = (a.dir().join("notify"), a.dir().join("installed"));
    let systemd = UnixDatagram::bind(&place)?;
    systemd.set_read_timeout(Some(PATIENCE))?;
    let told = || {
        let mut buffer = [0; 64];
        let len = systemd.recv(&mut buffer)?;
        anyhow::Ok(String::from_utf8_lossy(&buffer[..len]).into_owned())
    };
    let install = |program: &str| {
        let _none_yet = fs::remove_file(&path);
        std::os::unix::fs::symlink(program, &path)
    };
    install(BINARY)?;
    let old = a.spawn(a.safetimer(&path).arg("agent").env("NOTIFY_SOCKET", &place))?;
    assert_eq!(told()?, "READY=1");
    for (program, reason) in [
        ("/bin/false", "ended (exit status: 1)"),
        ("/missing", "cannot start"),
    ] {
        install(program)?;
        let (code, text) = cluster.output("a", &["reload"])?;
        assert!(code == 1 && text.contains(reason), "{text}");
    }
    install(BINARY)?;
    let agent = reload(&cluster, "a")?;
    let mut messages = [told()?, told()?, told()?];
    messages.sort();
    let main = format!("MAINPID={agent}");
    assert_eq!(messages, [&main, &main, "READY=1"]);
    assert_eq!(exit_code(&old)?, 0);
    Ok(())
}
