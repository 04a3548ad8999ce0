//! A role has one holder at a time, and gets one whenever a host can prove that it is free.

use anyhow::Result;
use safetimer_lab::{Lab, Signal, now};

use crate::harness::*;

under_both_rules!(
    simultaneous_starts_give_one_holder,
    both_sides_restarting_gives_one_holder,
    a_watchers_death_does_not_fence_the_holder,
    a_host_whose_rival_was_never_up_takes_the_role_and_keeps_it,
    a_holder_whose_command_exits_defers_to_the_standby,
    the_role_passes_down_a_line_of_crashing_hosts,
    stopping_the_agent_hands_the_role_over_and_leaves_nothing_behind,
);

const ROLE: [&str; 2] = ["--role", "db"];

/// Waits until some host serves, and then for any second holder to show itself.
fn settle(cluster: &Cluster) -> Result<()> {
    let since = now();
    let served = || Ok((cluster.history()?.writes().last()).is_some_and(|it| it.time > since));
    eventually("some host serves", served)?;
    cluster.all_beat(3)?;
    Ok(())
}

fn simultaneous_starts_give_one_holder(rule: &str) -> Result<()> {
    let cluster = Cluster::three_under(rule)?;
    cluster.all_beat(2)?;
    for round in 1..=5 {
        // Held back until all three can claim in the same instant.
        let agents = ["a", "b", "c"].map(|host| cluster.agent(host));
        agents.iter().try_for_each(|agent| agent.freeze())?;
        let runs = ["c", "b", "a"].map(|host| cluster.witness(host, &ROLE).unwrap());
        eventually("all are about to join", || {
            Ok(runs.iter().all(|run| command_of(run).is_ok()))
        })?;
        agents.iter().try_for_each(|agent| agent.thaw())?;
        settle(&cluster)?;
        assert_eq!(cluster.holders()?.len(), round);
        runs.iter().try_for_each(|run| run.freeze())?;
        for run in &runs {
            run.kill()?;
        }
        eventually("the members are cleared away", || {
            let hosts = cluster.lab.hosts().iter();
            Ok(hosts
                .map(gated_cgroups)
                .collect::<Result<Vec<_>>>()?
                .concat()
                .is_empty())
        })?;
    }
    Ok(())
}

fn both_sides_restarting_gives_one_holder(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let _both = cluster.primary_and_standby()?;
    for round in 2..=4 {
        for host in ["a", "b"] {
            cluster.agent(host).freeze()?;
        }
        cluster.start_agents_on(&["a", "b"])?;
        settle(&cluster)?;
        assert_eq!(cluster.holders()?.len(), round);
    }
    Ok(())
}

fn a_watchers_death_does_not_fence_the_holder(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let watch = cluster.watch("a")?;
    let (primary, _standby) = cluster.primary_and_standby()?;
    cluster.host("b").crash()?;
    // Without its neighbour entry, a sender that relied on ARP would now stall.
    says(
        &cluster.shell("a", "ip neigh flush all && echo flushed")?,
        "flushed",
    )?;
    watch.wait("dead", "b")?;
    cluster.beats("a", 10)?;
    cluster.serves("a", now())?;
    assert_eq!(cluster.holders()?, ["a"]);
    assert!(!primary.lines().iter().any(|it| it.text.contains("fenced")));
    Ok(())
}

fn a_host_whose_rival_was_never_up_takes_the_role_and_keeps_it(rule: &str) -> Result<()> {
    let cluster = Cluster::configure_with(smallest_lab(rule), rule, TIMEOUT)?;
    cluster.host("a").unplug()?;
    cluster.start_agents_on(&cluster.names()[1..])?;
    let _holder = cluster.witness("b", &ROLE)?;
    cluster.serves("b", now())?;

    cluster.host("a").plug()?;
    cluster.start_agent("a")?;
    let latecomer = cluster.witness("a", &ROLE)?;
    says(&latecomer, "standing by")?;
    cluster.takes_no_role("a", 5)?;
    assert_eq!(cluster.holders()?, ["b"]);
    Ok(())
}

