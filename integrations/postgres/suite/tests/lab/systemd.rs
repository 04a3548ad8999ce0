//! The manual's steps and the shipped unit, with a real systemd on each database host.

use std::fs;

use anyhow::{Result, ensure};
use safetimer_lab::{Container, Deployment, Host, Lab};

use crate::client::Client;
use crate::cluster::{RELAXED, SERVICE};
use crate::{binary, repository, version};

const SETTINGS: &str = "/etc/safetimer/postgres.toml";

/// A host with a running agent, and Debian's cluster stopped and disabled.
fn machine(host: &Host) -> Result<Container> {
    let system = Container::boot(host, &repository(""))?;
    fs::copy(binary(), system.path("/usr/bin/safetimer"))?;
    let (major, provide) = (version::major(), version::provide());
    system.sh(&format!(
        "cp /packages/packaging/systemd/* /lib/systemd/system
         install /packages/target/postgres/safetimer-postgres /usr/local/bin
         install -D -m 644 -t /usr/local/lib/systemd/system /packages/integrations/postgres/systemd/*
         mkdir /etc/safetimer
         {provide}
         rm -rf /etc/postgresql/* /var/lib/postgresql/* /var/lib/safetimer-postgres
         install -d -m 1777 /dev/shm
         systemd-tmpfiles --create postgresql-common.conf
         pg_createcluster {major} main --start-conf disabled -o shared_buffers=16MB -- --no-sync
         echo 'host postgres postgres samenet trust' >/tmp/rules
         cat /etc/postgresql/{major}/main/pg_hba.conf >>/tmp/rules
         cp /tmp/rules /etc/postgresql/{major}/main/pg_hba.conf"
    ))?;
    for file in ["safetimer.toml", "key"] {
        fs::copy(
            host.dir().join(file),
            system.path("/etc/safetimer").join(file),
        )?;
    }
    system.sh("systemctl daemon-reload; systemctl enable --now safetimer")?;
    Ok(system)
}

fn sql(system: &Container, statement: &str) -> Result<String> {
    system.sh(&format!(
        "cd /; runuser -u postgres -- {}/psql -XAtq -h /run/postgresql -c '{statement}'",
        version::bin()
    ))
}

fn protects(primary: &Container) -> Result<()> {
    primary.until(&format!(
        "ip address | grep -F {SERVICE}/ && safetimer-postgres status"
    ))
}

#[test]
#[ignore = "make test-postgres"]
fn the_unit_starts_reloads_hands_over_and_comes_back() -> Result<()> {
    let lab = Lab::builder().hosts(["a", "b", "w"]).queues(1).build()?;
    let hosts = Deployment::new(lab, binary());
    hosts.init("quorum", RELAXED.timeout)?;
    hosts.start_agent("w")?;
    let lab = &hosts.lab;
    let (a, b) = (machine(lab.host("a"))?, machine(lab.host("b"))?);
    ensure!(a.sh("systemd-analyze verify safetimer-postgres.service")? == "");

    let config = format!("/etc/postgresql/{}/main", version::major());
    let [first, second] = ["a", "b"].map(|name| lab.host(name).address());
    let rules = a.sh(&format!(
        "safetimer-postgres init {config} --hosts {first} {second} --address {SERVICE}/24 | tail -2
         sed -i 's/^stall_ms.*/stall_ms = {}/' {SETTINGS}",
        RELAXED.stall_ms
    ))?;
    fs::copy(a.path(SETTINGS), b.path(SETTINGS))?;
    for system in [&a, &b] {
        system.sh(&format!("echo '{rules}' >>{config}/pg_hba.conf"))?;
    }
    a.sh("systemctl enable --now safetimer-postgres")?;
    b.until("safetimer-postgres status | grep primary-alone")?;
    b.sh("safetimer-postgres clone; systemctl enable --now safetimer-postgres")?;
    protects(&a)?;
    sql(&a, "create table numbers (n bigint primary key)")?;
    let client = Client::start(lab, RELAXED.client_deadline)?;

    a.sh(&format!(
        "echo work_mem = 7MB >>{config}/postgresql.conf; systemctl reload safetimer-postgres"
    ))?;
    crate::eventually("it has reloaded", || Ok(sql(&a, "show work_mem")? == "7MB"))?;

    a.sh("systemctl stop safetimer-postgres")?;
    ensure!(a.sh("systemctl show --value -p Result safetimer-postgres")? == "success");
    a.sh("! pgrep -u postgres")?;
    a.sh("journalctl -u safetimer-postgres | grep 'database system is shut down'")?;
    client.finds_nothing_wrong()?;
    a.sh("systemctl start safetimer-postgres")?;
    protects(&b)?;

    b.sh("systemctl kill --kill-whom main -s KILL safetimer-postgres")?;
    protects(&a)?;
    client.finds_nothing_wrong()?;

    a.sh("safetimer switchover postgres")?;
    protects(&b)?;
    for system in [&a, &b] {
        system.sh("systemctl restart safetimer")?;
        system.until("safetimer-postgres status")?;
    }
    client.finds_nothing_wrong().map(drop)
}
