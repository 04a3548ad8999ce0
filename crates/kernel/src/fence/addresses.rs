//! Adding and removing a service address, so that the host's other traffic never comes from it.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use netlink_packet_core::{NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL};
use netlink_packet_route::RouteNetlinkMessage as Message;
use netlink_packet_route::address::{
    AddressAttribute, AddressHeader, AddressHeaderFlags, AddressMessage, CacheInfo,
};
use netlink_packet_route::neighbour::{NeighbourAttribute, NeighbourMessage, NeighbourState};
use netlink_packet_route::route::{RouteFlags, RouteType};

use super::holding::{Configured, Holding};
use super::subnet;
use crate::changes::Changes;
use crate::netlink::{delete, request};
use crate::routing;

const FOR_EVER: u32 = u32::MAX;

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

/// The list of [`configured`], read again only after a change. The kernel reports each before the
/// call that made it returns, but a new IPv6 address only a moment later.
pub struct Listing {
    changes: Changes,
    latest: Option<Vec<Configured>>,
}

impl Listing {
    pub fn new() -> io::Result<Self> {
        let (changes, latest) = (Changes::subscribe()?, None);
        Ok(Self { changes, latest })
    }

    pub fn read(&mut self) -> io::Result<Vec<Configured>> {
        let has_changed = self.changes.acknowledge();
        let known = self.latest.take().filter(|_| !has_changed);
        Ok(self
            .latest
            .insert(known.map_or_else(configured, Ok)?)
            .clone())
    }
}

/// `others` are the host's addresses that are not service addresses.
pub fn add(holding: Holding, others: &[Configured]) -> io::Result<()> {
    let Holding { cidr, link } = holding;
    if cidr.addr().is_ipv6() {
        return add_ipv6(holding);
    }
    if (others.iter()).any(|it| it.link == link && it.cidr.trunc() == cidr.trunc()) {
        return create(Message::NewAddress(message(cidr, link)));
    }
    // As the first of its subnet, it would be the source of all that goes there. So it gets no
    // subnet, and a route that names another source leads there.
    create(Message::NewAddress(message(IpNet::from(cidr.addr()), link)))?;
    subnet::route(holding, others)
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
        let found = routing::look_up_route(cidr.addr(), link, RouteFlags::empty());
        if found.is_some_and(|route| route.header.kind == RouteType::Local) {
            break;
        }
        std::thread::sleep(Duration::from_micros(100));
    }
    Ok(())
}

/// Removes the address from its link, and from any other that leads somewhere. On loopback it is the
/// operator's, for direct routing.
pub fn remove(holding: Holding, all: &[Configured]) -> io::Result<()> {
    let Holding { cidr, link } = holding;
    let mut places = vec![(cidr, link), (IpNet::from(cidr.addr()), link)];
    let is_copy = |it: &&Configured| {
        it.scoped() == holding.scoped() && (it.link == link || !is_on_dead_end(it))
    };
    places.extend(all.iter().filter(is_copy).map(|it| (it.cidr, it.link)));
    for (cidr, link) in places {
        delete(Message::DelAddress(message(cidr, link)))?;
    }
    subnet::unroute(subnet::widened(holding, all))
}

pub fn is_on_dead_end(address: &Configured) -> bool {
    routing::link(address.link).is_ok_and(|it| it.is_dead_end())
}

/// Drops the packets that wait for ARP or neighbour discovery. They have not reached tc yet, and
/// would pass a gate that reopens within seconds.
pub fn drop_unresolved() -> io::Result<()> {
    forget_unresolved(|_| true)
}

/// The same for some neighbours. The next packet to one asks for its address at once, where the
/// kernel would have waited for up to a second.
pub fn forget_unresolved(wanted: impl Fn(IpAddr) -> bool) -> io::Result<()> {
    for reply in request(
        Message::GetNeighbour(NeighbourMessage::default()),
        NLM_F_DUMP,
    )? {
        if let Message::NewNeighbour(mut entry) = reply
            && entry.header.state == NeighbourState::Incomplete
            && routing::neighbour_address(&entry).is_some_and(&wanted)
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

fn create(message: Message) -> io::Result<()> {
    match request(message, NLM_F_CREATE | NLM_F_EXCL) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        outcome => outcome.map(drop),
    }
}