/// Only under `sent` does a holder go on while it hears nothing.
#[test]
fn a_standby_that_returns_with_a_new_mac_address_hears_the_holder() -> Result<()> {
    let cluster = Cluster::start()?;
    let _both = cluster.primary_and_standby()?;
    cluster.host("b").kill_all()?;
    // The holder cannot learn the new address while its own rings are stalled.
    let _stall = cluster.host("a").stall_ring(PATIENCE)?;
    let change = "ip link set eth0 address 02:00:00:00:77:77 && echo changed";
    says(&cluster.shell("b", change)?, "changed")?;
    cluster.start_agent("b")?;
    let standby = cluster.witness("b", &ROLE)?;
    says(&standby, "standing by")?;
    cluster.takes_no_role("b", 5)?;
    assert_eq!(cluster.holders()?, ["a"]);
    assert_eq!(cluster.is_dead("b", "a")?, 1);
    Ok(())
}

fn a_holder_whose_command_exits_defers_to_the_standby(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let watch = cluster.watch("b")?;
    let (primary, standby) = cluster.primary_and_standby()?;
    let has_epoch = rule == "quorum";
    watch.wait_for(|it| {
        it["event"] == "role" && it["host"] == "a" && it["epoch"].is_u64() == has_epoch
    })?;
    cluster.stands_by("b", "b")?;
    cluster.stands_by("a", "b")?;
    nix::sys::signal::kill(command_of(&primary)?, Signal::SIGKILL)?;
    assert_eq!(watch.wait("dead", "a")?["cause"], "exited");
    watch.wait_for(|it| it["event"] == "role" && it["role"] == "db" && it["host"].is_null())?;
    cluster.serves("b", now())?;
    cluster.stands_by("b", "a")?;
    cluster.takes_no_role("a", 3)?;
    assert_eq!(cluster.holders()?, ["a", "b"]);

    standby.signal(Signal::SIGTERM)?;
    assert_eq!(exit_code(&standby)?, 128 + 15);
    cluster.serves("a", now())?;
    assert_eq!(cluster.holders()?, ["a", "b", "a"]);
    Ok(())
}

fn the_role_passes_down_a_line_of_crashing_hosts(rule: &str) -> Result<()> {
    // A majority has to outlive two crashes.
    let hosts = &["a", "b", "c", "d", "e"][..if rule == "quorum" { 5 } else { 3 }];
    let cluster = Cluster::under_on(rule, Lab::builder().hosts(hosts.iter().copied()))?;
    let _both = cluster.primary_and_standby()?;
    let third = cluster.witness("c", &ROLE)?;
    says(&third, "standing by")?;
    cluster.stands_by("b", "c")?;
    cluster.stands_by("c", "b")?;
    for (crashed, successor) in [("a", "b"), ("b", "c")] {
        cluster.serves(successor, cluster.host(crashed).crash()?)?;
    }
    assert_eq!(cluster.holders()?, ["a", "b", "c"]);
    Ok(())
}

fn stopping_the_agent_hands_the_role_over_and_leaves_nothing_behind(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let watch = cluster.watch("b")?;
    let _both = cluster.primary_and_standby()?;
    cluster.agent("a").signal(Signal::SIGTERM)?;
    assert_eq!(exit_code(&cluster.agent("a"))?, 0);
    assert_eq!(watch.wait("dead", "a")?["cause"], "agent-stopped");
    cluster.serves("b", now())?;
    assert_eq!(cluster.holders()?, ["a", "b"]);
    assert!(gated_cgroups(cluster.host("a"))?.is_empty());
    Ok(())
}

/// The `sent` rule's stated limit: a host that the switch cuts off still sees its heartbeats leave.
#[test]
fn after_a_partition_heals_the_old_holder_is_told_that_it_is_dead() -> Result<()> {
    let cluster = Cluster::start()?;
    let (primary, _standby) = cluster.primary_and_standby()?;
    cluster.host("a").isolate()?;
    cluster.serves("b", now())?;
    cluster.host("a").rejoin()?;
    says(&primary, "already reported it dead")?;
    settle(&cluster)?;
    let since = now();
    cluster.all_beat(1)?;
    let history = cluster.history()?;
    assert_eq!(
        history
            .tenures()
            .iter()
            .filter(|it| it.last > since)
            .count(),
        1
    );
    Ok(())
}
