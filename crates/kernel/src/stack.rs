//! The links between the wire and an address: its VLANs, bridge and bond, and the ports below them.

use anyhow::{Result, bail, ensure};

use crate::routing::{self, Link};

/// This matches `bpf/sent/state.h`.
pub const MAX_LINKS: usize = 12;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stack {
    /// From the top down. They have no rings.
    pub uppers: Vec<Link>,
    /// All are veths, or none is.
    pub ports: Vec<Link>,
}

impl Stack {
    /// Fails unless every frame between `device` and the network has to pass one of the ports.
    pub fn under(device: &Link) -> Result<Self> {
        let mut stack = Self::default();
        stack.add(device.clone(), &mut None)?;
        let mixed = (stack.ports.iter()).any(|it| it.is_veth() != stack.is_veth());
        ensure!(!mixed, "some of its ports are veths and some are not");
        Ok(stack)
    }

    /// `all` is filled in only for a bridge or a bond, since a host can have thousands of links.
    fn add(&mut self, link: Link, all: &mut Option<Vec<Link>>) -> Result<()> {
        let (name, count) = (&link.name, self.uppers.len() + self.ports.len());
        ensure!(count < MAX_LINKS, "it rests on over {MAX_LINKS} links");
        ensure!(link.mac.is_some(), "{name} is not Ethernet");
        let below = match (link.kind.as_str(), link.lower) {
            ("" | "veth", _) => {
                self.ports.push(link);
                return Ok(());
            }
            ("vlan" | "macvlan", Some(lower)) => vec![routing::link(lower)?],
            ("bond", _) => bonded(&link, ports_of(&link, all)?)?,
            ("bridge", _) => vec![uplink(&link, ports_of(&link, all)?)?],
            (kind, _) => bail!("{name} is a {kind} link"),
        };
        self.uppers.push(link);
        below.into_iter().try_for_each(|it| self.add(it, all))
    }

    pub fn is_veth(&self) -> bool {
        self.ports.first().is_some_and(Link::is_veth)
    }

    /// The ports at which the switch delivers this host's frames.
    pub fn active(&self) -> impl Iterator<Item = &Link> {
        self.ports.iter().filter(|it| it.running && !it.is_backup)
    }

    pub fn has(&self, index: u32) -> bool {
        (self.uppers.iter().chain(&self.ports)).any(|it| it.index == index)
    }

    /// Whether the two have the same links in the same parts.
    pub fn same_as(&self, other: &Self) -> bool {
        let identity = |it: &Self| {
            let links = it.uppers.iter().chain(&it.ports).chain(it.active());
            Vec::from_iter(links.map(|it| it.index))
        };
        identity(self) == identity(other)
    }
}

fn ports_of(link: &Link, all: &mut Option<Vec<Link>>) -> Result<Vec<Link>> {
    let all = match all {
        Some(all) => all,
        none => none.insert(routing::links()?),
    };
    let ports = all.iter().filter(|it| it.controller == Some(link.index));
    Ok(ports.cloned().collect())
}

fn bonded(bond: &Link, ports: Vec<Link>) -> Result<Vec<Link>> {
    let name = &bond.name;
    ensure!(
        !bond.bond.is_some_and(|it| it.is_adaptive),
        "{name} is in mode balance-tlb or balance-alb, in which a barrier cannot reach every port"
    );
    ensure!(!ports.is_empty(), "{name} has no port");
    // Whether a port is a backup shows only on the port itself.
    let stacked = ports.iter().find(|it| !matches!(&*it.kind, "" | "veth"));
    if let Some(port) = stacked {
        bail!(
            "{name} has the port {}, which is a {}",
            port.name,
            port.kind
        );
    }
    Ok(ports)
}

/// The port that leads to the network, and not to this host's guests. With two, a frame that is
/// flooded could leave by the one that the watcher is not behind.
fn uplink(bridge: &Link, mut ports: Vec<Link>) -> Result<Link> {
    let is_wired = |it: &Link| matches!(&*it.kind, "" | "bond" | "vlan");
    if ports.iter().any(is_wired) {
        ports.retain(is_wired);
    }
    ports.retain(|it| it.kind != "tun");
    let names = Vec::from_iter(ports.iter().map(|it| it.name.as_str())).join(", ");
    match <[Link; 1]>::try_from(ports) {
        Ok([only]) => Ok(only),
        Err(none) if none.is_empty() => bail!("the bridge {} has no uplink", bridge.name),
        Err(_) => bail!(
            "the bridge {} has several ports that may be its uplink ({names})",
            bridge.name
        ),
    }
}
