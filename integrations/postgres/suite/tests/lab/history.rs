//! Data directories whose past may not be the primary's.

use anyhow::{Result, ensure};
use safetimer_lab::now;

use crate::client::Client;
use crate::cluster::{Cluster, RELAXED, other};
use crate::eventually;
use crate::faults::Fault;
use crate::host::{Database, Layout};

const BRANCHED: &str = "has been a primary by itself";

fn base_backup(on: Database, directory: &str) -> Result<()> {
    on.as_owner(&format!("pg_basebackup -h /mnt -c fast -N -D {directory}"))
        .map(drop)
}

/// A copy of a running primary on which no checkpoint is under way, as a disk snapshot would be.
fn snapshot(on: Database, directory: &str) -> Result<()> {
    on.sql("checkpoint")?;
    let source = on.path("data");
    let source = source.display();
    on.shell(&format!(
        "until cp -a {source} {directory}; do rm -r {directory}; done; rm {directory}/postmaster.pid"
    ))
    .map(drop)
}

#[test]
#[ignore = "make test-postgres"]
fn a_crashed_primary_that_was_started_by_hand_is_still_rewound() -> Result<()> {
    Cluster::play(Layout::Debian, RELAXED, |cluster, client| {
        for (name, mode) in [("a", "fast"), ("b", "immediate")] {
            let (old, new) = (cluster.on(name), cluster.on(other(name)));
            // The fork is then deep in a WAL file. Until the slow link has carried that file up
            // to the fork, the old primary looks like a standby that streams and is well ahead.
            old.sql("select pg_switch_wal()")?;
            old.write_wal(&format!("shared_{name}"), 9)?;
            client.commits()?;
            new.shell("tc qdisc add dev eth0 root tbf rate 40mbit burst 64k latency 20ms")?;
            cluster.crash_ahead_of_standby(name)?;
            client.commits()?;
            old.pg_ctl("start")?;
            old.pg_ctl(&format!("stop -m {mode}"))?;

            let start = now();
            cluster.boot(name)?;
            eventually("it is rewound or vouched for", || {
                let vouched = cluster.has_said(name, start, "every acknowledged commit")?;
                Ok(vouched || !old.host.find("pg_rewind").is_empty())
            })?;
            new.shell("tc qdisc del dev eth0 root")?;
            cluster.protects(other(name))?;
            cluster.inflict(Fault::Switchover, other(name))?;
            client.finds_nothing_wrong()?;
            ensure!(old.sql(&format!("select to_regclass('unreplicated_{name}')"))? == "");
            ensure!(!cluster.has_said(name, start, "copying")?);
            cluster.protects(name)?;
            cluster.inflict(Fault::Switchover, name)?;
            cluster.protects(other(name))?;
        }
        Ok(())
    })
}

#[test]
#[ignore = "make test-postgres"]
fn what_an_old_primary_committed_by_hand_is_not_rewound_away() -> Result<()> {
    Cluster::play(Layout::Plain, RELAXED, |cluster, _| {
        let a = cluster.on("a");
        cluster.stop("a")?;
        cluster.reaches("b", "primary-alone")?;
        a.shell("rm /mnt/data/standby.signal")?;
        a.pg_ctl("start")?;
        a.sql("create table by_hand as select 7")?;
        a.pg_ctl("stop")?;
        let start = now();
        cluster.start("a")?;
        cluster.says("a", start, "may have taken writes")?;
        cluster.stop("a")?;
        a.pg_ctl("start")?;
        ensure!(a.sql("table by_hand")? == "7");
        a.pg_ctl("stop").map(drop)
    })
}

#[test]
#[ignore = "make test-postgres"]
fn a_standby_with_another_past_is_neither_vouched_for_nor_changed() -> Result<()> {
    Cluster::play(Layout::Debian, RELAXED, |cluster, client| {
        let (a, b) = (cluster.on("a"), cluster.on("b"));
        base_backup(a, "/mnt/backup")?;
        snapshot(a, "/mnt/snapshot")?;
        cluster.stop("b")?;
        let restore = |name: &str| {
            let source = a.path(name);
            b.shell(&format!(
                "rm -r /mnt/data && cp -a {} /mnt/data",
                source.display()
            ))
        };
        let write_by_hand = || {
            b.write_wal("by_hand", 1)?;
            b.pg_ctl("stop")
        };
        let is_refused = |reason: &str| {
            b.as_owner("touch /mnt/data/standby.signal")?;
            let (before, start) = (b.fingerprint("data")?, now());
            cluster.start("b")?;
            cluster.says("b", start, reason)?;
            cluster.reaches("b", "stuck")?;
            cluster.reaches("a", "primary-alone")?;
            cluster.stop("b")?;
            ensure!(b.fingerprint("data")? == before, "its data was changed");
            Ok(())
        };

        // On a timeline of its own.
        b.pg_ctl("start")?;
        b.as_owner("pg_ctl promote -D /mnt/data")?;
        write_by_hand()?;
        is_refused(BRANCHED)?;

        // On the primary's timeline, and at first behind it.
        restore("snapshot")?;
        b.shell("rm /mnt/data/standby.signal")?;
        b.pg_ctl("start")?;
        write_by_hand()?;
        a.write_wal("further", 3)?;
        is_refused(BRANCHED)?;

        b.shell("rm -r /mnt/data")?;
        b.as_owner("initdb --no-sync /mnt/data")?;
        is_refused("another database system")?;

        // True copies of the primary catch up.
        for name in ["snapshot", "backup"] {
            restore(name)?;
            cluster.start("b")?;
            cluster.protects("a")?;
            cluster.stop("b")?;
        }
        cluster.start("b")?;
        cluster.protects("a")?;
        cluster.inflict(Fault::Switchover, "a")?;
        client.commits()
    })
}

