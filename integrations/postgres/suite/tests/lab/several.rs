//! More than one standby.

use std::time::Duration;

use anyhow::{Result, ensure};
use safetimer_lab::{Signal, now};

use crate::client::Client;
use crate::cluster::{Cluster, RELAXED, Timing};
use crate::eventually;
use crate::faults::Fault;
use crate::host::Layout;

fn play(hosts: &[&str], story: impl FnOnce(&Cluster, &Client) -> Result<()>) -> Result<()> {
    Cluster::play_on(hosts, Layout::Plain, RELAXED, story)
}

#[test]
#[ignore = "make test-postgres"]
fn with_one_standby_lost_the_other_still_protects() -> Result<()> {
    play(&["a", "b", "c"], |cluster, client| {
        let (start, a) = (now(), cluster.on("a"));
        cluster.crash(&["b"])?;
        client.commits()?;
        ensure!(a.order("status")?.contains("1 more cannot yet"));
        cluster.boot("b")?;
        cluster.protects("a")?;
        cluster.on("c").signal("walreceiver", Signal::SIGSTOP)?;
        cluster.says("c", start, "replication has stalled")?;
        client.commits()?;
        cluster.protects("a")?;
        ensure!(!cluster.has_said("a", start, "primary-alone")?);

        cluster.stop("b")?;
        client.commits()?;
        cluster.inflict(Fault::KilledPostmaster, "a")?;
        cluster.reaches("a", "standby")?;
        cluster.start("b")?;
        cluster.protects("c")
    })
}

#[test]
#[ignore = "make test-postgres"]
fn a_standby_that_was_ahead_of_the_successor_is_rewound() -> Result<()> {
    play(&["a", "b", "c"], |cluster, client| {
        let (start, a) = (now(), cluster.on("a"));
        cluster.lab.cut(&[("a", "b"), ("b", "a")])?;
        a.write_wal("only_on_c", 1)?;
        cluster.crash(&["a"])?;
        let primary = cluster.primary()?;
        client.finds_nothing_wrong()?;
        cluster.boot("a")?;
        cluster.protects(primary)?;
        // A slow machine may have made `b` give up before the crash.
        ensure!(primary == "c" || cluster.has_said("c", start, "rewinding")?);
        ensure!(cluster.on("c").kept_directories()?.is_empty());
        cluster.on("a").shell(&format!(
            "safetimer switchover postgres --to {}",
            if primary == "c" { "b" } else { "c" }
        ))?;
        client.commits()
    })
}

#[test]
#[ignore = "make test-postgres"]
fn a_successor_commits_nothing_while_another_standby_could_succeed_it() -> Result<()> {
    let slow = Timing {
        timeout: Duration::from_secs(4),
        ..RELAXED
    };
    Cluster::play_on(&["a", "b", "c"], Layout::Plain, slow, |cluster, client| {
        // Until it is proven dead, `c` is a candidate that has not learnt of the failover.
        let start = now();
        cluster.inflict(Fault::FrozenHost, "c")?;
        cluster.inflict(Fault::KilledPostmaster, "a")?;
        cluster.says("b", start, "waits for the standby")?;
        ensure!(!cluster.has_said("b", start, "received promote request")?);
        cluster.says("b", start, "ready to accept connections")?;
        cluster.mend(Fault::FrozenHost, "c")?;
        client.commits()?;
        cluster.protects("b")
    })
}

#[test]
#[ignore = "make test-postgres"]
fn the_last_primary_needs_the_word_of_each_standby_that_it_still_had() -> Result<()> {
    play(&["a", "b", "c"], |cluster, client| {
        cluster.crash(&["a", "b", "c"])?;
        cluster.boot("a")?;
        cluster.boot("b")?;
        cluster.stays_down("a", client, "may have been promoted")?;
        cluster.boot("c")?;
        cluster.protects("a")?;

        cluster.crash(&["c"])?;
        client.commits()?;
        cluster.crash(&["a", "b"])?;
        cluster.boot("a")?;
        cluster.boot("b")?;
        cluster.reaches("b", "standby")
    })
}

#[test]
#[ignore = "make test-postgres"]
fn five_hosts_survive_the_primary_and_a_standby_at_once() -> Result<()> {
    play(&["a", "b", "c", "d", "e"], |cluster, client| {
        cluster.crash(&["e"])?;
        client.commits()?;
        cluster.boot("e")?;
        cluster.protects("a")?;
        cluster.crash(&["a", "b"])?;
        client.finds_nothing_wrong()?;
        let primary = cluster.on(cluster.primary()?);
        eventually("two standbys are in sync", || {
            let metrics = primary.order("metrics")?;
            Ok(metrics.contains("standbys_in_sync{role=\"postgres\"} 2"))
        })
    })
}

#[test]
#[ignore = "make test-postgres"]
fn a_dead_standby_holds_up_no_commit_that_has_locked_every_login_out() -> Result<()> {
    play(&["a", "b", "c", "d"], |cluster, client| {
        let a = cluster.on("a");
        cluster.inflict(Fault::FrozenHost, "d")?;
        a.sql("lock pg_authid; insert into numbers values (-1)")?;
        client.commits()
    })
}
