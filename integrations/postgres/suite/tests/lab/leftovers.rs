//! What operators, restores and the server itself leave in the configuration and in pg_wal.

use std::fs;

use anyhow::{Result, ensure};
use safetimer_lab::now;

use crate::client::Client;
use crate::cluster::{Cluster, RELAXED};
use crate::faults::Fault;
use crate::host::{Database, Layout};
use crate::{eventually, version};

#[test]
#[ignore = "make test-postgres"]
fn the_standby_comes_and_goes_while_the_primarys_files_are_broken() -> Result<()> {
    Cluster::play(Layout::Debian, RELAXED, |cluster, client| {
        let a = cluster.on("a");
        let main = format!("{}/postgresql.conf", a.config_dir());
        for (file, mistake) in [
            (main.as_str(), "wrok_mem = 7MB\n"),
            (main.as_str(), "work_mem = '7MB\ninclude 'absent'\n"),
            ("data/postgresql.auto.conf", "work_mem = = 7MB\n"),
        ] {
            let good = fs::read_to_string(a.path(file))?;
            fs::write(a.path(file), format!("{good}{mistake}"))?;
            let start = now();
            cluster.stop("b")?;
            cluster.says("a", start, "commits alone")?;
            client.commits()?;
            cluster.start("b")?;
            cluster.protects("a")?;
            let waiting = "select bool_or(wait_event = 'SyncRep') from pg_stat_activity";
            ensure!(a.sql("select sync_state from pg_stat_replication")? == "sync");
            eventually("commits wait for it", || Ok(a.sql(waiting)? == "t"))?;
            fs::write(a.path(file), good)?;
        }
        // The server's commands are not given the module.
        a.sql("copy (select) to program 'cat; env >/mnt/environment'")?;
        ensure!(!fs::read_to_string(a.path("environment"))?.contains("/proc/self/fd"));
        cluster.crash(&["a"])
    })
}

#[test]
#[ignore = "make test-postgres"]
fn the_targets_of_an_old_restore_are_ignored() -> Result<()> {
    let cluster = Cluster::installed(Layout::Plain, RELAXED)?;
    cluster.explain(|| {
        let a = cluster.on("a");
        a.append(
            "postgresql.conf",
            "recovery_target = immediate\nrecovery_target_time = '2020-01-01'\n\
             recovery_target_lsn = '0/1'\nrecovery_target_name = old\nrecovery_target_xid = 3\n\
             recovery_target_action = promote\n",
        )?;
        cluster.start_every_host("")?;
        let client = Client::start(&cluster.lab, RELAXED.client_deadline)?;
        cluster.crash_ahead_of_standby("a")?;
        a.as_owner("touch /mnt/data/recovery.signal")?;
        cluster.boot("a")?;
        cluster.protects("b")?;
        ensure!(a.kept_directories()?.is_empty());
        client.finds_nothing_wrong().map(drop)
    })
}

/// Makes the first segment in the directory's own order one of zeros.
fn preallocate(on: Database, timeline: u32) -> Result<()> {
    let wal = on.path("data/pg_wal");
    let mut added = Vec::new();
    for number in 0x100..0x2000 {
        let name = format!("{timeline:08X}{:08X}{:08X}", number >> 8, number & 0xFF);
        fs::File::create(wal.join(&name))?.set_len(16 << 20)?;
        added.push(name);
        let mut names = fs::read_dir(&wal)?.flatten().map(|it| it.file_name());
        let first = names.find(|it| it.len() == 24).unwrap_or_default();
        if added.iter().any(|it| first == **it) {
            break;
        }
    }
    on.shell("chown -R postgres: /mnt/data/pg_wal").map(drop)
}

#[test]
#[ignore = "make test-postgres"]
fn a_preallocated_segment_does_not_hide_the_wal() -> Result<()> {
    Cluster::play(Layout::Plain, RELAXED, |cluster, _| {
        cluster.stop("a")?;
        cluster.reaches("b", "primary-alone")?;
        preallocate(cluster.on("a"), 2)?;
        let start = now();
        cluster.start("a")?;
        cluster.protects("b")?;
        ensure!(!cluster.has_said("a", start, "pg_waldump")?);
        Ok(())
    })
}

