//! The timeout and the watchers change under running members.

use std::fs;

use serde_json::json;

use super::*;

const FIVE: [&str; 5] = ["a", "b", "c", "d", "e"];

/// What the operator edits.
#[derive(Clone, Copy)]
struct File<'a> {
    generation: u32,
    timeout_ms: u32,
    watchers: &'a [&'a str],
    /// Each name, and the machine that has it.
    hosts: &'a [(&'a str, &'a str)],
}

const ABC: &[(&str, &str)] = &[("a", "a"), ("b", "b"), ("c", "c")];
const FIRST: File<'_> = File {
    generation: 1,
    timeout_ms: 400,
    watchers: &THREE,
    hosts: ABC,
};

impl File<'_> {
    fn write(self, cluster: &Cluster, machine: &str) -> Result<()> {
        let Self {
            generation,
            timeout_ms,
            watchers,
            ..
        } = self;
        let mut text = format!(
            "generation = {generation}\ntimeout = '{timeout_ms}ms'\nwatchers = {watchers:?}\n[hosts]\n"
        );
        for (name, machine) in self.hosts {
            text += &format!("{name} = '{}'\n", cluster.host(machine).address());
        }
        Ok(fs::write(cluster.host(machine).config_path(), text)?)
    }

    fn reload(self, cluster: &Cluster, machines: &[&str]) -> Result<()> {
        for machine in machines {
            self.write(cluster, machine)?;
            reload(cluster, machine)?;
        }
        Ok(())
    }

    fn start(self, cluster: &Cluster, machines: &[&str]) -> Result<()> {
        (machines.iter()).try_for_each(|it| self.write(cluster, it))?;
        cluster.start_agents_on(machines)
    }

    /// Each of its hosts goes by it alone, and is heard by each of its watchers.
    fn comes_into_force(self, cluster: &Cluster) -> Result<()> {
        for (name, machine) in self.hosts {
            eventually(&format!("{name} is at {}", self.generation), || {
                let status = cluster.status(machine)?;
                let heard_by = &host_in(&status, name)["heard_by"];
                Ok(json!([
                    status["generation"],
                    status["change"],
                    status["timeout_ms"],
                    heard_by
                ]) == json!([
                    self.generation,
                    null,
                    f64::from(self.timeout_ms),
                    self.watchers
                ]))
            })?;
        }
        Ok(())
    }
}

fn waits_for(cluster: &Cluster, asked: &str, hosts: &[&str]) -> Result<()> {
    eventually(&format!("{asked} waits for {hosts:?}"), || {
        Ok(cluster.status(asked)?["change"]["waits_for"] == json!(hosts))
    })
}

fn on(machines: &[&str]) -> Result<Cluster> {
    let lab = Lab::builder().hosts(machines.iter().copied());
    Cluster::configure_with(lab, "quorum", TIMEOUT)
}

#[test]
fn the_timeout_changes_past_an_edit_that_is_put_back_and_one_that_differs() -> Result<()> {
    let cluster = on(&THREE)?;
    FIRST.start(&cluster, &THREE)?;
    let runs = contenders(&cluster, &["a", "b"])?;
    let second = |timeout_ms| File {
        generation: 2,
        timeout_ms,
        ..FIRST
    };
    second(5000).reload(&cluster, &["b"])?;
    for asked in ["a", "b"] {
        waits_for(&cluster, asked, &["a", "c"])?;
    }
    assert!(
        cluster
            .output("a", &["status"])?
            .1
            .contains("generation 2 waits for a, c")
    );
    FIRST.reload(&cluster, &["b"])?;
    FIRST.comes_into_force(&cluster)?;

    second(900).reload(&cluster, &["c"])?;
    second(700).reload(&cluster, &["b", "a"])?;
    waits_for(&cluster, "a", &["c"])?;
    assert!(warns(&cluster, "a", "the file of c has generation 2 too")?);
    second(700).reload(&cluster, &["c"])?;
    second(700).comes_into_force(&cluster)?;
    for host in THREE {
        assert!(!warns(&cluster, host, "rejected")?, "{host}");
    }

    FIRST.write(&cluster, "c")?;
    let (code, text) = cluster.output("c", &["reload"])?;
    assert!(code == 1 && text.contains("raise that above 2"), "{text}");
    // A restart cannot refuse the file, and goes by the disk.
    cluster.host("c").kill_all()?;
    cluster.start_agent("c")?;
    second(700).comes_into_force(&cluster)?;
    assert!(warns(
        &cluster,
        "c",
        "ignores the timeout and the watchers"
    )?);
    were_never_muted(&cluster, &runs)?;
    fails_over_with_a_greater_epoch(&cluster)
}

#[test]
fn three_watchers_become_five_and_three_again() -> Result<()> {
    let cluster = on(&FIVE)?;
    FIRST.start(&cluster, &THREE)?;
    let runs = contenders(&cluster, &["a", "b"])?;
    let five = File {
        generation: 2,
        watchers: &FIVE,
        hosts: &FIVE.map(|it| (it, it)),
        ..FIRST
    };
    five.start(&cluster, &["d"])?;
    five.reload(&cluster, &["c", "a", "b"])?;
    waits_for(&cluster, "b", &["e"])?;
    five.start(&cluster, &["e"])?;
    five.comes_into_force(&cluster)?;
    eventually("the new watchers count for a failover", || {
        Ok(cluster.output("d", &["ok-to-stop", "c"])?.0 == 0)
    })?;

    // Only the new watchers can make up for these two.
    cluster.lab.partition(&["b", "c"])?;
    says(&runs[1], "muted")?;
    cluster.serves("a", now() + TIMEOUT)?;
    cluster.lab.heal()?;
    cluster.stands_by("a", "b")?;

    let three = File {
        generation: 3,
        watchers: &["b", "c", "d"],
        hosts: &five.hosts[..4],
        ..FIRST
    };
    three.reload(&cluster, &["d", "a", "c", "b"])?;
    three.comes_into_force(&cluster)?;
    eventually("e hears that it is left behind", || {
        warns(&cluster, "e", "generation 3 is in force on")
    })?;
    were_never_muted(&cluster, &runs[..1])?;
    fails_over_with_a_greater_epoch(&cluster)
}

