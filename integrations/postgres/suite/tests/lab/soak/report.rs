//! The totals, and the evidence of a failure.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::time::Duration;

use anyhow::{Result, ensure};
use safetimer_lab::now;

use crate::client::Audit;
use crate::cluster::Cluster;

/// How often a host's line is shown, counting those that differ only in their numbers as one.
const REPEATS: usize = 6;

#[derive(Default)]
pub struct Tally {
    pub began: Duration,
    pub round_began: Duration,
    pub rounds: usize,
    pub failovers: usize,
    pub wal_megabytes: u64,
    worst_recovery: Duration,
    acknowledged: usize,
    lost: usize,
    fresh_reads: usize,
    stale_reads: usize,
}

impl Tally {
    pub fn new() -> Self {
        Self {
            began: now(),
            ..Self::default()
        }
    }

    pub fn add_round(&mut self, failovers: usize, recovery: Duration) {
        self.rounds += 1;
        self.failovers += failovers;
        self.worst_recovery = self.worst_recovery.max(recovery);
    }

    /// Fails unless the audit is clean.
    pub fn add_audit(&mut self, audit: &Audit) -> Result<()> {
        (self.acknowledged, self.fresh_reads) = (audit.acknowledged, audit.fresh_reads);
        (self.lost, self.stale_reads) = (audit.lost, audit.stale_reads);
        ensure!(
            self.lost == 0,
            "{} acknowledged commits are lost",
            self.lost
        );
        ensure!(
            self.stale_reads == 0,
            "{} reads were stale",
            self.stale_reads
        );
        ensure!(self.fresh_reads > 0, "no read has been answered");
        Ok(())
    }
}

impl Display for Tally {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(
            out,
            "{} rounds and {} failovers in {} s; {} commits acknowledged, {} lost; \
             {} reads, {} stale; {} MB of WAL; worst recovery {:.1} s",
            self.rounds,
            self.failovers,
            (now() - self.began).as_secs(),
            self.acknowledged,
            self.lost,
            self.fresh_reads + self.stale_reads,
            self.stale_reads,
            self.wal_megabytes,
            self.worst_recovery.as_secs_f64(),
        )
    }
}

/// Prints what the services and the agents have logged, in seconds since then, and `status`.
pub fn explain(cluster: &Cluster, since: Duration) {
    let mut lines = cluster.log();
    for (name, agent) in cluster.agents() {
        let own = agent.lines().into_iter();
        lines.extend(own.map(|it| (it.time, format!("{name} agent"), it.text)));
    }
    lines.sort();
    let mut seen = HashMap::new();
    for (time, host, text) in lines.iter().filter(|(time, ..)| *time >= since) {
        let shape = text.replace(|it: char| it.is_ascii_hexdigit(), "");
        let count = seen.entry((host, shape)).or_insert(0);
        *count += 1;
        let note = if *count == REPEATS {
            " [not shown again]"
        } else {
            ""
        };
        if *count <= REPEATS {
            println!(
                "{:7.3} {host} | {text}{note}",
                (*time - since).as_secs_f64()
            );
        }
    }
    for name in cluster.databases() {
        if cluster.is_up(name).unwrap_or(false) {
            match cluster.status(name) {
                Ok(status) => println!("status on {name}: {status}"),
                Err(error) => println!("status on {name} fails: {error:#}"),
            }
        }
    }
}
