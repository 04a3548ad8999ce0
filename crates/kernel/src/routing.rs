//! Links, addresses, routes and neighbours, as the kernel has them now.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::AsRawFd;
use std::time::Duration;

use anyhow::{Context, Result};
use netlink_packet_core::{NLM_F_CREATE, NLM_F_DUMP};
use netlink_packet_route::address::{AddressAttribute, AddressHeader, AddressMessage};
use netlink_packet_route::link::{
    BondMode, BondPortState, InfoBond, InfoBondPort, InfoData, InfoPortData, LinkAttribute,
    LinkFlags, LinkInfo, LinkLayerType, LinkMessage,
};
use netlink_packet_route::neighbour::{
    NeighbourAddress, NeighbourAttribute, NeighbourFlags, NeighbourMessage, NeighbourState,
};
use netlink_packet_route::route::{
    RouteAddress, RouteAttribute, RouteFlags, RouteMessage, RouteVia,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Message};
use nix::errno::Errno;

use crate::netlink::request;

pub type Mac = [u8; 6];

const LOOPBACK: u32 = 1;
/// Addresses for benchmarks, to which only a default route is likely to lead.
const FAR_AWAY: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::new(198, 19, 255, 254)),
    IpAddr::V6(Ipv6Addr::new(0x2001, 2, 0, 0, 0, 0, 0, 0xfffe)),
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Link {
    pub index: u32,
    pub name: String,
    /// Empty for hardware.
    pub kind: String,
    /// `None` unless the link is Ethernet.
    pub mac: Option<Mac>,
    /// The link that it is stacked on, if that is in this namespace.
    pub lower: Option<u32>,
    /// The bridge or the bond that it is a port of.
    pub controller: Option<u32>,
    pub bond: Option<Bond>,
    /// Whether it is a port that its bond keeps in reserve.
    pub is_backup: bool,
    /// Up, and with a carrier.
    pub running: bool,
    pub carrier_changes: u32,
    /// Received packets that the link counts as lost, for any reason.
    pub dropped: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bond {
    /// Whether it is in mode `balance-tlb` or `balance-alb`.
    pub is_adaptive: bool,
    /// Whether it is in mode `802.3ad` or `balance-xor`, in which a hash picks each frame's port.
    pub is_hashed: bool,
    /// How long it may go on sending by a port that has failed. Zero if it never looks.
    pub failover: Duration,
}

impl Bond {
    fn of(settings: Vec<InfoBond>) -> Self {
        let mut bond = Self::default();
        let millis = |count: u32| Duration::from_millis(count.into());
        for setting in settings {
            match setting {
                InfoBond::Mode(BondMode::BalanceTlb | BondMode::BalanceAlb) => {
                    bond.is_adaptive = true
                }
                InfoBond::Mode(BondMode::Ieee8023Ad | BondMode::BalanceXor) => {
                    bond.is_hashed = true
                }
                InfoBond::MiiMon(gap) | InfoBond::DownDelay(gap) => bond.failover += millis(gap),
                InfoBond::ArpInterval(gap) => bond.failover += millis(gap) * 3,
                _ => {}
            }
        }
        bond
    }
}

impl Link {
    pub fn is_veth(&self) -> bool {
        self.kind == "veth"
    }

    /// Whether it only carries addresses, and leads nowhere.
    pub fn is_dead_end(&self) -> bool {
        self.index == LOOPBACK || self.kind == "dummy"
    }

    fn from_message(message: Message) -> Option<Self> {
        let Message::NewLink(message) = message else {
            return None;
        };
        let header = message.header;
        let mut link = Self {
            index: header.index,
            running: header.flags.contains(LinkFlags::Up | LinkFlags::LowerUp),
            ..Self::default()
        };
        let mut lower_is_elsewhere = false;
        for attribute in message.attributes {
            match attribute {
                LinkAttribute::IfName(name) => link.name = name,
                LinkAttribute::Address(mac) if header.link_layer_type == LinkLayerType::Ether => {
                    link.mac = mac.try_into().ok();
                }
                LinkAttribute::Link(lower) => link.lower = Some(lower),
                LinkAttribute::LinkNetNsId(_) => lower_is_elsewhere = true,
                LinkAttribute::Controller(it) => link.controller = Some(it),
                LinkAttribute::CarrierChanges(changes) => link.carrier_changes = changes,
                LinkAttribute::Stats64(stats) => {
                    let counts = [
                        stats.rx_errors,
                        stats.rx_dropped,
                        stats.rx_over_errors,
                        stats.rx_fifo_errors,
                        stats.rx_missed_errors,
                    ];
                    link.dropped = counts.into_iter().fold(0, u64::wrapping_add);
                }
                LinkAttribute::LinkInfo(infos) => {
                    for info in infos {
                        match info {
                            LinkInfo::Kind(kind) => link.kind = kind.to_string(),
                            LinkInfo::Data(InfoData::Bond(it)) => link.bond = Some(Bond::of(it)),
                            LinkInfo::PortData(InfoPortData::BondPort(it)) => {
                                let backup = InfoBondPort::BondPortState(BondPortState::Backup);
                                link.is_backup = it.contains(&backup);
                            }
                            _ => {}
                        }
                    }
                }
                _ => {}
            }
        }
        link.lower = link.lower.filter(|_| !lower_is_elsewhere);
        Some(link)
    }
}

pub fn links() -> io::Result<Vec<Link>> {
    let replies = request(Message::GetLink(LinkMessage::default()), NLM_F_DUMP)?;
    Ok(replies.into_iter().filter_map(Link::from_message).collect())
}

pub fn link(index: u32) -> io::Result<Link> {
    let mut message = LinkMessage::default();
    message.header.index = index;
    let mut replies = request(Message::GetLink(message), 0)?.into_iter();
    (replies.find_map(Link::from_message)).ok_or_else(|| io::ErrorKind::NotFound.into())
}

/// Every local address, with the index of its link.
pub fn addresses() -> io::Result<Vec<(IpAddr, u32)>> {
    let found = addresses_with_headers()?.into_iter();
    Ok(found
        .map(|(address, header)| (address, header.index))
        .collect())
}

pub(crate) fn addresses_with_headers() -> io::Result<Vec<(IpAddr, AddressHeader)>> {
    let replies = request(Message::GetAddress(AddressMessage::default()), NLM_F_DUMP)?;
    let local = |reply| {
        let Message::NewAddress(message) = reply else {
            return None;
        };
        // `Address` is the far end's if there is a `Local`, which is ranked above it here.
        let ranked = message.attributes.iter().filter_map(|found| match found {
            AddressAttribute::Address(address) => Some((0, *address)),
            AddressAttribute::Local(address) => Some((1, *address)),
            _ => None,
        });
        Some((ranked.max()?.1, message.header))
    };
    Ok(replies.into_iter().filter_map(local).collect())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub link: u32,
    pub gateway: Option<IpAddr>,
}

pub(crate) fn look_up_route(
    destination: IpAddr,
    link: u32,
    flags: RouteFlags,
) -> Option<RouteMessage> {
    let mut message = RouteMessage::default();
    message.header.flags = flags;
    message.header.address_family = family(destination);
    message.header.destination_prefix_length = if destination.is_ipv4() { 32 } else { 128 };
    let destination = RouteAttribute::Destination(destination.into());
    message.attributes = vec![destination, RouteAttribute::Oif(link)];
    match request(Message::GetRoute(message), 0).ok()?.pop()? {
        Message::NewRoute(reply) => Some(reply),
        _ => None,
    }
}

/// How a packet to `destination` would leave by this link. It sends nothing.
pub fn route(destination: IpAddr, link: u32) -> Option<Route> {
    look_up_route(destination, link, RouteFlags::empty()).map(|it| read_route(it, link))
}

/// Whether a route says that `destination` is on this link. Without one, IPv4 would assume so.
pub(crate) fn is_on_link(destination: IpAddr, link: u32) -> bool {
    let found = look_up_route(destination, link, RouteFlags::FibMatch);
    let direct = Route {
        link,
        gateway: None,
    };
    found.is_some_and(|it| read_route(it, link) == direct)
}

/// That of the link's default route for this kind of address.
pub fn default_gateway(like: IpAddr, link: u32) -> Option<IpAddr> {
    let route = route(FAR_AWAY[usize::from(like.is_ipv6())], link)?;
    route.gateway.filter(|_| route.link == link)
}

pub fn default_gateways(link: u32) -> impl Iterator<Item = IpAddr> {
    FAR_AWAY
        .into_iter()
        .filter_map(move |it| default_gateway(it, link))
}

fn read_route(reply: RouteMessage, link: u32) -> Route {
    let mut route = Route {
        link,
        gateway: None,
    };
    for attribute in reply.attributes {
        match attribute {
            RouteAttribute::Oif(link) => route.link = link,
            RouteAttribute::Gateway(RouteAddress::Inet(ip)) => route.gateway = Some(ip.into()),
            RouteAttribute::Gateway(RouteAddress::Inet6(ip))
            | RouteAttribute::Via(RouteVia::Inet6(ip)) => route.gateway = Some(ip.into()),
            _ => {}
        }
    }
    route
}

/// The hosts on a link that this one has had to do with, those that answered last first.
pub fn neighbours(link: u32) -> io::Result<Vec<IpAddr>> {
    use NeighbourState::{Failed, Incomplete, Noarp};
    let mut found = Vec::new();
    for reply in request(
        Message::GetNeighbour(NeighbourMessage::default()),
        NLM_F_DUMP,
    )? {
        let Message::NewNeighbour(entry) = reply else {
            continue;
        };
        let age = entry.attributes.iter().find_map(|it| match it {
            NeighbourAttribute::CacheInfo(info) => Some(info.confirmed),
            _ => None,
        });
        let rank = (matches!(entry.header.state, Failed | Incomplete), age);
        if entry.header.ifindex == link && entry.header.state != Noarp {
            found.extend(neighbour_address(&entry).map(|it| (rank, it)));
        }
    }
    found.sort_unstable();
    Ok(found.into_iter().map(|(_, it)| it).collect())
}

pub(crate) fn neighbour_address(entry: &NeighbourMessage) -> Option<IpAddr> {
    entry.attributes.iter().find_map(|it| match it {
        NeighbourAttribute::Destination(NeighbourAddress::Inet(it)) => Some((*it).into()),
        NeighbourAttribute::Destination(NeighbourAddress::Inet6(it)) => Some((*it).into()),
        _ => None,
    })
}

/// The neighbour's MAC address, if the kernel has one. Unless it is fresh, this also starts ARP or
/// neighbour discovery, without waiting for the answer.
pub fn neighbour(address: IpAddr, link: u32) -> Option<Mac> {
    let mut message = NeighbourMessage::default();
    message.header.family = family(address);
    message.header.ifindex = link;
    message.attributes = vec![NeighbourAttribute::Destination(match address {
        IpAddr::V4(address) => NeighbourAddress::Inet(address),
        IpAddr::V6(address) => NeighbourAddress::Inet6(address),
    })];
    let (mut mac, mut stale) = (None, true);
    for reply in request(Message::GetNeighbour(message.clone()), 0).unwrap_or_default() {
        if let Message::NewNeighbour(entry) = reply {
            use NeighbourState::{Failed, None as Unused, Stale};
            stale = matches!(entry.header.state, Stale | Failed | Unused);
            mac = entry.attributes.into_iter().find_map(|found| match found {
                NeighbourAttribute::LinkLayerAddress(mac) => mac.try_into().ok(),
                _ => None,
            });
        }
    }
    if stale {
        message.header.flags = NeighbourFlags::Use;
        let _tried_again_later = request(Message::NewNeighbour(message), NLM_F_CREATE);
    }
    mac
}

pub(crate) fn family(address: IpAddr) -> AddressFamily {
    match address {
        IpAddr::V4(_) => AddressFamily::Inet,
        IpAddr::V6(_) => AddressFamily::Inet6,
    }
}

/// Picks out the calling thread's network namespace, among all that the machine has ever had.
pub(crate) fn namespace_cookie() -> Result<u64> {
    let socket = std::os::unix::net::UnixDatagram::unbound()?;
    let (mut cookie, mut len) = (0u64, size_of::<u64>() as libc::socklen_t);
    let (level, option) = (libc::SOL_SOCKET, libc::SO_NETNS_COOKIE);
    let value = (&raw mut cookie).cast();
    // SAFETY: `value` is writable for `len` bytes.
    Errno::result(unsafe { libc::getsockopt(socket.as_raw_fd(), level, option, value, &mut len) })
        .context("cannot identify the network namespace; Linux 6.1 or later is needed")?;
    Ok(cookie)
}
