//! A primary on `a` and a synchronous standby on `b`, with the same settings under each system.

use std::fmt;

use anyhow::Result;
use safetimer_lab::Process;

use super::rival::Patroni;
use super::{etcd, pgbench};
use crate::cluster::{Cluster, DEFAULTS, SERVICE};
use crate::eventually;
use crate::host::Layout;

/// The first group is what the recipe sets, and Patroni overrides only `hot_standby`. A rewind copies
/// all the WAL that is kept, so little is. The last two keep a vacuum or a checkpoint from falling
/// on one system's turn.
const SETTINGS: &str = "\
listen_addresses = '*'
hot_standby = off
wal_log_hints = on
wal_receiver_status_interval = 1s
wal_retrieve_retry_interval = 100ms

shared_buffers = 256MB
wal_keep_size = 128MB
max_wal_size = 8GB
checkpoint_timeout = 1h
autovacuum = off
";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum System {
    Plain,
    SafeTimer,
    Patroni(Patroni),
}

impl fmt::Display for System {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Plain => out.write_str("plain synchronous replication"),
            Self::SafeTimer => out.write_str("SafeTimer"),
            Self::Patroni(patroni) => patroni.fmt(out),
        }
    }
}

pub struct Pair {
    pub system: System,
    daemons: Vec<Process>,
    pub cluster: Cluster,
}

impl Pair {
    /// It has the table `numbers`, and pgbench's tables at that scale.
    pub fn start(system: System, scale: u32) -> Result<Self> {
        let cluster = Cluster::installed(Layout::Plain, DEFAULTS)?;
        let a = cluster.on("a");
        a.append("postgresql.conf", SETTINGS)?;
        a.append("pg_hba.conf", "host replication postgres samenet trust\n")?;
        let daemons = match system {
            System::Plain => start_plain(&cluster).map(|()| Vec::new()),
            System::SafeTimer => cluster
                .explain(|| cluster.start_every_host(""))
                .map(|()| Vec::new()),
            System::Patroni(patroni) => patroni.start(&cluster),
        }?;
        let pair = Self {
            system,
            daemons,
            cluster,
        };
        pair.explain(|| {
            pair.settles()?;
            let a = pair.cluster.on("a");
            a.sql("create table if not exists numbers (n bigint primary key)")?;
            pgbench::fill(&pair, scale)?;
            a.sql("checkpoint")?;
            pair.settles()
        })?;
        Ok(pair)
    }

    /// Waits until the standby has replayed all that it has, and could succeed the primary.
    pub fn settles(&self) -> Result<()> {
        eventually("the standby is in sync", || {
            Ok(self.replicates(" and replay_lsn = flush_lsn"))
        })?;
        match self.system {
            System::Plain => Ok(()),
            System::SafeTimer => self.cluster.protects("a"),
            System::Patroni(patroni) => eventually("Patroni has a synchronous standby", || {
                patroni.can_fail_over(&self.cluster)
            }),
        }
    }

    fn replicates(&self, condition: &str) -> bool {
        let question = "select count(*) from pg_stat_replication where sync_state = 'sync'";
        let answer = self.cluster.on("a").sql(&format!("{question}{condition}"));
        answer.is_ok_and(|it| it == "1")
    }

    /// Whether `a` is primary, and its commits wait for `b`.
    pub fn is_synchronous(&self) -> bool {
        self.replicates("")
    }

    /// What a client is given: the hosts, and the rest of its connection string.
    pub fn target(&self) -> (Vec<String>, &'static str) {
        let address = |name| self.cluster.host(name).address().to_string();
        let login = "user=postgres dbname=postgres";
        match self.system {
            System::Plain => (vec![address("a")], login),
            System::SafeTimer => (vec![SERVICE.into()], login),
            System::Patroni(_) => (
                vec![address("a"), address("b")],
                "user=postgres dbname=postgres target_session_attrs=read-write",
            ),
        }
    }

    pub fn versions(&self) -> Result<String> {
        let a = self.cluster.on("a");
        let own = a.shell("postgres --version && safetimer --version && uname -sr")?;
        let (etcd, cores) = (etcd::version(&self.cluster)?, a.shell("nproc")?);
        Ok(format!(
            "{}, etcd {etcd}, {cores} cores",
            own.replace('\n', ", ")
        ))
    }

    /// Adds the hosts' logs to a failure.
    pub fn explain<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut value = None;
        let outcome = self.cluster.explain(|| work().map(|it| value = Some(it)));
        outcome.inspect_err(|_| {
            for (host, patroni) in ["a", "b"].iter().zip(&self.daemons) {
                let lines = patroni.lines();
                for line in &lines[lines.len().saturating_sub(35)..] {
                    eprintln!("{:.3} {host} | {}", line.time.as_secs_f64(), line.text);
                }
            }
        })?;
        Ok(value.expect("the work succeeded"))
    }
}

fn start_plain(cluster: &Cluster) -> Result<()> {
    let (a, b) = (cluster.on("a"), cluster.on("b"));
    a.append("postgresql.conf", "synchronous_standby_names = '*'\n")?;
    a.pg_ctl("start")?;
    let source = a.host.address();
    b.as_owner(&format!(
        "pg_basebackup -R -c fast -h {source} -D /mnt/data"
    ))?;
    b.pg_ctl("start").map(drop)
}
