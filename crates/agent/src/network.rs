//! This agent's end of the network. Nothing here locks, so the heartbeat thread may use all of it.

use std::sync::Arc;
use std::sync::atomic::{
    AtomicBool, AtomicU64,
    Ordering::{Relaxed, SeqCst},
};

use anyhow::Result;
use safetimer_kernel::hooks::{Hooks, Settings};
use safetimer_kernel::port::Port;
use safetimer_kernel::topology::Attachment;
use safetimer_kernel::voter::Voter;
use safetimer_kernel::{clock, privileges};
use safetimer_protocol::{Cluster, Contact, HostIndex, Instant, MAX_WATCHERS, Watchers};

use crate::routes::Routes;
use crate::setup::Setup;

pub struct Network {
    pub setup: Arc<Setup>,
    /// In the order of this host's addresses.
    pub sockets: Vec<Port>,
    pub programs: Programs,
    /// Under `sent`.
    pub routes: Routes,
    /// When each watcher last acknowledged this host.
    acknowledged: [AtomicU64; MAX_WATCHERS],
    /// A new end is never seen with an old beginning.
    contact_since: AtomicU64,
    contact_until: AtomicU64,
    /// Whether the file's generation is in force, and its addresses are all that is needed.
    pub is_settled: AtomicBool,
}

impl Network {
    pub fn new(setup: Arc<Setup>, sockets: Vec<Port>, programs: Programs) -> Self {
        Self {
            setup,
            sockets,
            is_settled: AtomicBool::default(),
            programs,
            routes: Routes::default(),
            acknowledged: Default::default(),
            contact_since: AtomicU64::default(),
            contact_until: AtomicU64::default(),
        }
    }

    /// On every path. Never blocks or allocates. A send that fails is a packet that the network lost.
    pub fn send(&self, to: HostIndex, packet: &[u8]) {
        let (setup, settled) = (&self.setup, self.is_settled.load(Relaxed));
        match &self.programs {
            Programs::Quorum(voter) if to == setup.cluster.me => {
                voter.submit(setup.own_addresses()[0], packet, |_| {});
            }
            _ => {
                for path in setup.paths[to.0]
                    .iter()
                    .filter(|it| !(it.former && settled))
                {
                    let socket = self.sockets.iter().find(|it| it.address() == path.from);
                    let _lost = socket.map(|it| it.send_to(packet, (path.to, setup.port).into()));
                }
            }
        }
    }

    pub fn note_acknowledged(&self, watcher: HostIndex, now: Instant) {
        self.acknowledged[watcher.0].store(now.as_nanos(), Relaxed);
    }

    pub fn note_contact(&self, contact: Contact) {
        self.contact_since.store(contact.since.as_nanos(), SeqCst);
        self.contact_until.store(contact.until.as_nanos(), SeqCst);
    }

    pub fn contact(&self) -> Contact {
        let until = Instant::from_nanos(self.contact_until.load(SeqCst));
        let since = Instant::from_nanos(self.contact_since.load(SeqCst));
        Contact { since, until }
    }

    pub fn last_acknowledged(&self, watcher: HostIndex) -> Instant {
        Instant::from_nanos(self.acknowledged[watcher.0].load(Relaxed))
    }

    /// The watchers that have acknowledged this host within a lease.
    pub fn acknowledgers(&self, cluster: &Cluster) -> Watchers {
        let (now, lease) = (clock::now(), cluster.timing.lease());
        cluster.rules().watchers.those(|watcher| {
            let at = self.last_acknowledged(watcher);
            at != Instant::ZERO && now <= at + lease
        })
    }
}

/// The eBPF programs of the rule in force.
pub enum Programs {
    Sent(Arc<Hooks>),
    Quorum(Arc<Voter>),
}

impl Programs {
    pub fn load(settings: &Settings<'_>) -> Result<Self> {
        if settings.cluster.is_quorum() {
            return Ok(Self::Quorum(Voter::load(settings)?.into()));
        }
        privileges::check_btf()?;
        let attachment = Attachment::find(settings.addresses[settings.cluster.me.0][0])?;
        Ok(Self::Sent(Hooks::attach(settings, &attachment)?.into()))
    }

    pub fn voter(&self) -> Option<&Voter> {
        match self {
            Self::Quorum(voter) => Some(voter),
            Self::Sent(_) => None,
        }
    }

    pub fn hooks(&self) -> Option<&Hooks> {
        match self {
            Self::Sent(hooks) => Some(hooks),
            Self::Quorum(_) => None,
        }
    }
}
