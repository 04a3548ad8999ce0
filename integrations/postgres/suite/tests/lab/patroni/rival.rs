//! Patroni in synchronous mode, as fast as it can be made.

use std::fmt;
use std::fs;

use anyhow::{Context, Result};
use safetimer_lab::Process;
use serde_json::{Value, json};

use super::etcd;
use crate::cluster::{Cluster, other};
use crate::{PATIENCE, repository, version};

const LOOP_WAIT: u32 = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Patroni {
    version: &'static str,
    pub ttl: u32,
    retry_timeout: u32,
}

/// `_validate_and_adjust_timeouts` in its config.py raises anything lower to these.
pub const CURRENT: Patroni = Patroni {
    version: "4.1.6",
    ttl: 20,
    retry_timeout: 3,
};

/// Debian 12's version enforces no minimum. These are the least that obey Patroni's rule,
/// `loop_wait + 2 * retry_timeout <= ttl`. With a `retry_timeout` of 1, it never takes the lock.
pub const UNCHECKED: Patroni = Patroni {
    version: "3.0.2",
    ttl: 5,
    retry_timeout: 2,
};

/// For a pair that is frozen between its turns, which would time out its requests to etcd. Its cost
/// depends on `loop_wait`, which is the same.
pub const PATIENT: Patroni = Patroni {
    ttl: 300,
    retry_timeout: 120,
    ..CURRENT
};

impl fmt::Display for Patroni {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "Patroni {} (ttl {})", self.version, self.ttl)
    }
}

impl Patroni {
    /// Adopts the stopped cluster on `a`, and has `b` copy it. Returns the daemons, Patroni's first.
    pub fn start(self, cluster: &Cluster) -> Result<Vec<Process>> {
        let programs = repository("target/patroni");
        for name in cluster.names() {
            let source = programs.display();
            let mount = format!("mkdir /mnt/patroni && mount --bind '{source}' /mnt/patroni");
            (cluster.on(name).shell(&mount))
                .context("THE BENCHMARK CANNOT RUN: start it with `make bench-postgres`")?;
        }
        let members = etcd::start(cluster)?;
        let start = |name| {
            let (on, settings) = (cluster.on(name), self.settings(cluster, name));
            fs::write(on.path("patroni.yml"), settings.to_string())?;
            (on.host).spawn(&on.command(&self.script("patroni /mnt/patroni.yml")))
        };
        let first = start("a")?;
        first.wait_for_text("the leader with the lock", PATIENCE)?;
        Ok([first, start("b")?].into_iter().chain(members).collect())
    }

    pub fn switch_over(self, cluster: &Cluster, from: &str) -> Result<()> {
        let to = other(from);
        let order = format!("patronictl -c /mnt/patroni.yml switchover --candidate {to} --force");
        cluster.on(from).shell(&self.script(&order)).map(drop)
    }

    /// Whether etcd names `b` as the synchronous standby. Until then, it would not be promoted.
    pub fn can_fail_over(self, cluster: &Cluster) -> Result<bool> {
        let state = etcd::ask(cluster, "get --print-value-only /service/bench/sync")?;
        Ok(serde_json::from_str(&state).is_ok_and(|it: Value| it["sync_standby"] == "b"))
    }

    fn script(self, command: &str) -> String {
        let home = format!("/mnt/patroni/{}", self.version);
        format!("PYTHONPATH={home} exec runuser -u postgres -- {home}/bin/{command}")
    }

    fn settings(self, cluster: &Cluster, name: &str) -> Value {
        let address = cluster.host(name).address();
        let (api, server) = (format!("{address}:8008"), format!("{address}:5432"));
        let user = json!({"username": "postgres"});
        json!({
            "scope": "bench",
            "name": name,
            "restapi": {"listen": api, "connect_address": api},
            // With only its own host's member, a standby never waits for the failed host's.
            "etcd3": {"host": format!("{address}:2379"), "use_proxies": true},
            // The default would open this machine's own /dev/watchdog.
            "watchdog": {"mode": "off"},
            "bootstrap": {"dcs": {
                "ttl": self.ttl,
                "loop_wait": LOOP_WAIT,
                "retry_timeout": self.retry_timeout,
                "synchronous_mode": true,
                "primary_start_timeout": 0,
                "postgresql": {
                    "use_pg_rewind": true,
                    "use_slots": false,
                    // Patroni ignores postgresql.conf for this one.
                    "parameters": {"wal_keep_size": "128MB"},
                },
            }},
            "postgresql": {
                "listen": server,
                "connect_address": server,
                "data_dir": "/mnt/data",
                "bin_dir": version::bin(),
                "pgpass": "/mnt/pgpass",
                "authentication": {"superuser": user, "replication": user},
                "basebackup": {"checkpoint": "fast"},
            },
        })
    }
}