#[test]
fn a_lost_watcher_is_replaced_and_its_return_makes_no_second_majority() -> Result<()> {
    let cluster = on(&FIVE[..4])?;
    FIRST.start(&cluster, &THREE)?;
    let runs = contenders(&cluster, &["a", "b"])?;
    cluster.host("c").kill_all()?;
    let moved = File {
        generation: 2,
        hosts: &[("a", "a"), ("b", "b"), ("c", "d")],
        ..FIRST
    };
    moved.reload(&cluster, &["a", "b"])?;
    waits_for(&cluster, "a", &["c"])?;
    moved.start(&cluster, &["d"])?;
    moved.comes_into_force(&cluster)?;
    were_never_muted(&cluster, &runs)?;

    // The old c, and b with neither its disk nor the new file, would be two of the old three.
    cluster.host("b").kill_all()?;
    fs::remove_dir_all(cluster.state_dir("b"))?;
    cluster.lab.partition(&["b", "c"])?;
    FIRST.start(&cluster, &["b", "c"])?;
    let rival = cluster.witness("c", &["--role", "db"])?;
    says(&rival, "no majority")?;
    cluster.takes_no_role("c", 3)?;
    assert_ne!(cluster.is_dead("c", "a")?, 0);
    cluster.serves("a", now())?;
    were_never_muted(&cluster, &runs[..1])
}

#[test]
fn a_file_with_mostly_new_watchers_is_refused_and_founds_no_second_cluster() -> Result<()> {
    let cluster = on(&FIVE)?;
    FIRST.start(&cluster, &THREE)?;
    let runs = contenders(&cluster, &["a"])?;
    let abrupt = File {
        generation: 2,
        watchers: &["a", "d", "e"],
        hosts: &["a", "d", "e"].map(|it| (it, it)),
        ..FIRST
    };
    abrupt.write(&cluster, "a")?;
    let (code, text) = cluster.output("a", &["reload"])?;
    assert!(code == 1 && text.contains("change fewer"), "{text}");
    abrupt.start(&cluster, &["d", "e"])?;
    let _rival = cluster.witness("d", &["--role", "db"])?;
    cluster.takes_no_role("d", 4)?;
    were_never_muted(&cluster, &runs)?;

    // With every agent restarted, any change goes through.
    let before = epoch(&cluster, "a")?;
    for host in THREE {
        cluster.host(host).kill_all()?;
    }
    abrupt.start(&cluster, &THREE)?;
    cluster.serves("d", now())?;
    assert!(epoch(&cluster, "d")? > before);
    assert_eq!(cluster.holders()?, ["a", "d"]);
    Ok(())
}

#[test]
fn a_host_that_has_missed_a_change_can_reload() -> Result<()> {
    let cluster = on(&FIVE[..4])?;
    let first = File {
        hosts: &FIVE.map(|it| (it, it))[..4],
        ..FIRST
    };
    first.start(&cluster, &FIVE[..4])?;
    let _runs = contenders(&cluster, &["d", "a"])?;
    cluster.lab.partition(&["d"])?;
    cluster.serves("a", now())?;
    let second = File {
        generation: 2,
        ..first
    };
    second.reload(&cluster, &THREE)?;
    File {
        hosts: ABC,
        ..second
    }
    .comes_into_force(&cluster)?;
    cluster.lab.heal()?;
    eventually("d hears that it is left behind", || {
        warns(&cluster, "d", "generation 2 is in force on")
    })?;
    assert!(!warns(&cluster, "d", "waits for")?);
    second.reload(&cluster, &["d"])?;
    cluster.stands_by("a", "d")
}

#[test]
fn a_file_that_would_mute_a_member_is_refused() -> Result<()> {
    let cluster = on(&FIVE[..4])?;
    let first = File {
        hosts: &FIVE.map(|it| (it, it))[..4],
        ..FIRST
    };
    first.start(&cluster, &FIVE[..4])?;
    let runs = contenders(&cluster, &["a", "c"])?;
    let _guest = cluster.spawn("d", &["run", "--", "sleep", "120"])?;
    cluster.watch("a")?.wait("alive", "d")?;
    let refuses = |host, reason| {
        let (code, text) = cluster.output(host, &["reload"])?;
        assert!(code == 1 && text.contains(reason), "{text}");
        anyhow::Ok(())
    };
    FIRST.write(&cluster, "a")?;
    refuses("a", "lacks d, whose members still run")?;
    let without_c = File {
        generation: 2,
        watchers: &["a", "b", "d"],
        hosts: &["a", "b", "d"].map(|it| (it, it)),
        ..FIRST
    };
    for host in ["a", "c"] {
        without_c.write(&cluster, host)?;
        refuses(host, "lacks c, whose members still run")?;
    }

    let shorter = File {
        generation: 2,
        timeout_ms: 150,
        ..first
    };
    shorter.write(&cluster, "a")?;
    let path = cluster.host("a").config_path();
    fs::write(
        &path,
        format!("drift = '80ms'\n{}", fs::read_to_string(&path)?),
    )?;
    refuses("a", "`drift` is still 80")?;
    were_never_muted(&cluster, &runs)
}
