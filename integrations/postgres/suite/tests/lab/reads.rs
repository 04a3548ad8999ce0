//! Standbys that serve reads.

use std::fs;

use anyhow::{Result, ensure};
use safetimer_lab::{Signal, now};

use crate::cluster::{Cluster, RELAXED, SERVICE};
use crate::eventually;
use crate::faults::Fault;
use crate::host::Layout;

fn ask(cluster: &Cluster, address: &str, statement: &str) -> Result<String> {
    // A standby that restarts is muted first, and never answers a client that was connecting.
    let psql = "timeout 10 psql -XAtq -U postgres";
    (cluster.on("w")).shell(&format!("{psql} -h {address} -c \"{statement}\""))
}

fn is_refused(cluster: &Cluster, address: &str, reason: &str) -> bool {
    ask(cluster, address, "select").is_err_and(|it| it.to_string().contains(reason))
}

#[test]
#[ignore = "make test-postgres"]
fn a_standby_serves_reads_with_its_lag_stated_but_never_through_the_service_address() -> Result<()>
{
    let cluster = Cluster::installed(Layout::Plain, RELAXED)?;
    cluster.explain(|| {
        let (a, b) = (cluster.on("a"), cluster.on("b"));
        let standby = b.host.address().to_string();
        cluster.start_every_host("--standby-reads")?;
        let write = |n: u32| {
            let applied = "set synchronous_commit = remote_apply";
            a.sql(&format!("{applied}; insert into numbers values ({n})"))
        };
        write(1)?;
        ensure!(ask(&cluster, &standby, "table numbers")? == "1");

        // It starts although it has less room than the primary, and is promoted with a reader on.
        cluster.stop("b")?;
        fs::write(b.path("data/postgresql.auto.conf"), "max_connections = 20")?;
        a.sql("alter role safetimer noreplication")?;
        cluster.start("b")?;
        cluster.reaches("b", "catching-up")?;
        ensure!(ask(&cluster, &standby, "select").is_err());
        a.sql("alter role safetimer replication")?;
        cluster.protects("a")?;

        b.signal("startup", Signal::SIGSTOP)?;
        a.sql("insert into numbers values (2)")?;
        eventually("the lag has grown", || {
            let lag = cluster.status("a")?["hosts"][1]["replay_lag_seconds"].as_f64();
            Ok(lag > Some(1.0))
        })?;
        ensure!(a.order("status")?.contains("MB behind"));
        ensure!(ask(&cluster, &standby, "table numbers")? == "1");

        let start = now();
        cluster.inflict(Fault::KilledPostmaster, "a")?;
        cluster.says("b", start, "promoting")?;
        ensure!(is_refused(&cluster, SERVICE, "not the primary yet"));
        b.signal("startup", Signal::SIGCONT)?;
        cluster.protects("b")?;
        ensure!(ask(&cluster, SERVICE, "select count(*) from numbers")? == "2");
        Ok(())
    })
}

#[test]
#[ignore = "make test-postgres"]
fn a_standby_that_keeps_slots_serves_no_reads_unasked() -> Result<()> {
    Cluster::play(Layout::Plain, RELAXED, |cluster, _| {
        let (a, b) = (cluster.on("a"), cluster.on("b"));
        a.sql("select pg_create_physical_replication_slot('backup', true)")?;
        let standby = b.host.address().to_string();
        eventually("it says why it refuses", || {
            Ok(is_refused(cluster, &standby, "`standby_reads` is off"))
        })?;
        cluster.protects("a")?;
        ensure!(b.sql("select").is_err());
        Ok(())
    })
}

#[test]
#[ignore = "make test-postgres"]
fn the_metrics_are_served() -> Result<()> {
    Cluster::play(Layout::Plain, RELAXED, |cluster, _| {
        let a = cluster.on("a");
        a.refuses("metrics --listen 7470", "IP:PORT")?;
        let serve = crate::host::recipe("metrics --listen 127.0.0.1:7470");
        let _exporter = a.host.spawn(&a.command(&serve))?;
        let shows = |line: &str| {
            let scrape = "curl -fs --noproxy '*' http://127.0.0.1:7470/metrics";
            eventually(line, || {
                Ok(a.shell(scrape).is_ok_and(|it| it.contains(line)))
            })
        };
        shows("safetimer_postgres_protected{role=\"postgres\"} 1")?;
        cluster.stop("b")?;
        shows("safetimer_postgres_protected{role=\"postgres\"} 0")
    })
}

#[test]
#[ignore = "make test-postgres"]
fn max_connections_is_lowered_on_every_host_by_a_full_restart() -> Result<()> {
    let cluster = Cluster::installed(Layout::Debian, RELAXED)?;
    cluster.explain(|| {
        cluster.start_every_host("--standby-reads")?;
        for name in ["b", "a"] {
            cluster.stop(name)?;
            (cluster.on(name)).append("postgresql.conf", "max_connections = 60\n")?;
        }
        cluster.start("a")?;
        cluster.start("b")?;
        cluster.protects("a")?;
        ensure!(cluster.on("b").sql("show max_connections")? == "60");
        Ok(())
    })
}
