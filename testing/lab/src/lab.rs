//! The lab and its options.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Result, ensure};

use crate::janitor::Janitor;
use crate::{Host, Node, Wire, preflight, topology};

/// Which version of IP a lab speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    V4,
    V6,
}

/// Where each host's `eth1` leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SecondPort {
    /// To the same bridge as `eth0`. It has no address.
    SameBridge,
    /// To another bridge, as a second VLAN would: 192.0.2.0/24 or 2001:db8:2::/64, with a gateway
    /// that routes to the main subnet. Hosts get a second, less preferred default route.
    OwnSubnet,
}

/// Describes a lab. By default: hosts `a` and `b`, IPv4, a gateway, and four receive rings each.
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    pub(crate) hosts: Vec<String>,
    pub(crate) routed: Vec<String>,
    pub(crate) family: Family,
    pub(crate) queues: usize,
    pub(crate) rings: bool,
    pub(crate) gateway: bool,
    pub(crate) second_port: Option<SecondPort>,
}

impl Builder {
    /// Names the hosts. They are numbered from 1 in 198.51.100.0/24 or 2001:db8::/64.
    pub fn hosts(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.hosts = names.into_iter().map(Into::into).collect();
        self
    }

    /// Moves one of the hosts to 203.0.113.0/24 or 2001:db8:1::/64, so that it talks to the rest
    /// through the gateway.
    pub fn routed(mut self, name: impl Into<String>) -> Self {
        self.routed.push(name.into());
        self
    }

    /// Chooses IPv4 or IPv6.
    pub fn family(mut self, family: Family) -> Self {
        self.family = family;
        self
    }

    /// Sets the number of receive queues on each `eth0`. A hash of the flow picks the queue.
    pub fn queues(mut self, queues: usize) -> Self {
        self.queues = queues;
        self
    }

    /// With `false`, `eth0` is a plain veth, which has no NAPI rings and cannot be stalled.
    pub fn rings(mut self, rings: bool) -> Self {
        self.rings = rings;
        self
    }

    /// With `false`, `eth0` has no default route. The switch keeps its address, for a sink.
    pub fn gateway(mut self, gateway: bool) -> Self {
        self.gateway = gateway;
        self
    }

    /// Gives every host an `eth1`.
    pub fn second_port(mut self, kind: SecondPort) -> Self {
        self.second_port = Some(kind);
        self
    }

    /// Builds the lab, and returns once every link carries traffic.
    pub fn build(self) -> Result<Lab> {
        self.validate()?;
        preflight()?;
        let janitor = Janitor::start()?;
        let (switch, hosts) = topology::build(&self, &janitor)?;
        Ok(Lab {
            hosts,
            switch,
            _janitor: janitor,
        })
    }

    fn validate(&self) -> Result<()> {
        ensure!(
            (1..=200).contains(&self.hosts.len()),
            "a lab has 1 to 200 hosts"
        );
        ensure!((1..=64).contains(&self.queues), "a host has 1 to 64 queues");
        let mut taken = HashSet::from([topology::SWITCH]);
        for name in &self.hosts {
            ensure!(
                !name.is_empty() && !name.starts_with('.') && !name.contains('/'),
                "the host name {name:?} cannot name a directory"
            );
            ensure!(taken.insert(name), "the host name {name:?} is taken");
        }
        for name in &self.routed {
            ensure!(
                self.hosts.contains(name),
                "the routed host {name:?} is not a host"
            );
            ensure!(self.gateway, "the routed host {name:?} needs a gateway");
        }
        Ok(())
    }
}

/// Private hosts on a switch. Dropping it kills their processes and removes their files.
#[derive(Debug)]
pub struct Lab {
    hosts: Vec<Host>,
    switch: Arc<Node>,
    _janitor: Janitor,
}

impl Lab {
    /// Starts from the defaults.
    pub fn builder() -> Builder {
        Builder {
            hosts: vec!["a".into(), "b".into()],
            routed: Vec::new(),
            family: Family::V4,
            queues: 4,
            rings: true,
            gateway: true,
            second_port: None,
        }
    }

    /// The host of that name.
    ///
    /// # Panics
    /// If there is none.
    #[track_caller]
    pub fn host(&self, name: &str) -> &Host {
        match self.hosts.iter().find(|host| host.name() == name) {
            Some(host) => host,
            None => panic!("the lab has no host {name:?}"),
        }
    }

    /// All hosts, in the order in which they were named.
    pub fn hosts(&self) -> &[Host] {
        &self.hosts
    }

    /// The node that holds the bridge and is the gateway. No fault affects it.
    pub fn switch(&self) -> &Node {
        &self.switch
    }

    /// Starts capturing what the hosts send.
    pub fn wire(&self) -> Result<Wire> {
        Wire::start(self)
    }
}
