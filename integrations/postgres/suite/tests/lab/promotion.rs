//! Who may be promoted, and who may commit alone.

use anyhow::{Result, ensure};
use safetimer_lab::{Signal, now};

use crate::client::Client;
use crate::cluster::{Cluster, RELAXED};
use crate::faults::Fault;
use crate::host::Layout;
use crate::{PATIENCE, eventually};

const MAY_BE_BEHIND: &str = "may have committed alone";
const REPLAYER: &str = "startup";

fn play(story: impl FnOnce(&Cluster, &Client) -> Result<()>) -> Result<()> {
    Cluster::play(Layout::Plain, RELAXED, story)
}

#[test]
#[ignore = "make test-postgres"]
fn a_standby_that_was_down_waits_even_after_every_host_has_restarted() -> Result<()> {
    play(|cluster, client| {
        cluster.crash(&["b"])?;
        cluster.reaches("a", "primary-alone")?;
        client.commits()?;
        cluster.crash(&["a", "w"])?;
        cluster.boot_agent("w")?;
        cluster.boot("b")?;
        cluster.stays_down("b", client, MAY_BE_BEHIND)?;

        // The primary knows that it was alone, and needs no word from its standby.
        cluster.stop("b")?;
        cluster.boot("a")?;
        client.finds_nothing_wrong()?;
        cluster.start("b")?;
        cluster.protects("a")
    })
}

#[test]
#[ignore = "make test-postgres"]
fn after_both_crash_the_last_primary_returns_once_that_is_known() -> Result<()> {
    play(|cluster, client| {
        cluster.crash(&["a", "b"])?;
        cluster.boot("a")?;
        cluster.stays_down("a", client, "may have been promoted")?;
        cluster.boot("b")?;
        cluster.protects("a")?;

        // This time it has been, so that `a` is on an older timeline.
        cluster.crash(&["a"])?;
        cluster.reaches("b", "primary-alone")?;
        client.commits()?;
        cluster.crash(&["b"])?;
        cluster.boot("a")?;
        cluster.stays_down("a", client, "may have been promoted")?;
        cluster.boot("b")?;
        cluster.protects("b")
    })
}

#[test]
#[ignore = "make test-postgres"]
fn a_standby_that_is_catching_up_or_on_an_older_timeline_is_not_promoted() -> Result<()> {
    play(|cluster, client| {
        cluster.stop("b")?;
        client.commits()?;
        cluster.stop("a")?;
        cluster.start("a")?;
        client.commits()?;

        // The standby runs and hears the primary, but is refused its WAL.
        let a = cluster.on("a");
        a.sql("alter role safetimer nologin")?;
        cluster.start("b")?;
        cluster.reaches("b", "catching-up")?;
        let switchover = a.attempt("safetimer switchover postgres")?;
        ensure!(switchover.status.code() == Some(1), "{switchover:?}");
        cluster.crash(&["a"])?;
        cluster.stays_down("b", client, MAY_BE_BEHIND)?;
        cluster.boot("a")?;
        client.commits()?;
        a.sql("alter role safetimer login")?;
        cluster.protects("a")
    })
}

#[test]
#[ignore = "make test-postgres"]
fn wal_that_was_received_is_replayed_before_any_read() -> Result<()> {
    play(|cluster, client| {
        cluster.on("b").signal(REPLAYER, Signal::SIGSTOP)?;
        client.commits()?;
        cluster.crash(&["a"])?;
        cluster.stays_down("b", client, "replaying")?;
        cluster.on("b").signal(REPLAYER, Signal::SIGCONT)
    })
}

#[test]
#[ignore = "make test-postgres"]
fn the_primary_goes_on_alone_only_when_its_standby_has_ended() -> Result<()> {
    play(|cluster, client| {
        // Both still reach the witness, so neither loses its lease.
        let start = now();
        cluster.lab.cut(&[("a", "b"), ("b", "a")])?;
        cluster.says("b", start, "out of reach")?;
        client.commits()?;
        cluster.inflict(Fault::FrozenHost, "a")?;
        cluster.stays_down("b", client, MAY_BE_BEHIND)?;
        cluster.lab.heal()?;
        cluster.mend(Fault::FrozenHost, "a")?;
        cluster.protects("a")?;

        let start = now();
        cluster.on("b").signal("walreceiver", Signal::SIGSTOP)?;
        cluster.says("b", start, "replication has stalled")?;
        client.commits()?;
        cluster.protects("a")
    })
}

#[test]
#[ignore = "make test-postgres"]
fn a_standby_that_loses_the_witness_as_the_primary_dies_takes_over_later() -> Result<()> {
    play(|cluster, client| {
        cluster.lab.blackout()?;
        cluster.agent("b").wait_for_text("it is muted", PATIENCE)?;
        client.fails()?;
        // This also lets `b` reach the witness again.
        cluster.crash(&["a"])?;
        cluster.reaches("b", "primary-alone")
    })
}

