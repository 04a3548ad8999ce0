//! Replicas and subscribers of the operator's own, which follow the service address.

use anyhow::{Result, ensure};

use crate::client::Client;
use crate::cluster::{Cluster, RELAXED, SERVICE};
use crate::faults::Fault;
use crate::host::{Database, Layout};
use crate::{eventually, slots};

const LAST: &str = "select max(n) from numbers";

fn has_caught_up(replica: Database, primary: Database) -> Result<()> {
    let last = primary.sql(LAST)?;
    let found = format!("select n from numbers where n = {last}");
    eventually("the replica has caught up", || {
        Ok(replica.sql(&found).is_ok_and(|it| it == last))
    })
}

/// The primary crashes with a commit that its standby lacks, after `w` has had time to fetch it.
fn crash_with_a_commit_to_lose(cluster: &Cluster) -> Result<()> {
    let a = cluster.on("a");
    cluster.lab.cut(&[("a", "b"), ("b", "a")])?;
    a.sql("set synchronous_commit = local; insert into numbers values (-1)")?;
    let lost = a.sql("select pg_current_wal_flush_lsn()")?;
    let has_tried = format!(
        "select wait_event = 'SyncRep' or flush_lsn >= '{lost}' \
         from pg_stat_replication join pg_stat_activity activity using (pid) \
         where activity.usename = 'postgres'"
    );
    eventually("the sender has tried", || Ok(a.sql(&has_tried)? == "t"))?;
    cluster.crash(&["a"])?;
    cluster.reaches("b", "primary-alone")
}

fn play(setting: &str, story: impl FnOnce(&Cluster, &Client) -> Result<()>) -> Result<()> {
    let cluster = Cluster::installed(Layout::Plain, RELAXED)?;
    cluster.explain(|| {
        let a = cluster.on("a");
        a.append("postgresql.conf", setting)?;
        a.append("pg_hba.conf", "host replication postgres samenet trust\n")?;
        cluster.start_every_host("")?;
        let client = Client::start(&cluster.lab, RELAXED.client_deadline)?;
        story(&cluster, &client)?;
        client.finds_nothing_wrong().map(drop)
    })
}

#[test]
#[ignore = "make test-postgres"]
fn an_asynchronous_replica_follows_a_failover_and_a_switchover() -> Result<()> {
    play(
        "wal_retrieve_retry_interval = 200ms\nhot_standby_feedback = on\n",
        |cluster, client| {
            let (a, b, w) = (cluster.on("a"), cluster.on("b"), cluster.on("w"));
            let options = "-R -c fast -C -S report -D /mnt/data";
            w.as_owner(&format!("pg_basebackup -h {SERVICE} {options}"))?;
            w.pg_ctl("start")?;
            slots::carries(cluster, "a", "b", "report")?;
            has_caught_up(w, a)?;
            // A copy of the slot that kept the replica's feedback would hold vacuum back for good.
            a.sql("checkpoint")?;
            cluster.stop("b")?;
            cluster.start("b")?;
            cluster.protects("a")?;
            let then = a.sql("select pg_current_xact_id()")?;
            let pinned = format!(
                "select max(age(xmin)) >= age('{then}'::xid) from (select xmin from pg_replication_slots \
             union all select backend_xmin from pg_stat_replication) pins"
            );
            eventually("vacuum can go on", || Ok(a.sql(&pinned)? == "f"))?;
            slots::carries(cluster, "a", "b", "report")?;
            crash_with_a_commit_to_lose(cluster)?;
            client.commits()?;
            has_caught_up(w, b)?;
            cluster.boot("a")?;
            slots::carries(cluster, "b", "a", "report")?;
            cluster.inflict(Fault::Switchover, "b")?;
            client.commits()?;
            has_caught_up(w, a)
        },
    )
}

#[test]
#[ignore = "make test-postgres"]
fn a_subscriber_has_exactly_the_rows_of_the_successor() -> Result<()> {
    play("wal_level = logical\n", |cluster, client| {
        let (a, b, w) = (cluster.on("a"), cluster.on("b"), cluster.on("w"));
        w.create()?;
        w.append("postgresql.conf", "wal_retrieve_retry_interval = 200ms\n")?;
        w.pg_ctl("start")?;
        a.sql("create publication everything for table numbers")?;
        w.sql("create table numbers (n bigint primary key)")?;
        w.sql(&format!(
            "create subscription mirror connection 'host={SERVICE}' publication everything"
        ))?;
        slots::carries(cluster, "a", "b", "mirror")?;
        has_caught_up(w, a)?;
        eventually("the first copy is done", || {
            Ok(w.sql("select srsubstate from pg_subscription_rel")? == "r")
        })?;
        crash_with_a_commit_to_lose(cluster)?;
        client.commits()?;
        let last = b.sql(LAST)?;
        has_caught_up(w, b)?;
        let digest = format!("select count(*), sum(n) from numbers where n <= {last}");
        ensure!(w.sql(&digest)? == b.sql(&digest)?);
        Ok(())
    })
}
