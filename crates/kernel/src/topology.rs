//! Where this host's address lives, how heartbeats leave, and how barriers can come back.

use std::fmt;
use std::net::IpAddr;

use anyhow::{Context, Result, anyhow};

use crate::ethtool;
use crate::routing::{self, Link, Mac};
use crate::stack::Stack;

/// A host with hundreds of container ports does not try them all.
const MAX_OTHER_PORTS: usize = 6;
/// The size of a veth's rings, and a low guess for a driver that does not say.
const DEFAULT_RING: u32 = 256;

/// The link that has an address.
pub fn device_of(address: IpAddr) -> Result<Link> {
    let addresses = routing::addresses().context("cannot list this host's addresses")?;
    let found = addresses.iter().find(|(local, _)| *local == address);
    let (_, index) = found.with_context(|| format!("no interface has the address {address}"))?;
    Ok(routing::link(*index)?)
}

/// Where the host's links lead, as far as that shows.
pub struct Survey {
    /// Loopback and the like.
    pub dead_ends: Vec<u32>,
    /// Those, and the links that lead only to this host's containers.
    pub inner: Vec<u32>,
}

impl Survey {
    /// The `outer` links are known to lead to a network.
    pub fn take(outer: &[u32]) -> std::io::Result<Self> {
        let links = routing::links()?;
        let is_pipe = |link: &Link| matches!(link.kind.as_str(), "veth" | "netkit");
        let is_inner = |link: &Link| {
            let mut ports = links.iter().filter(|it| it.controller == Some(link.index));
            let is_virtual = is_pipe(link) || (link.kind == "bridge" && ports.all(is_pipe));
            let is_outer = || {
                outer.contains(&link.index)
                    || routing::default_gateways(link.index).next().is_some()
            };
            link.is_dead_end() || (is_virtual && link.running && !is_outer())
        };
        let those = |are: &dyn Fn(&Link) -> bool| {
            links
                .iter()
                .filter(|it| are(it))
                .map(|it| it.index)
                .collect()
        };
        Ok(Self {
            dead_ends: those(&Link::is_dead_end),
            inner: those(&is_inner),
        })
    }
}

/// The links behind this host's address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attachment {
    /// The link that has the address.
    pub device: Link,
    pub mac: Mac,
    pub stack: Stack,
    /// Entries in the smallest receive ring.
    pub ring: u32,
}

impl Attachment {
    pub fn find(address: IpAddr) -> Result<Self> {
        let device = device_of(address)?;
        let stack = Stack::under(&device).map_err(|why| {
            anyhow!(
                "{address} is on {}, where the `sent` rule can prove neither that a heartbeat has \
                 left nor that none is waiting, because {why:#}; use an address on an Ethernet \
                 port, a bond, a bridge with one uplink or a VLAN of these, or use the `quorum` rule",
                device.name,
            )
        })?;
        let ring = |port: &Link| ethtool::ring_size(&port.name).unwrap_or(DEFAULT_RING);
        Ok(Self {
            mac: device.mac.unwrap_or_default(),
            ring: stack.ports.iter().map(ring).fold(u32::MAX, u32::min),
            device,
            stack,
        })
    }

    /// Whether the two have the same rings and the same address on the wire.
    pub fn same_as(&self, other: &Self) -> bool {
        (self.mac, self.ring) == (other.mac, other.ring) && self.stack.same_as(&other.stack)
    }

    pub fn next_hop(&self, destination: IpAddr) -> NextHop {
        let index = self.device.index;
        let gateway = routing::route(destination, index).and_then(|route| route.gateway);
        NextHop {
            gateway,
            mac: routing::neighbour(gateway.unwrap_or(destination), index),
        }
    }

    /// The ways for a barrier, best first: gateways on our own link, then each other port's or
    /// VLAN's gateway, then those ports directly. Also says whether a gateway is still unresolved.
    pub fn ways(&self, address: IpAddr, gateways: &[IpAddr]) -> (Vec<Way>, bool) {
        let mut routed = Vec::new();
        let own = routing::default_gateway(address, self.device.index).into_iter();
        for gateway in own.chain(gateways.iter().copied()) {
            routed.push((&self.device, address, gateway));
        }
        let mut ports = routing::links().unwrap_or_default();
        ports.retain(|link| {
            let port = matches!(link.kind.as_str(), "" | "vlan" | "veth") && link.mac.is_some();
            port && !self.stack.has(link.index) && link.running && link.controller.is_none()
        });
        ports.sort_by_key(Link::is_veth);
        ports.truncate(MAX_OTHER_PORTS);
        let addresses = routing::addresses().unwrap_or_default();
        for port in &ports {
            // A router that checks sources wants one from the subnet that the frame comes from.
            let on_port = addresses.iter().filter(|(_, index)| *index == port.index);
            let source = on_port.map(|(own, _)| *own).find(|own| match own {
                IpAddr::V4(_) => address.is_ipv4(),
                IpAddr::V6(own) => address.is_ipv6() && !own.is_unicast_link_local(),
            });
            let gateway = routing::default_gateway(address, port.index);
            routed.extend(gateway.map(|gateway| (port, source.unwrap_or(address), gateway)));
        }

        let (mut ways, mut unresolved) = (Vec::new(), false);
        for (link, source, gateway) in routed {
            let mac = routing::neighbour(gateway, link.index);
            unresolved |= mac.is_none();
            let way = mac.map(|to| Way::new(link, source, Some(gateway), to));
            ways.extend(way.filter(|way| !ways.contains(way)));
        }
        ways.extend((ports.iter()).map(|port| Way::new(port, address, None, self.mac)));
        (ways, unresolved)
    }
}

/// The first stop of a frame for another host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NextHop {
    /// `None` if the host is on our own link.
    pub gateway: Option<IpAddr>,
    pub mac: Option<Mac>,
}

/// A way for a frame to leave this host and come back in through its NIC.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Way {
    pub link: u32,
    pub link_name: String,
    pub source: IpAddr,
    pub gateway: Option<IpAddr>,
    pub from: Mac,
    pub to: Mac,
}

impl Way {
    fn new(link: &Link, source: IpAddr, gateway: Option<IpAddr>, to: Mac) -> Self {
        Self {
            link: link.index,
            link_name: link.name.clone(),
            source,
            gateway,
            from: link.mac.unwrap_or_default(),
            to,
        }
    }
}

impl fmt::Display for Way {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.gateway {
            Some(gateway) => write!(f, "gateway {gateway} on {}", self.link_name),
            None => write!(f, "second port {}", self.link_name),
        }
    }
}
