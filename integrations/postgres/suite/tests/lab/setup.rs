//! Putting the recipe in, and taking it out.

use std::fs;

use anyhow::{Result, ensure};
use safetimer_lab::{Signal, now};

use crate::client::Client;
use crate::cluster::{Cluster, RELAXED};
use crate::host::Layout;
use crate::{eventually, version};

#[test]
#[ignore = "make test-postgres"]
fn an_existing_database_is_adopted_and_given_back() -> Result<()> {
    let cluster = Cluster::installed(Layout::Debian, RELAXED)?;
    cluster.explain(|| {
        let (a, b) = (cluster.on("a"), cluster.on("b"));
        a.pg_ctl("start")?;
        a.sql("create table earlier as select 7; create unlogged table scratch ()")?;
        a.refuses(&cluster.init_arguments(), "already runs")?;
        a.pg_ctl("stop")?;
        a.refuses(&cluster.init_arguments(), "unlogged")?;
        cluster.start_first_host("--empty-unlogged")?;
        b.refuses(&cluster.init_arguments(), "needs `clone`")?;
        let client = Client::start(&cluster.lab, 1.0)?;

        // A new host has a cluster of its own, which is neither promoted nor replaced.
        let start = now();
        cluster.start("b")?;
        cluster.says("b", start, "no copy of the database yet")?;
        b.refuses("clone", "stop safetimer-postgres.service")?;
        cluster.agent("a").kill()?;
        cluster.says("a", start, "fenced")?;
        eventually("the server has gone", || {
            Ok(a.host.find("postgres: ").is_empty())
        })?;
        client.fails()?;
        cluster.stays_down("b", &client, "no copy of the database yet")?;
        cluster.start_agent("a")?;
        client.commits()?;
        cluster.stop("b")?;
        ensure!(b.kept_directories()?.is_empty());
        cluster.clone_onto("b")?;
        cluster.protects("a")?;
        ensure!(b.kept_directories()?.len() == 1);

        a.append("postgresql.conf", "work_mem = 7MB\n")?;
        cluster.with_service("a", |service| service.signal(Signal::SIGHUP))?;
        eventually("it has reloaded", || Ok(a.sql("show work_mem")? == "7MB"))?;
        let audit = client.finds_nothing_wrong()?;

        cluster.stop("b")?;
        cluster.stop("a")?;
        a.shell("rm /mnt/data/standby.signal /mnt/data/safetimer.stamp")?;
        a.pg_ctl("start")?;
        a.sql("drop owned by safetimer; drop role safetimer")?;
        ensure!(a.sql("table earlier")? == "7");
        ensure!(a.sql("select count(*) from numbers")?.parse::<usize>()? >= audit.acknowledged);
        Ok(())
    })
}

#[test]
#[ignore = "make test-postgres"]
fn a_failing_init_leaves_the_cluster_as_it_was() -> Result<()> {
    let cluster = Cluster::installed(Layout::Plain, RELAXED)?;
    let (a, init) = (cluster.on("a"), cluster.init_arguments());
    let nothing_is_left = || {
        let left = ["postgres.toml", "state", "data/standby.signal"].map(|it| a.path(it).exists());
        ensure!(left == [false; 3], "{left:?}");
        Ok(())
    };
    for (file, text, reason) in [
        ("PG_VERSION", "19\n", "only 14 to 18"),
        (
            "PG_VERSION",
            if version::major() == "15" {
                "16\n"
            } else {
                "15\n"
            },
            "the right --bin-dir",
        ),
        (
            "postgresql.auto.conf",
            "shared_preload_libraries = absent\n",
            "absent",
        ),
        (
            "postgresql.auto.conf",
            "wal_level = minimal\nmax_wal_senders = 0\n",
            "wal_level",
        ),
        (
            "postgresql.auto.conf",
            "unix_socket_directories = ''\n",
            "unix_socket_directories",
        ),
    ] {
        let path = a.path("data").join(file);
        let good = fs::read(&path)?;
        fs::write(&path, text)?;
        let before = a.fingerprint("data")?;
        a.refuses(&format!("{init} --bin-dir {}", version::bin()), reason)?;
        ensure!(a.fingerprint("data")? == before, "{text} changed the data");
        nothing_is_left()?;
        fs::write(&path, good)?;
    }

    // Its last statement fails.
    let rename = |from: &str, to: &str| {
        a.sql(&format!(
            "update pg_authid set rolname = '{to}' where rolname = '{from}'"
        ))
    };
    a.pg_ctl("start")?;
    rename("pg_read_all_stats", "renamed")?;
    a.pg_ctl("stop")?;
    a.refuses(&init, "pg_read_all_stats")?;
    nothing_is_left()?;
    a.pg_ctl("start")?;
    ensure!(a.sql("select pg_is_in_recovery(), to_regrole('safetimer')")? == "f|");
    rename("renamed", "pg_read_all_stats")?;
    a.pg_ctl("stop")?;
    a.order(&init).map(drop)
}

/// In the first release, a failing `init` left `standby.signal` behind.
#[test]
#[ignore = "make test-postgres"]
fn a_cluster_with_a_stray_standby_signal_is_adopted() -> Result<()> {
    let cluster = Cluster::installed(Layout::Debian, RELAXED)?;
    cluster.explain(|| {
        let a = cluster.on("a");
        let stray = || a.as_owner("touch /mnt/data/standby.signal");
        stray()?;
        a.pg_ctl("start")?;
        a.pg_ctl("stop")?;
        a.refuses(&cluster.init_arguments(), "remove its standby.signal")?;
        a.shell("rm /mnt/data/standby.signal")?;
        a.pg_ctl("start")?;
        a.sql("create table earlier as select 7")?;
        a.pg_ctl("stop")?;
        stray()?;
        cluster.start_first_host("")?;
        ensure!(a.sql("table earlier")? == "7");
        Ok(())
    })
}

#[test]
#[ignore = "make test-postgres"]
fn status_calls_no_mistyped_host_protection_and_warns_of_a_bare_majority() -> Result<()> {
    Cluster::play(Layout::Plain, RELAXED, |cluster, _| {
        let (a, path) = (cluster.on("a"), cluster.on("b").path("postgres.toml"));
        let good = fs::read_to_string(&path)?;
        for (right, wrong) in [(".100/24", ".10/24"), ("role = \"p", "role = \"")] {
            cluster.stop("b")?;
            fs::write(&path, good.replace(right, wrong))?;
            let start = now();
            cluster.start("b")?;
            cluster.says("b", start, "correct `role` or `address`")?;
            ensure!(a.order("status").is_err());
        }
        cluster.stop("b")?;
        fs::write(&path, good)?;
        cluster.start("b")?;
        cluster.protects("a")?;
        let warns = || Ok(a.order("status")?.contains("no majority would be left"));
        ensure!(!warns()?);
        cluster.stop_agent("w")?;
        eventually("status warns", warns)
    })
}
