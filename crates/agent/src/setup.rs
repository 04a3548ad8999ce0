//! The configuration, as it applies to this machine and this process. It never changes.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use anyhow::Result;
use safetimer_kernel::hooks::Settings;
use safetimer_kernel::{clock, privileges};
use safetimer_protocol::{Cluster, Name};

use crate::config::{Allow, Config};

pub struct Places {
    pub config: PathBuf,
    pub run_dir: PathBuf,
    pub state_dir: PathBuf,
}

pub(crate) struct Setup {
    pub cluster: Cluster,
    /// In the order of the cluster's hosts.
    pub addresses: Vec<IpAddr>,
    pub port: u16,
    pub session: u64,
    pub allow: Allow,
    pub run_dir: PathBuf,
    pub state_dir: PathBuf,
}

impl Setup {
    pub fn read(places: &Places) -> Result<Self> {
        let config = Config::load(&places.config)?;
        privileges::check_capabilities()?;
        clock::check_unshifted()?;
        let me = config.find_me()?;
        let cluster = Cluster {
            second_key: config.read_second_key()?,
            ..config.cluster(config.read_key()?, me)
        };
        Ok(Self {
            cluster,
            addresses: config.addresses(),
            port: config.port,
            session: getrandom::u64()?,
            allow: config.allow,
            run_dir: places.run_dir.clone(),
            state_dir: places.state_dir.clone(),
        })
    }

    pub fn own_address(&self) -> IpAddr {
        self.addresses[self.cluster.me.0]
    }

    pub fn own_socket(&self) -> SocketAddr {
        SocketAddr::new(self.own_address(), self.port)
    }

    pub fn hosts(&self) -> Vec<(Name, IpAddr)> {
        let names = self.cluster.hosts.iter().copied();
        names.zip(self.addresses.iter().copied()).collect()
    }

    pub fn for_kernel(&self) -> Settings<'_> {
        Settings {
            cluster: &self.cluster,
            addresses: &self.addresses,
            port: self.port,
            session: self.session,
        }
    }
}