#[test]
#[ignore = "make test-postgres"]
fn a_primary_restored_from_moments_ago_gives_way_to_what_its_standby_holds() -> Result<()> {
    Cluster::play(Layout::Plain, RELAXED, |cluster, client| {
        let a = cluster.on("a");
        snapshot(a, "/mnt/old")?;
        client.commits()?;
        cluster.crash(&["a", "b"])?;
        // As if no new stamp had fallen due since.
        a.shell("cd /mnt && cp -a data/safetimer.stamp old && rm -r data && mv old data")?;
        cluster.boot("b")?;
        cluster.boot("a")?;
        cluster.stays_down("a", client, "an old copy")?;
        cluster.stop("b")?;
        cluster.on("b").order("force --accept-data-loss")?;
        cluster.start("b")
    })
}

#[test]
#[ignore = "make test-postgres"]
fn a_standby_does_not_follow_a_restored_primary_that_has_kept_its_timeline() -> Result<()> {
    let cluster = Cluster::installed(Layout::Plain, RELAXED)?;
    cluster.explain(|| {
        let a = cluster.on("a");
        cluster.start_every_host("--standby-reads")?;
        cluster.stop("b")?;
        cluster.reaches("a", "primary-alone")?;
        cluster.stop("a")?;
        a.shell("cd /mnt && mkdir old && cp -a data state old")?;
        cluster.start("a")?;
        cluster.start("b")?;
        cluster.protects("a")?;
        a.sql("insert into numbers values (1)")?;
        cluster.stop("b")?;
        cluster.stop("a")?;
        a.shell("cd /mnt && rm -r data state && mv old/* .")?;
        cluster.start("a")?;
        cluster.reaches("a", "primary-alone")?;
        a.write_wal("further", 1)?;
        cluster.start("b")?;
        cluster.reaches("b", "stuck")
    })
}

/// Gives the primary an archive with the timeline of a backup that somebody tried out.
fn archive_a_trial(cluster: &Cluster) -> Result<()> {
    let a = cluster.on("a");
    base_backup(a, "/mnt/trial")?;
    let pg_ctl = "pg_ctl -D /mnt/trial -l /mnt/log";
    a.as_owner("touch /mnt/trial/standby.signal")?;
    for action in ["start -o '-p 5433 -h \"\"'", "promote", "stop"] {
        a.as_owner(&format!("{pg_ctl} {action}"))?;
    }
    a.as_owner("mkdir /mnt/archive")?;
    a.shell("cp -a /mnt/trial/pg_wal/00000003* /mnt/archive")?;
    a.append(
        "postgresql.conf",
        "restore_command = 'cp /mnt/archive/%f %p'\n",
    )
}

#[test]
#[ignore = "make test-postgres"]
fn a_primary_that_followed_the_archive_when_started_by_hand_does_not_resume() -> Result<()> {
    let cluster = Cluster::installed(Layout::Plain, RELAXED)?;
    cluster.explain(|| {
        let a = cluster.on("a");
        cluster.start_first_host("")?;
        let client = Client::start(&cluster.lab, RELAXED.client_deadline)?;
        archive_a_trial(&cluster)?;
        a.sql("create table after_the_trial ()")?;
        cluster.crash(&["a"])?;
        // As `restore_command` leaves them. Crash recovery then prefers them to its own WAL.
        a.shell("cp -a /mnt/archive/* /mnt/data/pg_wal")?;
        a.pg_ctl("start -o '-h \"\" -c hot_standby=on'")?;
        eventually("it has followed the trial", || {
            Ok(a.shell("grep -q 'ready to accept read' /mnt/log").is_ok())
        })?;
        ensure!(a.sql("select to_regclass('after_the_trial') is null")? == "t");
        a.pg_ctl("stop")?;
        cluster.boot("a")?;
        cluster.stays_down("a", &client, "left its timeline")
    })
}

#[test]
#[ignore = "make test-postgres"]
fn a_timeline_that_a_restored_backup_left_in_the_archive_is_not_followed() -> Result<()> {
    Cluster::play(Layout::Plain, RELAXED, |cluster, client| {
        cluster.stop("b")?;
        cluster.reaches("a", "primary-alone")?;
        archive_a_trial(cluster)?;
        client.commits()?;
        cluster.crash(&["a"])?;
        cluster.boot("a")?;
        client.finds_nothing_wrong()?;
        cluster.start("b")?;
        cluster.protects("a")
    })
}
