//! WAL that the archive, or a host that rejoins, still needs.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use anyhow::{Result, ensure};
use safetimer_lab::now;

use crate::cluster::{Cluster, RELAXED};
use crate::eventually;
use crate::faults::Fault;
use crate::host::Layout;

#[test]
#[ignore = "make test-postgres"]
fn the_archive_has_every_file_after_a_failover_and_a_switchover() -> Result<()> {
    let (cluster, archive) = (
        Cluster::installed(Layout::Plain, RELAXED)?,
        tempfile::tempdir()?,
    );
    fs::set_permissions(&archive, fs::Permissions::from_mode(0o777))?;
    let (a, to) = (cluster.on("a"), archive.path().display());
    cluster.explain(|| {
        let command = format!("test ! -e /mnt/held && test ! -f {to}/%f && cp %p {to}/%f");
        a.append(
            "postgresql.conf",
            &format!("archive_mode = on\narchive_command = '{command}'\n"),
        )?;
        cluster.start_every_host("")?;
        let mut finished = Vec::new();
        let mut finish_file = |host| {
            let on = cluster.on(host);
            on.sql(&format!(
                "insert into numbers values ({})",
                now().as_nanos()
            ))?;
            finished.push(on.sql("select pg_walfile_name(pg_switch_wal())")?);
            // This commit shows that the standby has all of it.
            on.sql(&format!(
                "insert into numbers values ({})",
                now().as_nanos()
            ))?;
            anyhow::Ok(finished.clone())
        };
        let has_all = |names: Vec<String>| {
            eventually("all is archived", || {
                Ok(names.iter().all(|it| archive.path().join(it).exists()))
            })
        };
        has_all(finish_file("a")?)?;
        fs::write(a.path("held"), "")?;
        let stored_unknown_to_b = finish_file("a")?.remove(1);
        a.shell(&format!("cp /mnt/data/pg_wal/{stored_unknown_to_b} {to}"))?;
        finish_file("a")?;
        // The archive stays down until `a` has been rewound, and so has copied the marks of `b`.
        let held_on_b = cluster.on("b").path("held");
        fs::write(&held_on_b, "")?;
        cluster.crash_ahead_of_standby("a")?;
        fs::remove_file(a.path("held"))?;
        cluster.boot("a")?;
        cluster.protects("b")?;
        fs::remove_file(held_on_b)?;
        has_all(finish_file("b")?)?;

        finish_file("b")?;
        cluster.inflict(Fault::Switchover, "b")?;
        cluster.protects("a")?;
        has_all(finish_file("a")?)
    })
}

#[test]
#[ignore = "make test-postgres"]
fn a_rewind_whose_wal_has_gone_ends_in_a_new_copy() -> Result<()> {
    Cluster::play(Layout::Plain, RELAXED, |cluster, _| {
        let b = cluster.on("b");
        cluster.crash_ahead_of_standby("a")?;
        b.sql("alter system set wal_keep_size = 0")?;
        b.sql("select pg_reload_conf()")?;
        for round in 0..4 {
            b.write_wal(&format!("later_{round}"), 1)?;
            b.sql("select pg_switch_wal()").and(b.sql("checkpoint"))?;
        }
        b.sql("alter system reset wal_keep_size")?;
        b.sql("select pg_reload_conf()")?;
        let start = now();
        cluster.boot("a")?;
        cluster.says("a", start, "no longer has the WAL")?;
        cluster.protects("b")?;
        ensure!(cluster.on("a").kept_directories()?.len() == 1);
        Ok(())
    })
}
