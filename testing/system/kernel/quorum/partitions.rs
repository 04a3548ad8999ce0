//! One holder, judged from the wire, whatever the network and the agents do.

use anyhow::Result;
use safetimer_lab::{Family, Lab, Signal, now};
use serde_json::json;

use super::*;

/// Cuts the network, expects `b` to take over from `a`, and heals it.
fn moves_to_b(cluster: &Cluster, cuts: &[(&str, &str)]) -> Result<()> {
    let runs = contenders(cluster, &["a", "b"])?;
    // So that nothing but the gate stops the old holder.
    runs[0].freeze()?;
    cluster.lab.cut(cuts)?;
    cluster.serves("b", now())?;
    cluster.beats("a", 2)?;
    cluster.lab.heal()?;
    runs[0].thaw()?;
    cluster.stands_by("b", "a")?;
    cluster.serves("b", now() + TIMEOUT)?;
    assert_eq!(cluster.holders()?, ["a", "b"]);
    Ok(())
}

const A_ALONE: [(&str, &str); 4] = [("a", "b"), ("a", "c"), ("b", "a"), ("c", "a")];

#[test]
fn a_holder_that_is_cut_off_is_muted_before_its_standby_starts() -> Result<()> {
    moves_to_b(&Cluster::quorum()?, &A_ALONE)
}

#[test]
fn the_same_holds_over_ipv6_and_through_a_router() -> Result<()> {
    let cluster = Cluster::quorum_on(three().family(Family::V6))?;
    moves_to_b(&cluster, &A_ALONE)?;
    let cluster = Cluster::quorum_on(three().routed("c"))?;
    let _runs = contenders(&cluster, &["a", "b"])?;
    cluster.host("a").crash()?;
    cluster.serves("b", now()).map(drop)
}

/// The control for this file: the rule that trusts the network splits.
#[test]
fn under_sent_the_same_partition_gives_two_holders() -> Result<()> {
    let cluster = Cluster::start()?;
    let _runs = cluster.primary_and_standby()?;
    cluster.lab.partition(&["a"])?;
    cluster.serves("b", now())?;
    cluster.serves("a", now())?;
    assert_ne!(cluster.history()?.overlaps(), []);
    Ok(())
}

#[test]
fn a_holder_that_cannot_send_is_replaced() -> Result<()> {
    moves_to_b(&Cluster::quorum()?, &A_ALONE[..2])
}

#[test]
fn a_holder_that_cannot_hear_is_replaced() -> Result<()> {
    moves_to_b(&Cluster::quorum()?, &A_ALONE[2..])
}

#[test]
fn a_holder_that_is_cut_off_only_from_its_standby_keeps_the_role() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let runs = contenders(&cluster, &["a", "b"])?;
    let watch = cluster.watch("b")?;
    watch.wait("alive", "a")?;
    cluster.lab.cut(&[("a", "b"), ("b", "a")])?;
    cluster.takes_no_role("b", 6)?;
    let status = cluster.status("c")?;
    assert_eq!(host_in(&status, "a")["heard_by"], json!(["a", "c"]));
    assert_eq!(host_in(&status, "c")["heard_by"], json!(THREE));
    assert_eq!(host_in(&cluster.status("b")?, "a")["answers"], false);
    assert!(cluster.output("b", &["status"])?.1.contains("no answer"));
    watch.assert_never_dead("a");
    assert_eq!(cluster.holders()?, ["a"]);

    // With the bridge gone too, nobody has a majority.
    cluster.host("c").crash()?;
    says(&runs[0], "muted")?;
    let quiet = now();
    cluster.takes_no_role("b", 3)?;
    assert!(cluster.history()?.writes().last().unwrap().time < quiet);
    watch.suspects("a", "majority")?;
    cluster.lab.heal()?;
    cluster.serves("a", now())?;
    assert_eq!(cluster.holders()?, ["a"]);
    Ok(())
}

