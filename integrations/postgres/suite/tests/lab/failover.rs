//! Each fault, there and back, under numbered transactions; and the same checks with no protection.

use std::time::Duration;

use anyhow::{Result, ensure};
use safetimer_lab::{Signal, now};

use crate::client::Client;
use crate::cluster::{Cluster, DEFAULTS, RELAXED, SERVICE, other};
use crate::eventually;
use crate::faults::{Fault, POSTMASTER};
use crate::host::Layout;

const FAULTS: [Fault; 7] = [
    Fault::FrozenPostmaster,
    Fault::FrozenServer,
    Fault::FrozenHost,
    Fault::KilledPostmaster,
    Fault::CrashedHost,
    Fault::Partition,
    Fault::Switchover,
];

/// Returns each client's outage.
fn fail_over(
    cluster: &Cluster,
    clients: &[&Client],
    fault: Fault,
    from: &str,
) -> Result<Vec<Duration>> {
    let (start, to) = (now(), other(from));
    cluster.inflict(fault, from)?;
    cluster.says(to, start, "primary-alone")?;
    clients.iter().try_for_each(|client| client.commits())?;
    let outages = Vec::from_iter(clients.iter().map(|client| client.outage_since(start)));
    cluster.mend(fault, from)?;
    cluster.says(from, start, "rewinding")?;
    cluster.says(to, start, "its standby is in sync")?;
    cluster.protects(to)?;
    let promoted_again = cluster.has_said(from, start, "ready to accept connections")?;
    ensure!(!promoted_again, "{from} was primary again after {fault:?}");
    ensure!(!cluster.has_said(from, start, "copying")?);
    for client in clients {
        client.finds_nothing_wrong()?;
    }
    Ok(outages)
}

#[test]
#[ignore = "make test-postgres"]
fn every_fault_there_and_back_with_the_write_outage() -> Result<()> {
    Cluster::play(Layout::Debian, DEFAULTS, |cluster, client| {
        let plain = Client::start(&cluster.lab, 0.0)?;
        println!("\nWrite outage in ms, there and back");
        println!("{:18}{:>16}{:>16}", "", "with a deadline", "default client");
        for fault in FAULTS {
            let there = fail_over(cluster, &[client, &plain], fault, "a")?;
            let back = fail_over(cluster, &[client, &plain], fault, "b")?;
            let both = |i: usize| format!("{} {}", there[i].as_millis(), back[i].as_millis());
            println!("{:18}{:>16}{:>16}", format!("{fault:?}"), both(0), both(1));
        }
        println!("{:?}\n{:?}", client.audit()?, plain.audit()?);
        Ok(())
    })
}

#[test]
#[ignore = "make test-postgres"]
fn a_plain_cluster_fails_over_and_back() -> Result<()> {
    Cluster::play(Layout::Plain, RELAXED, |cluster, client| {
        fail_over(cluster, &[client], Fault::Partition, "a")?;
        fail_over(cluster, &[client], Fault::FrozenHost, "b").map(drop)
    })
}

#[test]
#[ignore = "make test-postgres"]
fn a_primary_shuts_down_cleanly_when_its_server_gets_the_sigterm_too() -> Result<()> {
    Cluster::play(Layout::Plain, RELAXED, |cluster, _| {
        let (start, a) = (now(), cluster.on("a"));
        // The postmaster acts on it first.
        a.signal(POSTMASTER, Signal::SIGTERM)?;
        cluster.says("a", start, "smart shutdown")?;
        a.signal("walsender", Signal::SIGTERM)?;
        cluster.stop("a")?;
        cluster.says("a", start, "database system is shut down")?;
        ensure!(!cluster.has_said("a", start, "immediate shutdown")?);
        cluster.start("a")?;
        cluster.protects("b")
    })
}

#[test]
#[ignore = "make test-postgres"]
fn a_primary_whose_disk_hangs_is_succeeded() -> Result<()> {
    Cluster::play(Layout::Plain, RELAXED, |cluster, client| {
        // Opening a pipe that nobody reads blocks, as a write to a hung disk does.
        let (start, a, next_stamp) = (now(), cluster.on("a"), "/mnt/data/safetimer.stamp.tmp");
        eventually("the pipe is in place", || {
            Ok(a.as_owner(&format!("mkfifo {next_stamp}")).is_ok())
        })?;
        cluster.says("a", start, "hangs, so the standby must take over")?;
        a.shell(&format!("rm {next_stamp}"))?;
        cluster.protects("b")?;
        client.commits()
    })
}

/// Stock streaming replication, and a script that promotes the standby in a partition.
#[test]
#[ignore = "make test-postgres"]
fn without_protection_commits_are_lost_and_reads_are_stale() -> Result<()> {
    let cluster = Cluster::installed(Layout::Plain, RELAXED)?;
    let (a, b) = (cluster.on("a"), cluster.on("b"));
    a.append(
        "postgresql.conf",
        "listen_addresses = '*'\nhot_standby = off\n",
    )?;
    a.append("pg_hba.conf", "host replication postgres samenet trust\n")?;
    let start = "runuser -u postgres -- pg_ctl start -D /mnt/data -l /mnt/log";
    a.shell(&format!("{start} && ip address add {SERVICE}/24 dev eth0"))?;
    a.sql("create table numbers (n bigint primary key)")?;
    let source = a.host.address();
    b.shell(&format!(
        "runuser -u postgres -- pg_basebackup -R -c fast -h {source} -D /mnt/data && {start}"
    ))?;
    let client = Client::start(&cluster.lab, 1.0)?;
    client.finds_nothing_wrong()?;

    cluster.lab.partition(&["a"])?;
    client.commits()?;
    b.shell("runuser -u postgres -- pg_ctl promote -D /mnt/data")?;
    a.shell(&format!("ip address del {SERVICE}/24 dev eth0"))?;
    b.shell(&format!("ip address add {SERVICE}/24 dev eth0"))?;
    let mut forget = std::process::Command::new("ip");
    cluster
        .lab
        .switch()
        .output(forget.args(["neigh", "flush", "all"]))?;
    client.commits()?;
    eventually("a read is stale", || Ok(client.audit()?.stale_reads > 0))?;
    let audit = client.audit()?;
    println!("Without protection: {audit:?}");
    ensure!(audit.lost > 0 && client.finds_nothing_wrong().is_err());
    Ok(())
}
