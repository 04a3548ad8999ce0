//! Connection tracking's entries for TCP, by the layouts of `linux/netfilter/nfnetlink_conntrack.h`.

use std::net::{IpAddr, SocketAddr};
use std::{fs, io};

use netlink_packet_core::{NLA_F_NESTED, NLM_F_ACK, NLM_F_DUMP};
use netlink_sys::protocols::NETLINK_NETFILTER;

use crate::netlink::{Raw, attributes, field};

const GET: u16 = 1 << 8 | 1;
const DELETE: u16 = 1 << 8 | 2;
const ORIGINAL: u16 = 1;
const REPLY: u16 = 2;
const STATUS: u16 = 3;
const TCP_STATE: [u16; 3] = [4, 1, 1];
const SOURCE_NAT: u32 = 1 << 4;
const DESTINATION_NAT: u32 = 1 << 5;
/// From `SYN_RECV` to `CLOSE_WAIT`.
const OPEN: std::ops::RangeInclusive<u8> = 2..=5;

/// Visits each as its peer sees it: the end that NAT shows, and then the peer's own.
pub fn each_rewritten(mut visit: impl FnMut(SocketAddr, SocketAddr)) -> io::Result<()> {
    if !is_in_use() {
        return Ok(());
    }
    Raw::open(NETLINK_NETFILTER)?.ask(GET, NLM_F_DUMP, &[0; 4], |message| {
        let entry = message.get(4..).unwrap_or_default();
        if !find(entry, &TCP_STATE).is_some_and(|it| OPEN.contains(&field::<1>(it, 0)[0])) {
            return;
        }
        let status = find(entry, &[STATUS]).map_or(0, |it| u32::from_be_bytes(field(it, 0)));
        for (rewritten, from_peer) in [(DESTINATION_NAT, ORIGINAL), (SOURCE_NAT, REPLY)] {
            let tuple = find(entry, &[from_peer]).filter(|_| status & rewritten != 0);
            if let Some((peer, shown)) = tuple.and_then(|it| end(it, 0).zip(end(it, 1))) {
                visit(shown, peer);
            }
        }
    })
}

/// Deletes the entry that a packet from the first end to the second would match. If NAT rewrites the
/// first end, there is none such.
pub fn forget(ends: impl Iterator<Item = (SocketAddr, SocketAddr)>) -> io::Result<()> {
    if !is_in_use() {
        return Ok(());
    }
    let mut socket = Raw::open(NETLINK_NETFILTER)?;
    for (from, to) in ends {
        let address = |which: u16, end: SocketAddr| match end.ip() {
            IpAddr::V4(it) => attribute(1 + which, &[&it.octets()]),
            IpAddr::V6(it) => attribute(3 + which, &[&it.octets()]),
        };
        let port = |which: u16, end: SocketAddr| attribute(2 + which, &[&end.port().to_be_bytes()]);
        let tcp = attribute(1, &[&[libc::IPPROTO_TCP as u8]]);
        let addresses = attribute(1 | NLA_F_NESTED, &[&address(0, from), &address(1, to)]);
        let ports = attribute(2 | NLA_F_NESTED, &[&tcp, &port(0, from), &port(1, to)]);
        let family = if from.is_ipv4() {
            libc::AF_INET
        } else {
            libc::AF_INET6
        };
        let tuple = attribute(ORIGINAL | NLA_F_NESTED, &[&addresses, &ports]);
        let body = [&[family as u8, 0, 0, 0], &tuple[..]].concat();
        let _there_was_none = socket.ask(DELETE, NLM_F_ACK, &body, |_| {});
    }
    Ok(())
}

/// To ask the kernel would load its modules.
fn is_in_use() -> bool {
    let count = fs::read_to_string("/proc/sys/net/netfilter/nf_conntrack_count");
    count.is_ok_and(|it| it.trim() != "0")
}

fn attribute(kind: u16, parts: &[&[u8]]) -> Vec<u8> {
    let value = parts.concat();
    let mut bytes = [
        &(4 + value.len() as u16).to_ne_bytes(),
        &kind.to_ne_bytes(),
        &value[..],
    ]
    .concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

fn find<'a>(nested: &'a [u8], path: &[u16]) -> Option<&'a [u8]> {
    path.iter().try_fold(nested, |nested, wanted| {
        attributes(nested).find_map(|(kind, value)| (kind == *wanted).then_some(value))
    })
}

/// A tuple's source, or with 1 its destination.
fn end(tuple: &[u8], which: u16) -> Option<SocketAddr> {
    let ipv4 = find(tuple, &[1, 1 + which]).map(|it| IpAddr::from(field::<4>(it, 0)));
    let ipv6 = || find(tuple, &[1, 3 + which]).map(|it| IpAddr::from(field::<16>(it, 0)));
    let port = u16::from_be_bytes(field(find(tuple, &[2, 2 + which])?, 0));
    Some((ipv4.or_else(ipv6)?, port).into())
}
