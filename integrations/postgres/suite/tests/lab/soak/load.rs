//! pgbench, at a rate that leaves the processors to the failovers.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use safetimer_lab::{Lab, Process};

use crate::cluster::SERVICE;
use crate::host::Database;
use crate::{eventually, version};

const BALANCES: &str = "select (select sum(abalance) from pgbench_accounts), \
    (select sum(tbalance) from pgbench_tellers), (select sum(bbalance) from pgbench_branches), \
    (select coalesce(sum(delta), 0) from pgbench_history)";
const PROGRESS: &str = "select count(*), \
    (pg_current_wal_lsn() - '0/0')::bigint >> 20 from pgbench_history";

pub struct Load {
    _pgbench: Process,
    transactions: u64,
}

impl Load {
    pub fn start(lab: &Lab, primary: Database) -> Result<Self> {
        primary.as_owner("pgbench --initialize --quiet -h /mnt postgres")?;
        let target =
            format!("host={SERVICE} user=postgres connect_timeout=2 tcp_user_timeout=2000");
        let bin = version::bin();
        // pgbench never connects again. One run can also hang, on a server that is frozen.
        let run = format!("timeout 15 {bin}/pgbench -n --client 3 --rate 60 --time 10 '{target}'");
        let again = format!("while sleep 0.3; do {run} > /dev/null 2>&1; done");
        let mut command = Command::new("sh");
        command.args(["-c", &format!("{} && {again}", version::provide())]);
        Ok(Self {
            _pgbench: lab.switch().spawn(&command)?,
            transactions: 0,
        })
    }

    /// Checks that no transaction is there in part, and that pgbench gets work done. Returns the MB
    /// of WAL in the primary's history.
    pub fn check(&mut self, primary: Database) -> Result<u64> {
        let balances = primary.sql(BALANCES)?;
        let sums = Vec::from_iter(balances.split('|'));
        let agree = sums.iter().all(|sum| *sum == sums[0]);
        ensure!(agree, "pgbench's balances differ: {balances}");

        let (before, mut megabytes) = (self.transactions, 0);
        eventually("pgbench commits", || {
            let progress = primary.sql(PROGRESS)?;
            let (transactions, wal) = progress.split_once('|').context("no progress")?;
            (self.transactions, megabytes) = (transactions.parse()?, wal.parse()?);
            Ok(self.transactions > before)
        })?;
        Ok(megabytes)
    }
}