fn plant_history(on: Database, timeline: u32, parent: u32, fork: &str) -> Result<()> {
    let wal = on.path("data/pg_wal");
    let past = fs::read_to_string(wal.join(format!("{parent:08X}.history")))?;
    let path = wal.join(format!("{timeline:08X}.history"));
    fs::write(path, format!("{past}{parent}\t{fork}\tanother server\n"))?;
    on.shell("chown -R postgres: /mnt/data/pg_wal").map(drop)
}

#[test]
#[ignore = "make test-postgres"]
fn the_last_primary_resumes_past_the_history_files_of_other_servers() -> Result<()> {
    Cluster::play(Layout::Plain, RELAXED, |cluster, client| {
        let a = cluster.on("a");
        let here = || a.sql("select pg_current_wal_flush_lsn()");
        cluster.stop("b")?;
        client.commits()?;
        let before_checkpoint = here()?;
        a.sql("checkpoint")?;
        client.commits()?;
        // The server would accept this fork, and leave the later commits behind.
        let after_checkpoint = here()?;
        client.commits()?;
        cluster.crash(&["a"])?;
        plant_history(a, 3, 2, &after_checkpoint)?;
        plant_history(a, 4, 2, &before_checkpoint)?;
        fs::write(a.path("data/pg_wal/00000005.history"), "damaged\n")?;
        cluster.boot("a")?;
        client.finds_nothing_wrong()?;

        // Nor do they keep a standby out.
        plant_history(cluster.on("b"), 9, 2, "0/1")?;
        cluster.start("b")?;
        cluster.protects("a")?;
        cluster.inflict(Fault::Switchover, "a")?;
        cluster.protects("b")
    })
}

#[test]
#[ignore = "make test-postgres"]
fn no_history_file_hides_a_promotion_by_hand() -> Result<()> {
    Cluster::play(Layout::Debian, RELAXED, |cluster, _| {
        let b = cluster.on("b");
        let is_refused = || {
            let start = now();
            cluster.start("b")?;
            cluster.says("b", start, "has been a primary by itself")?;
            cluster.stop("b")
        };
        cluster.stop("b")?;
        b.shell("cp -a /mnt/data/global/pg_control /mnt/control")?;
        b.pg_ctl("start")?;
        b.as_owner("pg_ctl promote -D /mnt/data")?;
        b.write_wal("by_hand", 1)?;
        b.pg_ctl("stop -m immediate")?;
        b.as_owner("touch /mnt/data/standby.signal")?;
        plant_history(b, 4, 2, "FF/0")?;
        is_refused()?;

        // Now only its WAL tells.
        b.shell("cp -a /mnt/control /mnt/data/global/pg_control")?;
        is_refused()
    })
}

#[test]
#[ignore = "make test-postgres"]
fn programs_of_an_unsupported_version_are_not_run() -> Result<()> {
    Cluster::play(Layout::Plain, RELAXED, |cluster, _| {
        let (b, bin) = (cluster.on("b"), version::bin());
        cluster.stop("b")?;
        b.shell(&format!(
            "mkdir -m 755 /mnt/bin && ln -s {bin}/* /mnt/bin && rm /mnt/bin/postgres && \
             sed -i 's|{bin}|/mnt/bin|' /mnt/postgres.toml"
        ))?;
        let install = |script: &str| {
            fs::write(b.path("bin/next"), format!("#!/bin/sh\n{script}\n"))?;
            b.shell("chmod 755 /mnt/bin/next && mv /mnt/bin/next /mnt/bin/postgres")
        };
        let too_new = "echo 'postgres (PostgreSQL) 19beta1'";
        install(too_new)?;
        b.refuses("run", "only 14 to 18")?;

        // They are replaced under a running unit.
        install(&format!("exec {bin}/postgres \"$@\""))?;
        cluster.start("b")?;
        cluster.protects("a")?;
        install(too_new)?;
        let start = now();
        cluster.inflict(Fault::KilledPostmaster, "b")?;
        cluster.says("b", start, "only 14 to 18")
    })
}
