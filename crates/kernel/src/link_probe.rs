//! Tests one Ethernet link, with or without an address on it: frames of our own for other members,
//! and ARP or neighbour discovery for anyone else.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddrV6, UdpSocket};
use std::os::fd::{AsRawFd, OwnedFd};

use anyhow::Result;
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, sockopt};

use crate::frames::{FrameSocket, arp_request, listen};
use crate::routing::{Link, Mac};

/// IEEE 802's first type for local use.
const BEACON: u16 = 0x88b5;
/// The most frames that one call reads.
const MAX_READ: usize = 1024;
const ARP_REPLY: u8 = 2;
const SOLICITATION: u8 = 135;
const ADVERT: u8 = 136;

/// Nothing here blocks, and a frame that cannot be sent is one that the link has lost.
pub struct LinkProbe {
    link: u32,
    sender: FrameSocket,
    beacons: OwnedFd,
    arp: OwnedFd,
    /// `None` on a host without IPv6.
    discovery: Option<UdpSocket>,
}

impl LinkProbe {
    pub fn open(link: &Link) -> Result<Self> {
        Ok(Self {
            link: link.index,
            sender: FrameSocket::unproven()?,
            beacons: listen(link.index, BEACON)?,
            arp: listen(link.index, libc::ETH_P_ARP as u16)?,
            discovery: open_discovery(link).ok(),
        })
    }

    pub fn send_beacon(&self, from: Mac, to: Mac, payload: &[u8]) {
        let frame = [&to[..], &from, &BEACON.to_be_bytes(), payload].concat();
        let _lost = self.sender.send_frame(self.link, &frame);
    }

    pub fn each_beacon(&self, visit: impl FnMut(&[u8])) {
        each_message(&self.beacons, visit);
    }

    /// Asks who has the address. With an unspecified `source`, that is RFC 5227's probe.
    pub fn ask(&self, (mac, source): (Mac, Ipv4Addr), target: IpAddr) {
        match (target, &self.discovery) {
            (IpAddr::V4(target), _) => {
                let _lost =
                    (self.sender).send_frame(self.link, &arp_request((mac, source), target));
            }
            (IpAddr::V6(target), Some(socket)) => {
                const SOURCE_MAC_OPTION: [u8; 2] = [1, 1];
                let header = [SOLICITATION, 0, 0, 0, 0, 0, 0, 0];
                let message = [&header[..], &target.octets(), &SOURCE_MAC_OPTION, &mac].concat();
                let groups = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00, 0).to_bits();
                let group = Ipv6Addr::from_bits(groups | target.to_bits() & 0xff_ffff);
                let _lost = socket.send_to(&message, SocketAddrV6::new(group, 0, 0, self.link));
            }
            (IpAddr::V6(_), None) => {}
        }
    }

    /// Who has answered since the last call.
    pub fn answers(&self) -> Vec<IpAddr> {
        const SOLICITED: u8 = 0x40;
        let mut found = Vec::new();
        each_message(&self.arp, |message| {
            if let [
                _,
                _,
                _,
                _,
                6,
                4,
                0,
                ARP_REPLY,
                _,
                _,
                _,
                _,
                _,
                _,
                a,
                b,
                c,
                d,
                ..,
            ] = *message
            {
                found.push([a, b, c, d].into());
            }
        });
        if let Some(socket) = &self.discovery {
            each_message(socket, |message| {
                if let [ADVERT, 0, _, _, flags, _, _, _, rest @ ..] = message
                    && flags & SOLICITED != 0
                {
                    found.extend(rest.first_chunk::<16>().map(|it| IpAddr::from(*it)));
                }
            });
        }
        found
    }
}

fn open_discovery(link: &Link) -> io::Result<UdpSocket> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let fd = socket::socket(
        AddressFamily::Inet6,
        SockType::Raw,
        flags,
        SockProtocol::IcmpV6,
    )?;
    socket::setsockopt(&fd, sockopt::BindToDevice, &link.name.clone().into())?;
    socket::setsockopt(&fd, sockopt::Ipv6MulticastHops, &u8::MAX.into())?;
    Ok(fd.into())
}

fn each_message(socket: &impl AsRawFd, mut visit: impl FnMut(&[u8])) {
    let mut buffer = [0; 1500];
    for _ in 0..MAX_READ {
        match socket::recv(socket.as_raw_fd(), &mut buffer, MsgFlags::MSG_DONTWAIT) {
            Ok(len) => visit(&buffer[..len]),
            Err(_) => break,
        }
    }
}
