//! Servers that have much WAL to replay before they can be primary.

use anyhow::{Result, ensure};
use safetimer_lab::{Signal, now};

use crate::cluster::{Cluster, RELAXED};
use crate::host::{Database, Layout, ROWS_PER_MEGABYTE};

const MEGABYTES: u32 = 200;
const REPLAYER: &str = "startup";

fn has_every_row(on: Database, table: &str) -> Result<()> {
    let rows: u32 = on.sql(&format!("select count(*) from {table}"))?.parse()?;
    ensure!(rows == MEGABYTES * ROWS_PER_MEGABYTE, "{rows} rows");
    Ok(())
}

#[test]
#[ignore = "make test-postgres"]
fn a_lone_primary_comes_back_however_long_replay_takes() -> Result<()> {
    Cluster::play(Layout::Plain, RELAXED, |cluster, client| {
        let a = cluster.on("a");
        cluster.stop("b")?;
        cluster.reaches("a", "primary-alone")?;
        a.write_wal("bulk", MEGABYTES)?;
        cluster.crash(&["a"])?;
        let start = now();
        cluster.boot("a")?;

        // Replay then outlasts the watchdog and the lease.
        cluster.says("a", start, "redo starts")?;
        a.signal(REPLAYER, Signal::SIGSTOP)?;
        let held = now();
        cluster.stays_down("a", client, "replaying its WAL")?;
        (cluster.on("b")).refuses("force --accept-data-loss", "needs no force")?;
        a.signal(REPLAYER, Signal::SIGCONT)?;
        cluster.reaches("a", "primary-alone")?;
        ensure!(
            !cluster.has_said("a", held, "starting PostgreSQL")?,
            "it started anew"
        );
        has_every_row(a, "bulk")?;
        cluster.start("b")?;
        cluster.protects("a")
    })
}

#[test]
#[ignore = "make test-postgres"]
fn a_standby_with_a_backlog_is_promoted_even_if_it_crashes_on_the_way() -> Result<()> {
    Cluster::play(Layout::Plain, RELAXED, |cluster, client| {
        for (from, to, crashes) in [("a", "b", false), ("b", "a", true)] {
            let (old, new, table) = (cluster.on(from), cluster.on(to), format!("bulk_{from}"));
            new.signal(REPLAYER, Signal::SIGSTOP)?;
            old.write_wal(&table, MEGABYTES)?;
            client.commits()?;
            cluster.crash(&[from])?;
            cluster.stays_down(to, client, "replaying")?;
            if crashes {
                cluster.crash(&[to])?;
                cluster.boot(to)?;
            } else {
                new.signal(REPLAYER, Signal::SIGCONT)?;
            }
            cluster.reaches(to, "primary-alone")?;
            has_every_row(new, &table)?;
            client.finds_nothing_wrong()?;
            cluster.boot(from)?;
            cluster.protects(to)?;
        }
        Ok(())
    })
}
