//! Replication slots follow the role.

use anyhow::{Result, ensure};
use safetimer_lab::now;

use crate::client::Client;
use crate::cluster::{Cluster, RELAXED};
use crate::eventually;
use crate::faults::Fault;
use crate::host::{Database, Layout};

const NAMES: &str = "select string_agg(slot_name, ' ' order by slot_name) \
                     from pg_replication_slots where slot_name !~ '^safetimer'";

/// Waits until the standby has been started with that slot, and lacks none.
pub fn carries(cluster: &Cluster, primary: &str, standby: &str, slot: &str) -> Result<()> {
    let copy = cluster.on(standby).path("data/pg_replslot").join(slot);
    eventually("the standby has the slot", || Ok(copy.exists()))?;
    cluster.protects(primary)?;
    eventually("it lacks none", || {
        Ok(!cluster.on(primary).order("status")?.contains("lacks"))
    })
}

fn take_changes(on: Database) -> Result<String> {
    on.sql(
        "select string_agg(substring(data from '[0-9]+$'), ' ') \
         from pg_logical_slot_get_changes('feed', null, null) where data ~ 'public.feed'",
    )
}

#[test]
#[ignore = "make test-postgres"]
fn a_physical_slot_follows_the_role_and_a_copy_keeps_no_wal_of_its_own() -> Result<()> {
    Cluster::play(Layout::Plain, RELAXED, |cluster, _| {
        let (a, b) = (cluster.on("a"), cluster.on("b"));
        a.sql("select pg_create_physical_replication_slot('backup', true)")?;
        carries(cluster, "a", "b", "backup")?;
        a.write_wal("filler", 1)?;
        let read_to = a.sql(
            "select end_lsn from pg_replication_slot_advance('backup', pg_current_wal_flush_lsn())",
        )?;
        // Each of these takes the standby a round, with no restart, and the advance came first.
        let start = now();
        for name in ["idle", "brief"] {
            a.sql(&format!(
                "select pg_create_physical_replication_slot('{name}')"
            ))?;
            carries(cluster, "a", "b", name)?;
        }
        a.sql("select pg_drop_replication_slot('brief')")?;
        let dropped = b.path("data/pg_replslot/brief");
        eventually("the copy has gone", || Ok(!dropped.exists()))?;
        ensure!(!cluster.has_said("b", start, "restarts")?);

        cluster.inflict(Fault::Switchover, "a")?;
        carries(cluster, "b", "a", "backup")?;
        ensure!(b.sql(NAMES)? == "backup idle");
        let kept_from = "select restart_lsn from pg_replication_slots where slot_name = 'backup'";
        ensure!(b.sql(kept_from)? == read_to);
        b.sql("select pg_drop_replication_slot('backup')")?;
        let dropped = a.path("data/pg_replslot/backup");
        eventually("the old primary drops it", || Ok(!dropped.exists()))
    })
}

#[test]
#[ignore = "make test-postgres"]
fn a_logical_slot_misses_no_change_through_failovers_and_restarts() -> Result<()> {
    let cluster = Cluster::installed(Layout::Plain, RELAXED)?;
    cluster.explain(|| {
        let (a, b) = (cluster.on("a"), cluster.on("b"));
        a.append("postgresql.conf", "wal_level = logical\n")?;
        cluster.start_every_host("")?;
        let client = Client::start(&cluster.lab, RELAXED.client_deadline)?;
        a.sql("create table feed (n int)")?;
        a.sql("select pg_create_logical_replication_slot('feed', 'test_decoding')")?;
        a.sql("insert into feed values (1)")?;
        ensure!(take_changes(a)? == "1");
        a.sql("insert into feed values (2)")?;
        carries(&cluster, "a", "b", "feed")?;
        // The row of 2 can now be decoded only with catalog rows that are dead.
        a.sql("alter table feed rename n to m; insert into feed values (3)")?;
        a.sql("vacuum")?;
        for name in ["one", "two"] {
            a.sql(&format!(
                "select pg_create_physical_replication_slot('{name}')"
            ))?;
            carries(&cluster, "a", "b", name)?;
        }

        cluster.crash(&["a"])?;
        client.commits()?;
        b.sql("insert into feed values (4)")?;
        let changes = take_changes(b)?;
        ensure!(changes == "2 3 4", "{changes}");

        // A lone primary comes back with it, and so does the old primary.
        b.sql("insert into feed values (5)")?;
        cluster.inflict(Fault::KilledPostmaster, "b")?;
        client.fails()?;
        client.commits()?;
        cluster.boot("a")?;
        carries(&cluster, "b", "a", "feed")?;
        cluster.inflict(Fault::Switchover, "b")?;
        cluster.reaches("b", "standby")?;
        a.sql("insert into feed values (6)")?;
        let changes = take_changes(a)?;
        ensure!(changes.ends_with("5 6"), "{changes}");
        client.finds_nothing_wrong().map(drop)
    })
}