#[test]
fn a_frozen_or_killed_agent_costs_its_host_the_role() -> Result<()> {
    for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
        let cluster = Cluster::quorum()?;
        let runs = contenders(&cluster, &["a", "b"])?;
        let (watch, tenure) = (cluster.watch("c")?, cluster.serves("a", now())?);
        runs[0].freeze()?;
        cluster.agent("a").signal(signal)?;
        let dead = watch.wait("dead", "a")?;
        cluster.serves("b", now() + TIMEOUT)?;
        assert!(is_running(command_of(&runs[0])?));
        assert!((cluster.history()?.writes_after(tenure, time_of(&dead))).is_empty());

        match signal {
            Signal::SIGSTOP => cluster.agent("a").thaw()?,
            _ => cluster.start_agent("a")?,
        }
        runs[0].thaw()?;
        cluster.stands_by("b", "a")?;
        assert_eq!(cluster.holders()?, ["a", "b"]);
    }
    Ok(())
}

#[test]
fn the_holder_serves_on_while_both_other_agents_are_frozen() -> Result<()> {
    for family in [Family::V4, Family::V6] {
        let cluster = Cluster::quorum_on(three().family(family))?;
        let _runs = contenders(&cluster, &["a", "b"])?;
        let tenure = cluster.serves("a", now())?;
        let frozen = [cluster.agent("b"), cluster.agent("c")];
        frozen.iter().try_for_each(|agent| agent.freeze())?;
        cluster.beats("a", 8)?;
        frozen.iter().try_for_each(|agent| agent.thaw())?;
        assert_eq!(cluster.serves("a", now() + TIMEOUT * 2)?, tenure);
        assert_eq!(cluster.holders()?, ["a"]);
    }
    Ok(())
}

#[test]
fn losing_any_one_of_three_hosts_leaves_one_holder() -> Result<()> {
    for (lost, holders) in [("a", &["a", "b"][..]), ("b", &["a"]), ("c", &["a"])] {
        let cluster = Cluster::quorum()?;
        let _runs = contenders(&cluster, &["a", "b"])?;
        cluster.host(lost).crash()?;
        cluster.serves(holders.last().unwrap(), now() + TIMEOUT * 3)?;
        assert_eq!(cluster.holders()?, holders);
    }
    Ok(())
}

#[test]
fn losing_two_of_five_hosts_leaves_one_holder() -> Result<()> {
    let hosts = ["a", "b", "c", "d", "e"];
    let cluster = Cluster::quorum_on(Lab::builder().hosts(hosts))?;
    let _runs = contenders(&cluster, &hosts)?;
    cluster.lab.partition(&["a", "b"])?;
    cluster.serves("c", now() + TIMEOUT * 4)?;
    assert_eq!(cluster.holders()?, ["a", "c"]);
    Ok(())
}

#[test]
fn simultaneous_starts_and_restarts_give_one_holder() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let _runs = THREE.map(|host| cluster.witness(host, &["--role", "db"]).unwrap());
    for round in 1..=3 {
        eventually("a host serves", || Ok(cluster.holders()?.len() == round))?;
        cluster.all_beat(2)?;
        assert_eq!(cluster.holders()?.len(), round);
        for host in THREE {
            cluster.spawn_agent(host)?;
        }
    }
    Ok(())
}

#[test]
fn hosts_that_are_not_watchers_hold_roles_and_get_verdicts() -> Result<()> {
    let cluster = Cluster::configure_with(
        Lab::builder().hosts(["a", "b", "c", "d", "e"]),
        "quorum",
        TIMEOUT,
    )?;
    for host in cluster.lab.hosts() {
        cluster.edit_config(host.name(), r#", "d", "e"]"#, "]")?;
    }
    let cluster = cluster.start_agents()?;
    let _runs = contenders(&cluster, &["d", "e"])?;
    let watch = cluster.watch("e")?;
    watch.wait_for(|it| it["event"] == "role" && it["host"] == "d")?;
    // The watcher that `e` follows.
    cluster.agent("b").freeze()?;
    cluster.beats("e", 3)?;
    assert_eq!(cluster.is_dead("e", "d")?, 1);
    watch.assert_never_dead("d");

    cluster.host("d").crash()?;
    watch.wait("dead", "d")?;
    cluster.serves("e", now())?;
    assert_eq!(cluster.is_dead("e", "d")?, 0);
    assert_eq!(cluster.holders()?, ["d", "e"]);
    Ok(())
}
