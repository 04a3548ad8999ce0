//! Adding and removing a service address, so that the host's other traffic never comes from it.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use ipnet::IpNet;
use netlink_packet_core::{NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL};
use netlink_packet_route::address::{
    AddressAttribute, AddressHeader, AddressHeaderFlags, AddressMessage, CacheInfo,
};
use netlink_packet_route::neighbour::{
    NeighbourAddress, NeighbourAttribute, NeighbourMessage, NeighbourState,
};
use netlink_packet_route::route::{
    RouteAttribute, RouteHeader, RouteMessage, RouteProtocol, RouteScope, RouteType,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Message};

use super::tables::Holding;
use crate::netlink::request;
use crate::routing;

const FOR_EVER: u32 = u32::MAX;

#[derive(Clone, Copy, Debug)]
pub struct Configured {
    pub cidr: IpNet,
    pub link: u32,
    /// In IPv4, whether an earlier address of the subnet is the one that the kernel sends from.
    pub secondary: bool,
}

pub fn configured() -> io::Result<Vec<Configured>> {
    let one = |(address, header): (IpAddr, AddressHeader)| Configured {
        cidr: IpNet::new_assert(address, header.prefix_len),
        link: header.index,
        secondary: header.flags.contains(AddressHeaderFlags::Secondary),
    };
    Ok(routing::addresses_with_headers()?
        .into_iter()
        .map(one)
        .collect())
}

/// `others` are the host's addresses that are not service addresses.
pub fn add(holding: Holding, others: &[Configured]) -> io::Result<()> {
    let Holding { cidr, link } = holding;
    let IpAddr::V4(address) = cidr.addr() else {
        return add_ipv6(holding);
    };
    if (others.iter()).any(|it| it.link == link && it.cidr.trunc() == cidr.trunc()) {
        return create(Message::NewAddress(message(cidr, link)));
    }
    // As the first of its subnet, it would be the source of all that goes there. So it gets no
    // subnet, and a route that names another source leads there.
    create(Message::NewAddress(message(IpNet::from(cidr.addr()), link)))?;
    if cidr.prefix_len() == cidr.max_prefix_len() {
        return Ok(());
    }
    let usable = |it: &&Configured| it.cidr.addr().is_ipv4() && !it.cidr.addr().is_loopback();
    let rank = |it: &&Configured| {
        (
            it.link != link,
            !it.cidr.contains(&cidr.addr()),
            it.secondary,
        )
    };
    let source = others.iter().filter(usable).min_by_key(rank);
    let mut route = subnet_route(holding, address);
    (route.attributes).extend(source.map(|it| RouteAttribute::PrefSource(it.cidr.addr().into())));
    create(Message::NewRoute(route))
}

fn add_ipv6(Holding { cidr, link }: Holding) -> io::Result<()> {
    // Deprecated from the start, it is a source only for those who ask for it.
    let mut lifetimes = CacheInfo::default();
    (lifetimes.ifa_preferred, lifetimes.ifa_valid) = (0, FOR_EVER);
    let mut message = message(cidr, link);
    // Duplicate detection takes a second, and the role has settled the matter.
    message.header.flags = AddressHeaderFlags::Nodad;
    (message.attributes).push(AddressAttribute::CacheInfo(lifetimes));
    create(Message::NewAddress(message))?;

    // A worker thread adds the local route. Until it has, a client's packet would be lost.
    for _ in 0..100 {
        let found = routing::look_up_route(cidr.addr(), link);
        if found.is_some_and(|route| route.header.kind == RouteType::Local) {
            break;
        }
        std::thread::sleep(Duration::from_micros(100));
    }
    Ok(())
}

/// Removes the address from every link that has it.
pub fn remove(holding: Holding) -> io::Result<()> {
    let Holding { cidr, link } = holding;
    let mut places = vec![(cidr, link), (IpNet::from(cidr.addr()), link)];
    let found = configured()?.into_iter();
    places.extend((found.filter(|it| it.cidr.addr() == cidr.addr())).map(|it| (it.cidr, it.link)));
    for (cidr, link) in places {
        delete(Message::DelAddress(message(cidr, link)))?;
    }
    match cidr.addr() {
        IpAddr::V4(address) => delete(Message::DelRoute(subnet_route(holding, address))),
        IpAddr::V6(_) => Ok(()),
    }
}

/// Drops the packets that wait for ARP or neighbour discovery. They have not reached tc yet, and
/// would pass a gate that reopens within seconds.
pub fn drop_unresolved() -> io::Result<()> {
    forget_unresolved(|_| true)
}

/// The same for some neighbours. The next packet to one asks for its address at once, where the
/// kernel would have waited for up to a second.
pub fn forget_unresolved(wanted: impl Fn(IpAddr) -> bool) -> io::Result<()> {
    let is_wanted = |it: &NeighbourAttribute| match it {
        NeighbourAttribute::Destination(NeighbourAddress::Inet(it)) => wanted((*it).into()),
        NeighbourAttribute::Destination(NeighbourAddress::Inet6(it)) => wanted((*it).into()),
        _ => false,
    };
    for reply in request(
        Message::GetNeighbour(NeighbourMessage::default()),
        NLM_F_DUMP,
    )? {
        if let Message::NewNeighbour(mut entry) = reply
            && entry.header.state == NeighbourState::Incomplete
            && entry.attributes.iter().any(is_wanted)
        {
            (entry.attributes).retain(|it| matches!(it, NeighbourAttribute::Destination(_)));
            delete(Message::DelNeighbour(entry))?;
        }
    }
    Ok(())
}

fn message(cidr: IpNet, link: u32) -> AddressMessage {
    let mut message = AddressMessage::default();
    message.header.family = routing::family(cidr.addr());
    (message.header.prefix_len, message.header.index) = (cidr.prefix_len(), link);
    message.attributes = vec![
        AddressAttribute::Local(cidr.addr()),
        AddressAttribute::Address(cidr.addr()),
    ];
    message
}

/// The address is the metric, so that each has a route of its own, which yields to the host's.
fn subnet_route(Holding { cidr, link }: Holding, address: Ipv4Addr) -> RouteMessage {
    let mut route = RouteMessage::default();
    route.header.address_family = AddressFamily::Inet;
    route.header.destination_prefix_length = cidr.prefix_len();
    route.header.table = RouteHeader::RT_TABLE_MAIN;
    route.header.protocol = RouteProtocol::Static;
    route.header.scope = RouteScope::Link;
    route.header.kind = RouteType::Unicast;
    route.attributes = vec![
        RouteAttribute::Destination(cidr.network().into()),
        RouteAttribute::Oif(link),
        RouteAttribute::Priority(address.to_bits()),
    ];
    route
}

fn create(message: Message) -> io::Result<()> {
    match request(message, NLM_F_CREATE | NLM_F_EXCL) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        outcome => outcome.map(drop),
    }
}

fn delete(message: Message) -> io::Result<()> {
    use libc::{EADDRNOTAVAIL, ENODEV, ENOENT, ENXIO, ESRCH};
    let is_gone = |code| matches!(code, EADDRNOTAVAIL | ENODEV | ENOENT | ENXIO | ESRCH);
    match request(message, 0) {
        Err(error) if error.raw_os_error().is_some_and(is_gone) => Ok(()),
        outcome => outcome.map(drop),
    }
}
