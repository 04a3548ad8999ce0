//! The TCP connections that NAT rewrites, by the layouts of `linux/netfilter/nfnetlink_conntrack.h`.

use std::net::{IpAddr, SocketAddr};
use std::{fs, io};

use netlink_packet_core::NLM_F_DUMP;
use netlink_sys::protocols::NETLINK_NETFILTER;

use crate::netlink::{Raw, attributes, field};

const GET: u16 = 1 << 8 | 1;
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
    // To ask would load the modules.
    let count = fs::read_to_string("/proc/sys/net/netfilter/nf_conntrack_count");
    if !count.is_ok_and(|it| it.trim() != "0") {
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
