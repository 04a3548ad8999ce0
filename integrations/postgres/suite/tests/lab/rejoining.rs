//! Data directories that cannot be taken at their word.

use anyhow::{Result, ensure};
use safetimer_lab::now;

use crate::cluster::{Cluster, RELAXED};
use crate::eventually;
use crate::faults::Fault;
use crate::host::Layout;

const RESTORE: &str = "rm -r /mnt/data && cp -a /mnt/old /mnt/data";

#[test]
#[ignore = "make test-postgres"]
fn an_old_copy_is_promoted_only_once_it_has_caught_up() -> Result<()> {
    Cluster::play(Layout::Debian, RELAXED, |cluster, client| {
        let (a, b) = (cluster.on("a"), cluster.on("b"));
        cluster.stop("b")?;
        b.shell("cp -a /mnt/data /mnt/old")?;
        cluster.start("b")?;
        cluster.protects("a")?;
        client.commits()?;
        cluster.crash(&["a", "b"])?;
        b.shell(RESTORE)?;
        cluster.boot("b")?;
        cluster.stays_down("b", client, "may have committed alone")?;
        cluster.boot("a")?;
        cluster.protects("a")?;
        cluster.inflict(Fault::Switchover, "a")?;
        cluster.protects("b")?;
        client.finds_nothing_wrong()?;

        // The last primary would resume by itself, but its data is no longer what it was.
        cluster.stop("a")?;
        cluster.reaches("b", "primary-alone")?;
        cluster.stop("b")?;
        b.shell("mv /mnt/data /mnt/good && cp -a /mnt/old /mnt/data")?;
        cluster.start("a")?;
        cluster.start("b")?;
        cluster.stays_down("b", client, "an old copy")?;
        cluster.stop("b")?;
        b.shell("rm -r /mnt/data && mv /mnt/good /mnt/data")?;
        cluster.start("b")?;
        cluster.protects("b")?;
        ensure!(a.kept_directories()?.is_empty());
        Ok(())
    })
}

#[test]
#[ignore = "make test-postgres"]
fn an_interrupted_rewind_ends_in_a_new_copy_and_the_old_data_is_kept() -> Result<()> {
    Cluster::play(Layout::Plain, RELAXED, |cluster, client| {
        // The kernel kills the real pg_rewind as it writes past 1 MiB of a file.
        let (a, bin) = (cluster.on("a"), crate::version::bin());
        a.shell(&format!(
            "mkdir /mnt/bin && ln -s {bin}/* /mnt/bin && rm /mnt/bin/pg_rewind && \
             printf '#!/bin/sh\\nexec prlimit --core=0 --fsize=1048576 {bin}/pg_rewind \"$@\"' \
             >/mnt/bin/pg_rewind && chmod 755 /mnt/bin /mnt/bin/pg_rewind && \
             sed -i 's|{bin}|/mnt/bin|' /mnt/postgres.toml"
        ))?;
        cluster.crash_ahead_of_standby("a")?;
        client.commits()?;
        let start = now();
        cluster.boot("a")?;
        cluster.says("a", start, "pg_rewind failed")?;
        cluster.crash(&["a", "b"])?;
        cluster.boot("a")?;
        cluster.stays_down("a", client, "needs a new copy")?;
        cluster.stop("a")?;
        a.refuses("force --accept-data-loss", "did not finish")?;

        cluster.start("a")?;
        cluster.boot("b")?;
        cluster.protects("b")?;
        ensure!(a.kept_directories()?.len() == 1);
        cluster.inflict(Fault::Switchover, "b")?;
        cluster.protects("a")
    })
}

#[test]
#[ignore = "make test-postgres"]
fn a_fenced_primary_is_a_standby_even_when_started_by_hand() -> Result<()> {
    Cluster::play(Layout::Debian, RELAXED, |cluster, client| {
        let a = cluster.on("a");
        cluster.crash(&["a"])?;
        cluster.reaches("b", "primary-alone")?;
        a.pg_ctl("start")?;
        ensure!(a.sql("select pg_is_in_recovery()")? == "t");
        let start = now();
        cluster.boot("a")?;
        cluster.says("a", start, "already runs")?;
        a.pg_ctl("stop")?;
        cluster.protects("b")?;
        client.commits()?;

        // A standby that is promoted by hand has left the primary's history. If that takes it long,
        // it is stopped first for not replicating, and comes back as a standby.
        let start = now();
        eventually("a has been promoted, and is refused", || {
            a.attempt("runuser -u postgres -- pg_ctl promote -t 5 -D /mnt/data")?;
            cluster.has_said("a", start, "may have taken writes")
        })?;
        client.commits()?;
        cluster.stop("a")?;
        cluster.clone_onto("a")?;
        cluster.protects("b")
    })
}

#[test]
#[ignore = "make test-postgres"]
fn a_standby_whose_wal_the_primary_has_recycled_takes_a_new_copy() -> Result<()> {
    Cluster::play(Layout::Plain, RELAXED, |cluster, _| {
        let a = cluster.on("a");
        cluster.stop("b")?;
        a.sql("alter system set wal_keep_size = 0")?;
        a.sql("select pg_reload_conf()")?;
        for table in ["one", "two", "three"] {
            a.write_wal(table, 1)?;
            a.sql("select pg_switch_wal()")?;
            a.sql("checkpoint")?;
        }
        cluster.start("b")?;
        cluster.protects("a")?;
        ensure!(cluster.on("b").kept_directories()?.len() == 1);
        Ok(())
    })
}

#[test]
#[ignore = "make test-postgres"]
fn an_old_primary_that_has_recycled_its_own_wal_takes_a_new_copy() -> Result<()> {
    Cluster::play(Layout::Plain, RELAXED, |cluster, _| {
        let a = cluster.on("a");
        a.sql("alter system set wal_keep_size = 0")?;
        a.sql("select pg_reload_conf()")?;
        cluster.lab.cut(&[("a", "b"), ("b", "a")])?;
        let churn = "select pg_logical_emit_message(false, '', ''), pg_switch_wal(); checkpoint;";
        a.sql(&churn.repeat(2))?;
        cluster.crash(&["a"])?;
        cluster.reaches("b", "primary-alone")?;
        let start = now();
        cluster.boot("a")?;
        cluster.says("a", start, "no longer has the WAL for a rewind")?;
        cluster.protects("b")?;
        ensure!(a.kept_directories()?.len() == 1);
        Ok(())
    })
}
