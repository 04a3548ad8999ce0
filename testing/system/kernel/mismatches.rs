//! Under `sent`, one wrong line on one host gives no second holder, whichever host starts first.

use anyhow::Result;
use safetimer_lab::{Lab, now};

use crate::harness::*;

/// The configuration of `b` has the mistake.
fn keeps_one_holder(from: &str, to: &str) -> Result<()> {
    for (first, second) in [("a", "b"), ("b", "a")] {
        let cluster = Cluster::configure(Lab::builder())?;
        let address = format!("\"{}\"", cluster.host("a").address());
        cluster.edit_config("b", &from.replace("ADDRESS", &address), to)?;
        cluster.start_agent(first)?;
        let _holder = cluster.witness(first, &["--role", "db"])?;
        cluster.serves(first, now())?;

        cluster.start_agent(second)?;
        let standby = cluster.witness(second, &["--role", "db"])?;
        says(&standby, "standing by")?;
        says(&cluster.agent("b"), "this host takes no role")?;
        cluster.takes_no_role(second, 5)?;
        cluster.serves(first, now())?;
        assert_eq!(cluster.holders()?, [first]);
        assert_ne!(cluster.is_dead(second, first)?, 0);

        cluster.host(first).crash()?;
        cluster.serves(second, now())?;
        assert_eq!(cluster.holders()?, [first, second]);
    }
    Ok(())
}

#[test]
fn the_peers_address_is_mistyped() -> Result<()> {
    keeps_one_holder("ADDRESS", "\"198.51.100.77\"")
}

#[test]
fn the_peer_is_dropped_from_the_watchers() -> Result<()> {
    keeps_one_holder(r#"["a", "b"]"#, r#"["b"]"#)
}

#[test]
fn a_new_host_that_is_no_watcher_holds_up_no_failover() -> Result<()> {
    let cluster = Cluster::configure(Lab::builder().hosts(["a", "b", "c"]))?;
    for host in ["a", "b", "c"] {
        cluster.edit_config(host, r#", "c"]"#, "]")?;
    }
    cluster.edit_config("b", "\nc = ", "\n#")?;
    let cluster = cluster.start_agents()?;
    let _member = cluster.spawn("c", &["run", "sleep", "120"])?;
    says(&cluster.agent("b"), "not in [hosts]")?;
    let _runs = cluster.primary_and_standby()?;
    cluster.host("a").crash()?;
    cluster.serves("b", now())?;
    Ok(())
}

#[test]
fn a_holder_that_has_dropped_its_peer_is_still_fenced_when_its_link_goes() -> Result<()> {
    let cluster = Cluster::configure(Lab::builder())?;
    cluster.edit_config("b", r#"["a", "b"]"#, r#"["b"]"#)?;
    let cluster = cluster.start_agents()?;
    let _holder = cluster.witness("b", &["--role", "db"])?;
    cluster.serves("b", now())?;
    let _standby = cluster.witness("a", &["--role", "db"])?;
    cluster.host("b").unplug()?;
    cluster.serves("a", now())?;
    cluster.host("b").plug()?;
    cluster.takes_no_role("b", 4)?;
    assert_eq!(cluster.holders()?, ["b", "a"]);
    Ok(())
}

#[test]
fn a_name_from_the_disk_is_not_dead_because_its_hosts_address_is_mistyped() -> Result<()> {
    let cluster = Cluster::start()?;
    let watch = cluster.watch("b")?;
    let _run = cluster.witness("a", &[])?;
    let id = watch.wait("alive", "a")?["incarnation"]
        .as_str()
        .unwrap()
        .to_owned();
    let names = cluster.host("b").dir().join("state/names.json");
    eventually("b has the name on its disk", || Ok(names.exists()))?;
    cluster.agent("b").kill()?;
    std::fs::remove_dir_all(cluster.run_dir("b"))?;
    let address = format!("\"{}\"", cluster.host("a").address());
    cluster.edit_config("b", &address, "\"198.51.100.77\"")?;
    cluster.start_agent("b")?;
    assert_ne!(cluster.is_dead("b", "a")?, 0);
    assert_ne!(
        cluster
            .output("b", &["is-dead", "a", "--incarnation", &id])?
            .0,
        0
    );
    Ok(())
}
