//! Stored settings that would let a commit pass the standby by.

use anyhow::{Result, ensure};

use crate::cluster::{Cluster, RELAXED};
use crate::faults::Fault;
use crate::host::{Layout, psql};
use crate::{PATIENCE, eventually};

const PROMISE: &str = "select current_setting('synchronous_commit'), current_setting('fsync'), \
                       current_setting('full_page_writes'), \
                       current_setting('synchronous_standby_names') <> ''";
const KEPT: &str = "on|on|on|t";

#[test]
#[ignore = "make test-postgres"]
fn no_stored_setting_lets_a_commit_be_acknowledged_and_lost() -> Result<()> {
    Cluster::play(Layout::Plain, RELAXED, |cluster, _| {
        let (a, b) = (cluster.on("a"), cluster.on("b"));
        for scope in [
            "database postgres",
            "role all",
            "role postgres",
            "role postgres in database postgres",
            "system",
        ] {
            a.sql(&format!("alter {scope} set synchronous_commit = local"))?;
        }
        a.sql("alter system set fsync = off")?;
        a.sql("alter system set synchronous_standby_names = ''")?;
        let more = "full_page_writes = off\nsynchronous_standby_names = ''";
        a.shell(&format!("echo \"{more}\" >/mnt/data/more.conf"))?;
        a.append("postgresql.conf", "include 'more.conf'\nwork_mem = 7MB\n")?;
        a.sql("select pg_reload_conf()")?;
        eventually("it has reloaded", || Ok(a.sql("show work_mem")? == "7MB"))?;
        let body = "language sql set synchronous_commit = off as 'insert into numbers values";
        a.sql(&format!("create function f() returns void {body} (-1)'"))?;
        a.sql(&format!("create procedure p() {body} (-2)'"))?;
        cluster.protects("a")?;

        cluster.lab.cut(&[("a", "b"), ("b", "a")])?;
        let statements = [
            "select f() /* weak */",
            "call p() /* weak */",
            "insert into numbers values (-3) /* weak */",
            "reset all; insert into numbers values (-4) /* weak */",
        ];
        let spawn = |statement| a.host.spawn(&a.command(&psql(statement)));
        let writers = Result::<Vec<_>>::from_iter(statements.map(spawn))?;
        let waiting =
            "select count(*) from pg_stat_activity where wait_event = 'SyncRep' and query ~ 'weak'";
        eventually("every commit waits", || {
            for writer in &writers {
                ensure!(writer.status()?.is_none(), "a commit did not wait");
            }
            Ok(a.sql(waiting)? == "4")
        })?;
        cluster.lab.partition(&["a"])?;
        cluster.reaches("b", "primary-alone")?;
        cluster.lab.heal()?;
        for writer in &writers {
            ensure!(!writer.wait(PATIENCE)?.success());
        }
        cluster.protects("b")?;
        ensure!(b.sql(PROMISE)? == KEPT);

        // This time they are there from the start.
        b.sql("alter system set synchronous_standby_names = 'nobody'")?;
        b.sql("select pg_reload_conf()")?;
        cluster.stop("a")?;
        cluster.stop("b")?;
        cluster.start("b")?;
        cluster.start("a")?;
        cluster.protects("b")?;
        ensure!(b.sql(PROMISE)? == KEPT);
        Ok(())
    })
}

#[test]
#[ignore = "make test-postgres"]
fn clients_and_libraries_keep_their_settings_but_subscriptions_wait() -> Result<()> {
    Cluster::play(Layout::Plain, RELAXED, |cluster, _| {
        let (a, b) = (cluster.on("a"), cluster.on("b"));
        let show = "show synchronous_commit";
        ensure!(a.sql(&format!("set synchronous_commit = off; {show}"))? == "off");
        let options = "export PGOPTIONS='-c synchronous_commit=local'";
        ensure!(a.shell(&format!("{options}; {}", psql(show)))? == "local");

        a.write_wal("wide", 2)?;
        let in_workers = a.sql(
            "set parallel_setup_cost = 0; set parallel_tuple_cost = 0; \
             set min_parallel_table_scan_size = 0; explain analyze select count(*) from wide",
        )?;
        ensure!(in_workers.contains("Workers Launched: 2"), "{in_workers}");

        // The recipe's own sessions must withstand what is stored for others.
        a.sql("alter role safetimer set statement_timeout = 1")?;
        let library = "shared_preload_libraries = 'auto_explain'\nwal_level = logical\n";
        cluster.stop("b")?;
        std::fs::write(b.path("data/postgresql.auto.conf"), library)?;
        cluster.start("b")?;
        cluster.protects("a")?;
        cluster.inflict(Fault::Switchover, "a")?;
        cluster.protects("b")?;
        ensure!(b.sql("show auto_explain.log_min_duration")? == "-1");
        ensure!(b.sql(PROMISE)? == KEPT);

        // A subscription stores a setting too, which is `off` unless it is given.
        let publish = |statement: &str| b.shell(&format!("{} source", psql(statement)));
        b.sql("create database source")?;
        publish("create table feed (n int); create publication feed for table feed")?;
        publish("select pg_create_logical_replication_slot('feed', 'pgoutput')")?;
        b.sql(
            "create table feed (n int, mode text default current_setting('synchronous_commit'))",
        )?;
        b.sql(
            "create subscription feed connection 'host=/mnt dbname=source' publication feed \
             with (create_slot = false, copy_data = false)",
        )?;
        publish("insert into feed values (1)")?;
        eventually("the row has come", || Ok(!b.sql("table feed")?.is_empty()))?;
        ensure!(b.sql("select mode from feed")? == "on");
        Ok(())
    })
}