#[test]
#[ignore = "make test-postgres"]
fn a_standby_in_maintenance_protects_nothing_and_lets_the_primary_come_back() -> Result<()> {
    play(|cluster, client| {
        let b = cluster.on("b");
        b.shell("safetimer maintenance on")?;
        cluster.reaches("b", "standby-blocked")?;
        ensure!(b.order("status").is_err());
        let start = now();
        cluster.inflict(Fault::KilledPostmaster, "a")?;
        cluster.says("a", start, "resuming")?;
        client.commits()?;
        b.shell("safetimer maintenance off")?;
        cluster.protects("a")
    })
}

#[test]
#[ignore = "make test-postgres"]
fn force_promotes_a_standby_that_is_behind_and_the_lost_commits_are_kept() -> Result<()> {
    let cluster = Cluster::installed(Layout::Debian, RELAXED)?;
    cluster.explain(|| {
        let (a, b) = (cluster.on("a"), cluster.on("b"));
        cluster.start_every_host("")?;
        cluster.stop("b")?;
        b.refuses("force --accept-data-loss", "needs no force")?;
        let client = Client::start(&cluster.lab, 1.0)?;
        cluster.crash(&["a"])?;
        b.refuses("force", "--accept-data-loss")?;
        b.order("force --accept-data-loss")?;
        cluster.start("b")?;
        cluster.reaches("b", "primary-alone")?;
        client.commits()?;
        ensure!(client.audit()?.lost >= 20);

        let start = now();
        cluster.boot("a")?;
        cluster.says("a", start, "commits that the primary lacks")?;
        // It was alone when it crashed, but has now seen its successor.
        cluster.stop("b")?;
        cluster.has_its_chance("a")?;
        ensure!(!cluster.has_said("a", start, "resuming")?);
        ensure!(!cluster.has_said("a", start, "rewinding")?);
        cluster.start("b")?;
        cluster.stop("a")?;
        cluster.clone_onto("a")?;
        cluster.protects("b")?;
        ensure!(a.kept_directories()?.len() == 1);
        Ok(())
    })
}

#[test]
#[ignore = "make test-postgres"]
fn a_standby_that_is_cut_off_as_it_is_vouched_for_holds_no_commit_up() -> Result<()> {
    play(|cluster, client| {
        let b = cluster.on("b");
        let deafen = "add table inet deaf; \
                      add chain inet deaf in { type filter hook input priority 0; }; \
                      add rule inet deaf in udp sport 7469 drop";
        // The primary hears the standby's answers, and the standby hears none of the primary's.
        // A busy machine can miss the moment.
        eventually("it was vouched for and never learnt of it", || {
            cluster.stop("b")?;
            cluster.reaches("a", "primary-alone")?;
            let start = now();
            cluster.start("b")?;
            cluster.says("b", start, "cannot be promoted yet")?;
            b.shell(&format!("nft '{deafen}'"))?;
            cluster.says("b", start, "the command exited")?;
            client.commits()?;
            b.shell("nft delete table inet deaf")?;
            Ok(cluster.has_said("a", start, "its standby is in sync")?
                && cluster.has_said("b", start, "before this host had caught up")?)
        })?;
        cluster.protects("a")
    })
}

#[test]
#[ignore = "make test-postgres"]
fn a_clean_restart_keeps_unlogged_tables() -> Result<()> {
    play(|cluster, client| {
        let a = cluster.on("a");
        a.sql("create unlogged table cache as select 7")?;
        cluster.stop("b")?;
        cluster.stop("a")?;
        cluster.start("a")?;
        cluster.start("b")?;
        cluster.protects("a")?;
        ensure!(a.sql("table cache")? == "7");
        ensure!(a.path("data/standby.signal").exists());
        cluster.crash(&["a"])?;
        client.commits()
    })
}

#[test]
#[ignore = "make test-postgres"]
fn a_standby_with_a_full_disk_protects_nothing() -> Result<()> {
    play(|cluster, _| {
        let b = cluster.on("b");
        cluster.stop("b")?;
        b.shell(
            "cp -a /mnt/state /mnt/saved && mount -t tmpfs -o size=40m tmpfs /mnt/state && \
             cp -a /mnt/saved/. /mnt/state",
        )?;
        cluster.start("b")?;
        cluster.protects("a")?;
        b.shell("fallocate -l 39m /mnt/state/filler")?;
        cluster.reaches("b", "standby-blocked")?;
        b.shell("rm /mnt/state/filler")?;
        cluster.protects("a")
    })
}
