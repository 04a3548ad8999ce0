//! The route to a service address's subnet, where the host has none of its own.

use std::io;
use std::net::IpAddr;

use ipnet::IpNet;
use netlink_packet_core::{NLM_F_CREATE, NLM_F_REPLACE};
use netlink_packet_route::RouteNetlinkMessage as Message;
use netlink_packet_route::route::{
    RouteAttribute, RouteHeader, RouteMessage, RouteProtocol, RouteScope, RouteType,
};

use super::holding::{Configured, Holding};
use crate::netlink::{delete, request};
use crate::routing;

/// An address that has no subnet of its own relies on the host's that it is in.
pub fn widened(holding: Holding, others: &[Configured]) -> Holding {
    let Holding { cidr, link } = holding;
    let is_around = |it: &&Configured| {
        it.link == link && it.cidr.addr() != cidr.addr() && it.cidr.contains(&cidr.addr())
    };
    let longest = others
        .iter()
        .filter(is_around)
        .map(|it| it.cidr.prefix_len())
        .max();
    match longest.filter(|_| cidr.prefix_len() == cidr.max_prefix_len()) {
        Some(prefix) => Holding {
            cidr: IpNet::new_assert(cidr.addr(), prefix),
            link,
        },
        None => holding,
    }
}

/// Adds the route, or brings its source up to date. `others` are the host's own addresses.
pub fn route(holding: Holding, others: &[Configured]) -> io::Result<()> {
    let Holding { cidr, link } = holding;
    if cidr.prefix_len() == cidr.max_prefix_len() {
        return Ok(());
    }
    // IPv6 passes the service address over by itself, since that is deprecated.
    let usable = |it: &&Configured| {
        let source = it.cidr.addr();
        cidr.addr().is_ipv4() && source.is_ipv4() && !source.is_loopback() && source != cidr.addr()
    };
    let rank = |it: &&Configured| {
        (
            it.link != link,
            !it.cidr.contains(&cidr.addr()),
            it.secondary,
            it.cidr.prefix_len() == 32,
        )
    };
    let source = others.iter().filter(usable).min_by_key(rank);
    let mut route = message(holding);
    (route.attributes).extend(source.map(|it| RouteAttribute::PrefSource(it.cidr.addr().into())));
    request(Message::NewRoute(route), NLM_F_CREATE | NLM_F_REPLACE).map(drop)
}

/// Whether the host can reach the subnet by the link. `all` are its addresses.
pub fn is_routed(Holding { cidr, link }: Holding, all: &[Configured]) -> bool {
    let is_remote =
        |it: &IpAddr| *it != cidr.network() && all.iter().all(|own| own.cidr.addr() != *it);
    (cidr.hosts().find(is_remote)).is_none_or(|it| routing::is_on_link(it, link))
}

pub fn unroute(holding: Holding) -> io::Result<()> {
    delete(Message::DelRoute(message(holding)))
}

/// The address is the metric, so that each has a route of its own, which yields to the host's.
fn message(Holding { cidr, link }: Holding) -> RouteMessage {
    let mut route = RouteMessage::default();
    route.header.address_family = routing::family(cidr.addr());
    route.header.destination_prefix_length = cidr.prefix_len();
    route.header.table = RouteHeader::RT_TABLE_MAIN;
    route.header.protocol = RouteProtocol::Static;
    route.header.scope = RouteScope::Link;
    route.header.kind = RouteType::Unicast;
    let metric = match cidr.addr() {
        IpAddr::V4(address) => address.to_bits(),
        IpAddr::V6(address) => address.to_bits() as u32 | 1 << 31,
    };
    route.attributes = vec![
        RouteAttribute::Destination(cidr.network().into()),
        RouteAttribute::Oif(link),
        RouteAttribute::Priority(metric),
    ];
    route
}
