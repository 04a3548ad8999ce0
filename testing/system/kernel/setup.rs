//! Mistakes in setting up get a clear message, and `status` and `doctor` say how things stand.

use std::fs;

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use safetimer_lab::Lab;

use crate::harness::*;

fn agent_refuses(cluster: &Cluster, message: &str) -> Result<()> {
    let (code, text) = cluster.output("a", &["agent"])?;
    assert!(code == 2 && text.contains(message), "{code}: {text}");
    Ok(())
}

#[test]
fn doctor_advises_no_shorter_timeout_soon_after_the_start() -> Result<()> {
    let lab = Lab::builder().hosts(["a", "b", "c"]);
    let cluster = Cluster::configure_with(lab, "quorum", Duration::from_secs(5))?.start_agents()?;
    let run = cluster.spawn("a", &["run", "sh", "-c", "echo up; exec sleep 60"])?;
    says(&run, "up")?;
    for host in ["a", "b"] {
        let text = cluster.output(host, &["doctor"])?.1;
        assert!(!text.contains("ms or more"), "{text}");
        assert!(text.contains("Keep the timeout of 5000 ms"), "{text}");
        assert!(text.contains("a day of real load with a member"), "{text}");
    }
    Ok(())
}

#[test]
fn doctor_holds_a_lapse_against_a_shorter_timeout_until_a_reload() -> Result<()> {
    let lab = Lab::builder().hosts(["a", "b", "c"]);
    let cluster = Cluster::configure_with(lab, "quorum", Duration::from_secs(2))?.start_agents()?;
    let run = cluster.spawn("a", &["run", "sh", "-c", "echo up; exec sleep 60"])?;
    says(&run, "up")?;
    cluster.lab.blackout()?;
    says(&run, "muted")?;
    cluster.lab.heal()?;
    says(&run, "resumed")?;
    let advises = |text: &str| Ok(cluster.output("a", &["doctor"])?.1.contains(text));
    eventually("it tells of the lapse", || advises("no lease lapses"))?;
    assert_eq!(cluster.output("a", &["reload"])?.0, 0);
    eventually("it starts afresh", || advises("still to come"))
}

#[test]
fn doctor_names_the_layer_that_used_up_the_slack_and_advises_a_timeout() -> Result<()> {
    // The slack is 2.4 s, of which each fault takes over two thirds.
    let (timeout, pause) = (Duration::from_secs(5), Duration::from_millis(1650));
    let lab = Lab::builder().hosts(["a", "b", "c"]);
    let cluster = Cluster::configure_with(lab, "quorum", timeout)?.start_agents()?;
    let runs = ["a", "b"].map(|host| {
        cluster
            .spawn(host, &["run", "sh", "-c", "echo up; exec sleep 60"])
            .unwrap()
    });
    runs.iter().try_for_each(|run| says(run, "up").map(drop))?;
    let finding = |host, topic: &str| {
        let text = cluster.output(host, &["doctor"])?.1;
        let line = text
            .lines()
            .find(|line| line.split_whitespace().nth(1) == Some(topic));
        anyhow::Ok(line.unwrap_or_default().to_owned())
    };
    assert!(finding("a", "timeout")?.starts_with("ok"));
    assert_eq!(finding("a", "slack")?, "");
    // The time until the next heartbeat, once that is far enough off for a fault to come first.
    let until_due = |host: &str| loop {
        let status = cluster.status(host)?;
        let mut members = status["members"].as_array().unwrap().iter();
        let left = members
            .find_map(|it| it["lease"]["left_ms"].as_f64())
            .context("it was fenced")?;
        if left > 3200.0 {
            return anyhow::Ok(Duration::from_secs_f64((left - 2400.0) / 1e3));
        }
        sleep(Duration::from_millis(200));
    };

    let due = until_due("a")?;
    cluster.agent("a").freeze()?;
    sleep(due + pause);
    cluster.agent("a").thaw()?;
    eventually("it blames the scheduler", || {
        Ok(finding("a", "slack")?.contains("to be scheduled"))
    })?;
    let advice = finding("a", "timeout")?;
    assert!(
        advice.starts_with("warn") && advice.contains("000 ms or more"),
        "{advice}"
    );

    let due = until_due("b")?;
    cluster.lab.partition(&["b"])?;
    sleep(due + pause);
    cluster.lab.heal()?;
    eventually("it blames the network", || {
        Ok(finding("b", "slack")?.contains("in the network"))
    })
}

#[test]
fn a_bad_configuration_stops_the_agent_and_fails_doctor() -> Result<()> {
    let cluster = Cluster::configure(Lab::builder())?;
    for (from, to, message) in [
        ("\ntimeout =", "\ntimout =", "did you mean `timeout`?"),
        (
            "rule = \"sent\"",
            "rule = \"quorum\"",
            "at least three watchers",
        ),
        ("198.51.100.1\"", "198.51.100.99\"", "none of the addresses"),
        ("\"key\"", "\"lost\"", "does not exist"),
        (
            "key_file = \"key\"",
            "key_file = \"safetimer.toml\"",
            "32 hexadecimal digits",
        ),
    ] {
        cluster.edit_config("a", from, to)?;
        agent_refuses(&cluster, message)?;
        let (code, text) = cluster.output("a", &["doctor"])?;
        assert!(code == 1 && text.contains(message), "{text}");
        cluster.edit_config("a", to, from)?;
    }
    assert_eq!(cluster.output("a", &["doctor"])?.0, 0);
    Ok(())
}

