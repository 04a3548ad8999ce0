//! Tells a link's neighbours where an address now is. The frames pass the gate like any others, so
//! one that is sent too late is dropped.

use std::net::{IpAddr, Ipv6Addr};
use std::{fs, io};

use anyhow::Result;
use etherparse::PacketBuilder;

use crate::frames::{FrameSocket, arp_request};
use crate::routing::{Link, Mac};

const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);
const ALL_NODES_MAC: Mac = [0x33, 0x33, 0, 0, 0, 1];

pub struct Announcer(FrameSocket);

impl Announcer {
    pub fn open() -> Result<Self> {
        FrameSocket::open(0).map(Self)
    }

    /// A link that is not Ethernet has no neighbours to tell.
    pub fn announce(&self, address: IpAddr, link: &Link) -> io::Result<()> {
        let Some(mac) = link.mac else {
            return Ok(());
        };
        let frame = match address {
            // RFC 5227's announcement is a request for the sender's own address.
            IpAddr::V4(address) => arp_request((mac, address), address),
            IpAddr::V6(address) => advert(address, mac, is_router(link)),
        };
        self.0.send_frame(link.index, &frame)
    }
}

/// RFC 4861's unsolicited advertisement.
fn advert(address: Ipv6Addr, mac: Mac, router: bool) -> Vec<u8> {
    const NEIGHBOUR_ADVERT: u8 = 136;
    const ROUTER: u8 = 0x80;
    const OVERRIDE: u8 = 0x20;
    const TARGET_MAC_OPTION: [u8; 2] = [2, 1];
    let flags = OVERRIDE | if router { ROUTER } else { 0 };
    let body = [&address.octets()[..], &TARGET_MAC_OPTION, &mac].concat();
    let mut frame = Vec::new();
    PacketBuilder::ethernet2(mac, ALL_NODES_MAC)
        .ipv6(address.octets(), ALL_NODES.octets(), u8::MAX)
        .icmpv6_raw(NEIGHBOUR_ADVERT, 0, [flags, 0, 0, 0])
        .write(&mut frame, &body)
        .expect("the frame is small, and goes to memory");
    frame
}

/// An advert without the router flag makes hosts drop their routes through the address.
fn is_router(link: &Link) -> bool {
    let setting = fs::read(format!("/proc/sys/net/ipv6/conf/{}/forwarding", link.name));
    setting.is_ok_and(|value| !value.starts_with(b"0"))
}
