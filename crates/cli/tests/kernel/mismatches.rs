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
        pass(5);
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
