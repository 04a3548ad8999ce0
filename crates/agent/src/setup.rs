//! From the configuration to what an agent's threads share.

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use safetimer_kernel::cgroup::Hierarchy;
use safetimer_kernel::hooks::Settings;
use safetimer_kernel::lineage::Lineage;
use safetimer_kernel::port::Port;
use safetimer_kernel::{clock, privileges};
use safetimer_protocol::{Cluster, Millis};

use crate::config::{Allow, Config};
use crate::control::{Connections, Tally};
use crate::fence::Fences;
use crate::heartbeat::{Delays, Parking};
use crate::log;
use crate::mailbox::{Bell, Mailbox};
use crate::names::Names;
use crate::nic::Routes;
use crate::quorum::Backers;
use crate::start::{Programs, Shared};
use crate::store::Store;

pub struct Places {
    pub config: PathBuf,
    pub run_dir: PathBuf,
    pub state_dir: PathBuf,
}

/// The configuration, as it applies to this machine.
pub(crate) struct Setup {
    pub cluster: Cluster,
    pub addresses: Vec<IpAddr>,
    pub port: u16,
    allow: Allow,
}

impl Setup {
    pub fn read(path: &Path) -> Result<Self> {
        let config = Config::load(path)?;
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
            allow: config.allow,
        })
    }

    pub fn own_socket(&self) -> SocketAddr {
        SocketAddr::new(self.addresses[self.cluster.me.0], self.port)
    }

    /// While `parked`, the agent sends no heartbeat and touches no gate.
    pub fn attach(
        self,
        places: &Places,
        socket: Port,
        parked: bool,
        load: impl FnOnce(&Settings<'_>) -> Result<Programs>,
    ) -> Result<Arc<Shared>> {
        let Self {
            cluster,
            addresses,
            port,
            allow,
        } = self;
        let (
            Places {
                run_dir, state_dir, ..
            },
            me,
        ) = (places, cluster.me);
        log!(
            "starting as {}, with the `{}` rule and a timeout of {}",
            cluster.name(me),
            cluster.timing.rule,
            Millis(cluster.timing.timeout)
        );
        let session = getrandom::u64()?;
        let programs = load(&Settings {
            cluster: &cluster,
            addresses: &addresses,
            port,
            session,
        })?;
        let fences = Fences::new(run_dir, (addresses[me.0], port).into())?;
        let shared = Shared {
            names: Names::load(state_dir, &cluster),
            allow,
            closed: Default::default(),
            gates_shut: Bell::new()?,
            listeners: Mailbox::new()?,
            cluster,
            addresses,
            port,
            session,
            socket,
            programs,
            state_dir: state_dir.into(),
            backers: Backers::default(),
            own_gates: Mailbox::new()?,
            delays: Delays::default(),
            to_ledger: Mailbox::new()?,
            hierarchy: Hierarchy::find()?,
            lineage: Lineage::attach().map(Arc::new),
            store: Store::open(run_dir)?,
            fences,
            routes: Routes::default(),
            clients: Tally::default(),
            engine: Mailbox::new()?,
            nic: Mailbox::new()?,
            to_store: Mailbox::new()?,
            roster: Arc::default(),
            connections: Connections::default(),
            activity: Arc::default(),
            parking: Parking::new(parked),
            reloads: Mailbox::new()?,
        };
        Ok(Arc::new(shared))
    }
}
