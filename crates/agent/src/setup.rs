//! The configuration, as it applies to this machine and this process.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Mutex;

use anyhow::{Context, Result};
use safetimer_kernel::hooks::Settings;
use safetimer_kernel::{clock, privileges, routing};
use safetimer_protocol::{Cluster, Name, Position, Rules, Timing};

use crate::config::{Allow, Config};
use crate::hosts::{Addresses, Hosts, Remembered};
use crate::paths::{self, Path};
use crate::threads::lock;

pub struct Places {
    pub config: PathBuf,
    pub run_dir: PathBuf,
    pub state_dir: PathBuf,
}

pub(crate) struct Setup {
    /// As it was at the start. A change moves its timing and its watchers on: see [`present`](Self::present).
    pub cluster: Cluster,
    /// These four are in the order of the cluster's hosts. The first address of each host,
    pub addresses: Vec<IpAddr>,
    /// all of them, those that the file gives it, and the paths to it.
    pub all_addresses: Vec<Vec<IpAddr>>,
    pub listed: Vec<Vec<IpAddr>>,
    pub paths: Vec<Vec<Path>>,
    pub port: u16,
    pub session: u64,
    pub allow: Allow,
    pub run_dir: PathBuf,
    pub state_dir: PathBuf,
    /// The engine's, for the other threads but `heartbeat`.
    standing: Mutex<(Rules, Position)>,
}

impl Setup {
    /// `recall` finds what an earlier agent knew, for a cluster with the file's keys.
    pub fn read(
        places: &Places,
        recall: impl FnOnce(&[safetimer_protocol::Key]) -> Option<Remembered>,
    ) -> Result<Self> {
        let config = Config::load(&places.config)?;
        privileges::check_capabilities()?;
        clock::check_unshifted()?;
        let (key, second_key) = (config.read_key()?, config.read_second_key()?);
        let keys = Vec::from_iter(std::iter::once(&key).chain(&second_key).cloned());
        let remembered = config.is_quorum().then(|| recall(&keys)).flatten();
        let local = routing::addresses().context("cannot list this host's addresses")?;
        let local = Vec::from_iter(local.into_iter().map(|(address, _)| address));
        let hosts = Hosts::new(&config, remembered, &local)?;
        let (names, each): (Vec<Name>, Vec<Addresses>) = hosts.each.into_iter().unzip();
        let mut cluster = Cluster::new(config.generation(), key, names, hosts.me);
        cluster.second_key = second_key;
        let own = &each[hosts.me.0];
        let (position, stored) =
            (hosts.remembered.map(|it| (it.position, it.generations))).unwrap_or_default();
        cluster.resume((&position, stored), own.all(), hosts.unlisted);
        let all_addresses = Vec::from_iter(each.iter().map(Addresses::all));
        // A watcher that has gone may have left its address to another.
        let first = |all: &Vec<IpAddr>| all.first().copied().unwrap_or([0; 4].into());
        Ok(Self {
            standing: Mutex::new((cluster.rules(), position)),
            cluster,
            addresses: all_addresses.iter().map(first).collect(),
            all_addresses,
            paths: each.iter().map(|it| paths::between(own, it)).collect(),
            listed: each.into_iter().map(|it| it.listed).collect(),
            port: config.port,
            session: getrandom::u64()?,
            allow: config.allow,
            run_dir: places.run_dir.clone(),
            state_dir: places.state_dir.clone(),
        })
    }

    pub fn note_standing(&self, rules: Rules, position: Position) {
        *lock(&self.standing) = (rules, position);
    }

    pub fn rules(&self) -> Rules {
        lock(&self.standing).0
    }

    pub fn timing(&self) -> Timing {
        self.rules().quorum.timing
    }

    /// The cluster, with the rules that this host now goes by.
    pub fn present(&self) -> Cluster {
        let mut cluster = self.cluster.clone();
        cluster.adopt(self.rules());
        cluster
    }

    pub fn remembered(&self) -> Remembered {
        let (cluster, position) = (&self.cluster, lock(&self.standing).1);
        Remembered {
            host: cluster.name(cluster.me),
            generations: cluster.named_by(&position),
            position,
        }
    }

    /// The first, by which the gates of addresses and of the host know this agent.
    pub fn own_address(&self) -> IpAddr {
        self.addresses[self.cluster.me.0]
    }

    pub fn own_addresses(&self) -> &[IpAddr] {
        &self.all_addresses[self.cluster.me.0]
    }

    pub fn own_socket(&self) -> SocketAddr {
        SocketAddr::new(self.own_address(), self.port)
    }

    pub fn own_sockets(&self) -> impl Iterator<Item = SocketAddr> {
        (self.own_addresses().iter()).map(|it| SocketAddr::new(*it, self.port))
    }

    pub fn hosts(&self) -> Vec<(Name, IpAddr)> {
        let names = self.cluster.hosts.iter().copied();
        names.zip(self.addresses.iter().copied()).collect()
    }

    pub fn for_kernel(&self) -> Settings<'_> {
        Settings {
            cluster: &self.cluster,
            addresses: &self.all_addresses,
            port: self.port,
            session: self.session,
        }
    }
}