#[test]
fn a_missing_privilege_is_named() -> Result<()> {
    let cluster = Cluster::configure(Lab::builder())?;
    let agent = cluster.spawn_as_nobody("a", &["agent"])?;
    says(&agent, "run the agent as root")?;
    assert_eq!(exit_code(&agent)?, 2);
    let without = |capability| {
        cluster.shell(
            "a",
            &format!(r#"exec setpriv --bounding-set -{capability} "$0" agent"#),
        )
    };
    says(&without("net_raw")?, "grant CAP_NET_RAW")?;

    // Without these two the promise holds, so the agent runs on.
    for (capability, message) in [("sys_nice", "CAP_SYS_NICE"), ("ipc_lock", "CAP_IPC_LOCK")] {
        let agent = without(capability)?;
        says(&agent, message)?;
        says(&agent, "ready")?;
        assert_eq!(cluster.status("a")?["realtime"], false);
        assert_eq!(cluster.output("a", &["run", "true"])?.0, 0);
    }
    Ok(())
}

#[test]
fn a_second_agent_is_refused_and_harms_nothing() -> Result<()> {
    let cluster = Cluster::start()?;
    let watch = cluster.watch("b")?;
    let _run = cluster.witness("a", &[])?;
    watch.wait("alive", "a")?;
    agent_refuses(&cluster, "another agent is using the run directory")?;
    let elsewhere = cluster.host("a").dir().join("elsewhere");
    let (code, text) = cluster.output("a", &["agent", "--run-dir", elsewhere.to_str().unwrap()])?;
    assert!(
        code == 2 && text.contains("is another agent running?"),
        "{text}"
    );
    assert_eq!(cluster.output("a", &["doctor"])?.0, 0);
    cluster.beats("a", 2)?;
    cluster.catches_up(&watch, "a")?;
    assert_eq!(watch.verdicts("a"), ["alive"]);
    Ok(())
}

#[test]
fn a_shifted_clock_and_a_bridge_with_no_port_are_refused() -> Result<()> {
    let cluster = Cluster::configure(Lab::builder())?;
    let shifted = r#"exec unshare --time --boottime 100 --fork "$0" agent"#;
    says(&cluster.shell("a", shifted)?, "time namespace")?;
    let bridge = "ip link add br0 type bridge && ip addr flush dev eth0 && \
                  ip addr add 198.51.100.1/24 dev br0";
    assert_eq!(exit_code(&cluster.shell("a", bridge)?)?, 0);
    agent_refuses(&cluster, "the bridge br0 has no uplink")
}

#[test]
fn the_agent_finds_cgroups_that_its_own_mounts_hide() -> Result<()> {
    let cluster = Cluster::configure(Lab::builder())?;
    // What `ip netns exec` does.
    let hidden =
        r#"unshare --mount sh -c 'umount -l /sys; mount -t sysfs none /sys; "$0" agent' "$0"; :"#;
    let agent = cluster.shell("a", hidden)?;
    says(&agent, "ready")?;
    assert_eq!(cluster.output("a", &["run", "true"])?.0, 0);
    Ok(())
}

#[test]
fn without_an_agent_nothing_is_dead() -> Result<()> {
    let cluster = Cluster::configure(Lab::builder())?;
    for (command, code) in [
        (&["status"][..], 2),
        (&["watch"], 2),
        (&["is-dead", "b"], 3),
    ] {
        let (got, text) = cluster.output("a", command)?;
        assert!(
            got == code && text.contains("start `safetimer agent`"),
            "{text}"
        );
    }
    cluster.start_agent("a")?;
    assert_eq!(cluster.is_dead("a", "never-seen")?, 3);
    Ok(())
}

#[test]
fn status_shows_hosts_members_roles_and_slack() -> Result<()> {
    let cluster = Cluster::start()?;
    let _both = cluster.primary_and_standby()?;
    cluster.watch("a")?.wait("alive", "b")?;
    let status = cluster.status("a")?;
    assert!(status["hosts"][1]["heard_ms_ago"].is_number());
    assert_eq!(status["roles"][0]["host"], "a");
    let (own, peer) = (&status["members"][0], &status["members"][1]);
    assert_eq!(
        (&peer["verdict"], &peer["lease"]),
        (&"alive".into(), &().into())
    );
    let least =
        |status: &serde_json::Value| status["members"][0]["lease"]["least_slack_ms"].as_f64();
    assert!(
        least(&status).unwrap() <= TIMEOUT.as_millis() as f64,
        "{own}"
    );
    assert_eq!(own["lease"]["muted_packets"], 0);
    let (_, text) = cluster.output("a", &["status"])?;
    assert!(
        text.contains("% of the time allowed") && text.contains("db    a"),
        "{text}"
    );
    Ok(())
}

#[test]
fn init_keeps_the_key_private_and_explains_two_hosts() -> Result<()> {
    use std::os::unix::fs::PermissionsExt;
    let dir = tempfile::tempdir()?;
    let init = |extra: &[&str]| {
        let mut command = std::process::Command::new(BINARY);
        command
            .args(["init", "a=192.0.2.1", "b=192.0.2.2", "--dir"])
            .arg(dir.path());
        command.args(extra).output().map(outcome)
    };
    let (code, text) = init(&[])?;
    assert!(code == 2 && text.contains("add a third host"), "{text}");
    assert_eq!(fs::read_dir(dir.path())?.count(), 0);
    assert_eq!(init(&["--rule", "sent", "--timeout", "20ms"])?.0, 0);
    assert_eq!(
        fs::metadata(dir.path().join("key"))?.permissions().mode() & 0o777,
        0o600
    );
    assert_eq!(init(&["--rule", "sent"])?.0, 2);
    Ok(())
}
