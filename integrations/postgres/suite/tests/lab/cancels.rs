//! A client that gives up on a commit is never told that it succeeded.

use anyhow::{Result, ensure};
use safetimer_lab::Signal;

use crate::cluster::{Cluster, RELAXED, Timing};
use crate::host::{Layout, psql};
use crate::{PATIENCE, eventually};

const WAITING: &str = "from pg_stat_activity where wait_event = 'SyncRep' and query ~ 'doubtful'";
const VISIBLE: &str = "select count(*) from doubtful";
const COMMITS: [&str; 4] = [
    "insert into doubtful values (1)",
    "do 'begin insert into doubtful values (2); commit; end'",
    "begin; insert into doubtful values (3); prepare transaction 'late'",
    "commit prepared 'doubtful'",
];

#[test]
#[ignore = "make test-postgres"]
fn a_cancelled_commit_closes_its_connection_and_stays_unseen() -> Result<()> {
    let cluster = Cluster::installed(
        Layout::Plain,
        Timing {
            stall_ms: 10_000,
            ..RELAXED
        },
    )?;
    cluster.explain(|| {
        let (a, b) = (cluster.on("a"), cluster.on("b"));
        a.append("postgresql.conf", "max_prepared_transactions = 2\n")?;
        cluster.start_every_host("")?;
        a.sql("create table doubtful (n int)")?;
        a.sql("begin; insert into doubtful values (4); prepare transaction 'doubtful'")?;
        let timed_out = a.attempt(&psql(
            "set statement_timeout = 50; insert into doubtful select 0 from pg_sleep(60)",
        ))?;
        ensure!(String::from_utf8(timed_out.stderr)?.contains("due to statement timeout"));

        // A procedure must not go on once its commit has ended.
        a.sql("create table steps (n int)")?;
        b.signal("walreceiver", Signal::SIGSTOP)?;
        let procedure =
            "do 'begin for n in 1..9 loop insert into steps values (n); commit; end loop; end'";
        let lost = a.attempt(&format!(
            "PGOPTIONS=--statement_timeout=300 {}",
            psql(procedure)
        ))?;
        b.signal("walreceiver", Signal::SIGCONT)?;
        ensure!(lost.status.code() == Some(2));
        eventually("it has ended", || {
            Ok(a.sql("select count(*) from pg_stat_activity where query like 'do %'")? == "0")
        })?;
        ensure!(a.sql("select count(*) from steps")? == "1");
        cluster.protects("a")?;

        // The standby can then neither confirm a commit nor end.
        cluster.lab.cut(&[("a", "b"), ("b", "a")])?;
        let writers = COMMITS.iter().map(|it| a.host.spawn(&a.command(&psql(it))));
        let writers = writers.collect::<Result<Vec<_>>>()?;
        let all_wait = || Ok(a.sql(&format!("select count(*) {WAITING}"))? == "4");
        eventually("the commits wait", all_wait)?;
        a.sql(&format!("select pg_cancel_backend(pid) {WAITING}"))?;
        for (writer, commit) in writers.iter().zip(COMMITS) {
            ensure!(
                writer.wait(PATIENCE)?.code() == Some(2),
                "`{commit}` did not lose its connection"
            );
        }
        ensure!(all_wait()? && a.sql(VISIBLE)? == "0");

        // These would have been lost.
        cluster.crash(&["a"])?;
        cluster.reaches("b", "primary-alone")?;
        ensure!(b.sql(VISIBLE)? == "0");
        Ok(())
    })
}
