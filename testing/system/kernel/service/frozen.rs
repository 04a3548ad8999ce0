//! A `run` that is frozen keeps no role from being served, and costs a healthy holder nothing.

use super::stops::SAVER;
use super::*;

under_both_rules!(
    a_standby_that_cannot_start_passes_the_role_on,
    a_holder_serves_on_and_still_hands_over_in_order,
    the_end_of_its_command_ends_the_member,
);

const SERVICE: &str = "echo serving; exec sleep 120";

/// Freezes `run` alone, in a cgroup of its own.
fn freeze_by_cgroup(cluster: &Cluster, host: &str, run: &Process) -> Result<()> {
    let cgroup = cluster.host(host).cgroup().join("freezer");
    fs::create_dir(&cgroup)?;
    fs::write(cgroup.join("cgroup.procs"), run.pid().to_string())?;
    Ok(fs::write(cgroup.join("cgroup.freeze"), "1")?)
}

fn a_standby_that_cannot_start_passes_the_role_on(rule: &str) -> Result<()> {
    let warm = ["--on-promote", "true"];
    for (options, by_cgroup) in [(&[][..], false), (&[], true), (&warm, false)] {
        let cluster = Cluster::three_under(rule)?;
        let a = db(&cluster, "a", &[], SERVICE)?;
        says(&a, "serving")?;
        let b = db(
            &cluster,
            "b",
            &[options, &["--priority", "200"]].concat(),
            SERVICE,
        )?;
        let c = db(&cluster, "c", &[], SERVICE)?;
        says(&b, "standing by")?;
        cluster.stands_by("c", "b")?;
        cluster.stands_by("b", "c")?;
        let watch = cluster.watch("c")?;
        match by_cgroup {
            true => freeze_by_cgroup(&cluster, "b", &b)?,
            false => b.freeze()?,
        }
        let since = now();
        a.kill()?;
        assert_eq!(watch.wait("dead", "b")?["cause"], "frozen");
        // The limit for a `run` that merely does not answer is longer than this.
        assert!(says(&c, "serving")?.time < since + TIMEOUT * 10);
    }
    Ok(())
}

fn a_holder_serves_on_and_still_hands_over_in_order(rule: &str) -> Result<()> {
    let cluster = Cluster::three_under(rule)?;
    let watch = cluster.watch("c")?;
    let a = db(
        &cluster,
        "a",
        &["--stop-timeout", "1h"],
        &format!("{SAVER}; true"),
    )?;
    says(&a, "serving")?;
    let b = db(&cluster, "b", &[], SERVICE)?;
    cluster.stands_by("a", "b")?;
    a.freeze()?;
    assert_eq!(cluster.output("a", &["reload"])?.0, 0);
    cluster.spares(&watch, "a", 3)?;

    assert_eq!(cluster.output("c", &["switchover", "db"])?.0, 0);
    says(&b, "serving")?;
    says(&a, "saved")?;
    assert_eq!(watch.wait("dead", "a")?["cause"], "handed-over");
    a.thaw()?;
    says(&a, "handed the role over; standing by again").map(drop)
}

fn the_end_of_its_command_ends_the_member(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let watch = cluster.watch("b")?;
    for (name, end) in [
        ("clean", "exit"),
        ("failed", "exit 3"),
        ("killed", "kill $$"),
    ] {
        let script = format!("sleep 120 & echo serving; read line; {end}");
        let run = [
            "run",
            "--name",
            name,
            "--stop-timeout",
            "1h",
            "sh",
            "-c",
            &script,
        ];
        let run = cluster.spawn("a", &run)?;
        says(&run, "serving")?;
        run.freeze()?;
        run.write_stdin(b"\n")?;
        assert_eq!(watch.wait("dead", name)?["cause"], "exited");
    }
    Ok(())
}
