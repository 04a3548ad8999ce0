//! A client with default settings learns at once that the primary has gone.

use anyhow::{Result, ensure};
use safetimer_lab::Process;

use crate::cluster::{Cluster, RELAXED, SERVICE};
use crate::host::Layout;
use crate::{PATIENCE, eventually};

fn psql(cluster: &Cluster, statement: &str) -> Result<Process> {
    let on = cluster.on("w");
    let script = format!("exec psql -X -h {SERVICE} -U postgres -c '{statement}'");
    on.host.spawn(&on.command(&script))
}

#[test]
#[ignore = "make test-postgres"]
fn a_waiting_psql_fails_when_the_primarys_host_crashes() -> Result<()> {
    Cluster::play(Layout::Plain, RELAXED, |cluster, _| {
        let waiting = psql(cluster, "select pg_sleep(3600)")?;
        let sleepers = "select count(*) from pg_stat_activity where wait_event = 'PgSleep'";
        eventually("the query runs", || {
            Ok(cluster.on("a").sql(sleepers)? == "1")
        })?;
        // Only a reset can end the wait: `a` says no goodbye, and keepalives begin after two hours.
        cluster.lab.host("a").isolate()?;
        cluster.crash(&["a"])?;
        waiting.wait_for_text("server closed the connection unexpectedly", PATIENCE)?;
        ensure!(waiting.wait(PATIENCE)?.code() == Some(2));

        cluster.reaches("b", "primary-alone")?;
        let next = psql(cluster, "insert into numbers values (0)")?;
        next.wait_for_text("INSERT 0 1", PATIENCE).map(drop)
    })
}
