//! The cluster with its disks and its clients, and the steps of a round.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use safetimer_lab::now;

use super::damage::Damage;
use super::disk::Disk;
use super::load::Load;
use super::plan::{Plan, Target};
use super::recovery;
use crate::client::Client;
use crate::cluster::{Cluster, Timing};
use crate::host::Layout;

const TIMING: Timing = Timing {
    timeout: Duration::from_millis(500),
    stall_ms: 1500,
    client_deadline: 0.5,
};

/// With little WAL, a rewind is quick, and the WAL that a standby needs is sometimes gone. TLS
/// would take much of the processors' time.
const SETTINGS: &str = "wal_keep_size = 32MB\nmax_wal_size = 32MB\nssl = off\n\
                        min_wal_size = 4MB\nlog_checkpoints = off\n";

pub struct Rig {
    pub client: Client,
    pub load: Load,
    /// As of the last recovery.
    pub primary: String,
    _disks: Vec<Disk>,
    pub cluster: Cluster,
}

impl Rig {
    pub fn start(hosts: usize) -> Result<Self> {
        let names = &["a", "b", "c", "d", "e"][..hosts];
        // In this layout a rewind does not spread a typo to another host.
        let cluster = Cluster::installed_on(names, Layout::Debian, TIMING)?;
        // Streaming begins, and a promotion copies, at the start of a segment.
        (cluster.on(names[0])).as_owner("pg_resetwal --wal-segsize 1 /mnt/data")?;
        let mut disks = Vec::new();
        for name in names {
            cluster.on(name).append("postgresql.conf", SETTINGS)?;
            disks.push(Disk::mount(cluster.on(name))?);
        }
        cluster.explain(|| cluster.start_every_host(""))?;
        Ok(Self {
            load: Load::start(&cluster.lab, cluster.on(names[0]))?,
            client: Client::start_slower(&cluster.lab, TIMING.client_deadline, 3)?,
            primary: names[0].into(),
            _disks: disks,
            cluster,
        })
    }

    /// Removes what earlier rounds have left.
    pub fn tidy(&self) -> Result<()> {
        self.cluster.forget_log();
        for agent in self.cluster.agents().values() {
            agent.forget_before(now());
        }
        for name in self.cluster.databases() {
            let kept = self.cluster.on(name).kept_directories()?;
            kept.iter().try_for_each(fs::remove_dir_all)?;
        }
        Ok(())
    }

    /// Returns with every fault healed.
    pub fn play(&self, plan: &Plan) -> Result<()> {
        let began = now();
        for wave in &plan.0 {
            let mut damage = Damage::new(&self.cluster);
            for strike in &wave.strikes {
                sleep(strike.delay);
                let (hosts, peers) = self.aim(strike.target, began);
                damage.inflict(strike.harm, &hosts, &peers)?;
            }
            sleep(wave.hold);
            damage.heal()?;
            recovery::start_units(&self.cluster)?;
        }
        Ok(())
    }

    /// The hosts to harm, and those from which a partition parts them.
    fn aim(&self, target: Target, round_began: Duration) -> (Vec<&str>, Vec<&str>) {
        let (all, standbys) = (self.cluster.names(), self.cluster.others(&self.primary));
        let except = |name: &str| Vec::from_iter(all.iter().copied().filter(|it| *it != name));
        let host = match target {
            Target::Primary => &self.primary,
            Target::Standby(number) => standbys[number % standbys.len()],
            Target::Successor => match recovery::promoted(&self.cluster, round_began).last() {
                Some(name) => self.cluster.host(name).name(),
                None => standbys[0],
            },
            Target::Witness => except(&self.primary)[all.len() - 2],
            Target::Link(number) => {
                let peers = except(&self.primary);
                return (vec![&self.primary], vec![peers[number % peers.len()]]);
            }
            Target::Everything => return (all.clone(), all),
        };
        (vec![host], except(host))
    }

    /// Waits until the cluster is protected and takes commits. Returns how long the first took.
    pub fn recover(&mut self, patience: Duration) -> Result<Duration> {
        let start = now();
        loop {
            let primary = recovery::await_protection(&self.cluster, start + patience)?;
            let recovery = now() - start;
            self.client.commits()?;
            // A fault may take effect only after it has been healed.
            if recovery::primary_by_logs(&self.cluster)? == Some(primary) {
                self.primary = primary.into();
                return Ok(recovery);
            }
        }
    }
}
