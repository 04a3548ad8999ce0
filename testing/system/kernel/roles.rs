//! A role has one holder at a time, and gets one whenever a host can prove that it is free.

use anyhow::Result;
use safetimer_lab::{Lab, Signal, now};

use crate::harness::*;

const ROLE: [&str; 2] = ["--role", "db"];

/// Waits until some host serves, and then for any second holder to show itself.
fn settle(cluster: &Cluster) -> Result<()> {
    let since = now();
    let served = || Ok((cluster.history()?.writes().last()).is_some_and(|it| it.time > since));
    eventually("some host serves", served)?;
    pass(3);
    Ok(())
}

#[test]
fn simultaneous_starts_give_one_holder() -> Result<()> {
    let cluster = Cluster::start_on(Lab::builder().hosts(["a", "b", "c"]))?;
    pass(2);
    for round in 1..=5 {
        // Held back until all three can claim in the same instant.
        let agents = ["a", "b", "c"].map(|host| cluster.agent(host));
        agents.iter().try_for_each(|agent| agent.freeze())?;
        let runs = ["c", "b", "a"].map(|host| cluster.witness(host, &ROLE).unwrap());
        std::thread::sleep(TIMEOUT / 4);
        agents.iter().try_for_each(|agent| agent.thaw())?;
        settle(&cluster)?;
        assert_eq!(cluster.holders()?.len(), round);
        runs.iter().try_for_each(|run| run.freeze())?;
        for run in &runs {
            run.kill()?;
        }
        pass(1);
    }
    Ok(())
}

#[test]
fn both_sides_restarting_gives_one_holder() -> Result<()> {
    let cluster = Cluster::start()?;
    let _both = cluster.primary_and_standby()?;
    for round in 2..=4 {
        for host in ["a", "b"] {
            cluster.agent(host).freeze()?;
        }
        for agent in [cluster.spawn_agent("a")?, cluster.spawn_agent("b")?] {
            says(&agent, "ready")?;
        }
        settle(&cluster)?;
        assert_eq!(cluster.holders()?.len(), round);
    }
    Ok(())
}

#[test]
fn a_watchers_death_does_not_fence_the_holder() -> Result<()> {
    let cluster = Cluster::start()?;
    let watch = cluster.watch("a")?;
    let (primary, _standby) = cluster.primary_and_standby()?;
    cluster.host("b").crash()?;
    // Without its neighbour entry, a sender that relied on ARP would now stall.
    says(
        &cluster.shell("a", "ip neigh flush all && echo flushed")?,
        "flushed",
    )?;
    watch.wait("dead", "b")?;
    pass(10);
    cluster.serves("a", now())?;
    assert_eq!(cluster.holders()?, ["a"]);
    assert!(!primary.lines().iter().any(|it| it.text.contains("fenced")));
    Ok(())
}

#[test]
fn a_host_whose_rival_was_never_up_takes_the_role_and_keeps_it() -> Result<()> {
    let cluster = Cluster::configure(Lab::builder())?;
    cluster.host("a").unplug()?;
    cluster.start_agent("b")?;
    let _holder = cluster.witness("b", &ROLE)?;
    cluster.serves("b", now())?;

    cluster.host("a").plug()?;
    cluster.start_agent("a")?;
    let _latecomer = cluster.witness("a", &ROLE)?;
    pass(5);
    assert_eq!(cluster.holders()?, ["b"]);
    Ok(())
}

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
    let _standby = cluster.witness("b", &ROLE)?;
    pass(5);
    assert_eq!(cluster.holders()?, ["a"]);
    assert_eq!(cluster.is_dead("b", "a")?, 1);
    Ok(())
}

#[test]
fn a_holder_whose_command_exits_defers_to_the_standby() -> Result<()> {
    let cluster = Cluster::start()?;
    let watch = cluster.watch("b")?;
    let (primary, standby) = cluster.primary_and_standby()?;
    watch.wait_for(|it| it["event"] == "role" && it["host"] == "a" && it["epoch"].is_null())?;
    pass(1);
    nix::sys::signal::kill(command_of(&primary)?, Signal::SIGKILL)?;
    assert_eq!(watch.wait("dead", "a")?["cause"], "exited");
    watch.wait_for(|it| it["event"] == "role" && it["role"] == "db" && it["host"].is_null())?;
    cluster.serves("b", now())?;
    pass(4);
    assert_eq!(cluster.holders()?, ["a", "b"]);

    standby.signal(Signal::SIGTERM)?;
    assert_eq!(exit_code(&standby)?, 128 + 15);
    cluster.serves("a", now())?;
    assert_eq!(cluster.holders()?, ["a", "b", "a"]);
    Ok(())
}

#[test]
fn the_role_passes_down_a_line_of_crashing_hosts() -> Result<()> {
    let cluster = Cluster::start_on(Lab::builder().hosts(["a", "b", "c"]))?;
    let _both = cluster.primary_and_standby()?;
    let third = cluster.witness("c", &ROLE)?;
    says(&third, "standing by")?;
    pass(2);
    for (crashed, successor) in [("a", "b"), ("b", "c")] {
        cluster.serves(successor, cluster.host(crashed).crash()?)?;
    }
    assert_eq!(cluster.holders()?, ["a", "b", "c"]);
    Ok(())
}

#[test]
fn stopping_the_agent_hands_the_role_over_and_leaves_nothing_behind() -> Result<()> {
    let cluster = Cluster::start()?;
    let watch = cluster.watch("b")?;
    let _both = cluster.primary_and_standby()?;
    cluster.agent("a").signal(Signal::SIGTERM)?;
    assert_eq!(exit_code(&cluster.agent("a"))?, 0);
    assert_eq!(watch.wait("dead", "a")?["cause"], "agent-stopped");
    cluster.serves("b", now())?;
    assert_eq!(cluster.holders()?, ["a", "b"]);
    assert!(cells(cluster.host("a"))?.is_empty());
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
    pass(1);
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
