//! Sends UDP as whole Ethernet frames, so that nothing waits for ARP or is routed to loopback.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};

use anyhow::{Context, Result};
use etherparse::{IpDscp, IpHeaders, Ipv4Header, Ipv6Header, PacketBuilder};
use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, setsockopt, socket, sockopt};
use safetimer_protocol::wire::MAX_PACKET;

use crate::routing::Mac;

pub const BROADCAST: Mac = [0xff; 6];
/// DSCP CS6, which switches queue apart for the network's own control, as they do VRRP.
pub(crate) const TRAFFIC_CLASS: u8 = 0xc0;
const HOP_LIMIT: u8 = 64;
const MAX_HEADERS: usize = 14 + 40 + 8;

#[derive(Clone, Copy, Debug)]
pub struct Envelope {
    pub link: u32,
    pub from: Mac,
    pub to: Mac,
    pub source: SocketAddr,
    pub destination: SocketAddr,
}

pub struct FrameSocket(OwnedFd);

impl FrameSocket {
    /// The hooks prove the departure of this socket's frames. They know them by
    /// `HEARTBEAT_PRIORITY`, which is also the highest that queueing disciplines know.
    pub fn proven() -> Result<Self> {
        Self::open(7)
    }

    pub fn unproven() -> Result<Self> {
        Self::open(6)
    }

    pub(crate) fn open(priority: i32) -> Result<Self> {
        let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
        let fd = socket(AddressFamily::Packet, SockType::Raw, flags, None)
            .context("cannot open a packet socket")?;
        setsockopt(&fd, sockopt::Priority, &priority).context("cannot set a socket's priority")?;
        Ok(Self(fd))
    }

    /// Never blocks or allocates. Success means only that the frame was queued.
    pub fn send(&self, envelope: &Envelope, payload: &[u8]) -> io::Result<()> {
        let ethernet = PacketBuilder::ethernet2(envelope.from, envelope.to);
        let ip = match (envelope.source.ip(), envelope.destination.ip()) {
            (IpAddr::V4(from), IpAddr::V4(to)) => {
                let header = Ipv4Header {
                    source: from.octets(),
                    destination: to.octets(),
                    time_to_live: HOP_LIMIT,
                    dscp: IpDscp::try_new(TRAFFIC_CLASS >> 2).expect("it has six bits"),
                    ..Default::default()
                };
                IpHeaders::Ipv4(header, Default::default())
            }
            (IpAddr::V6(from), IpAddr::V6(to)) => {
                let header = Ipv6Header {
                    source: from.octets(),
                    destination: to.octets(),
                    hop_limit: HOP_LIMIT,
                    traffic_class: TRAFFIC_CLASS,
                    ..Default::default()
                };
                IpHeaders::Ipv6(header, Default::default())
            }
            _ => return Err(io::ErrorKind::InvalidInput.into()),
        };
        let udp = (ethernet.ip(ip)).udp(envelope.source.port(), envelope.destination.port());
        let len = udp.size(payload.len());
        let mut buffer = [0; MAX_HEADERS + MAX_PACKET];
        let written = udp.write(&mut &mut buffer[..], payload);
        written.map_err(|_| io::ErrorKind::InvalidInput)?;
        self.send_frame(envelope.link, &buffer[..len])
    }

    /// The same for a frame that is already whole.
    pub(crate) fn send_frame(&self, link: u32, frame: &[u8]) -> io::Result<()> {
        let link = link_address(link, u16::from_be_bytes([frame[12], frame[13]]));
        let (to, to_len) = ((&raw const link).cast(), size_of_val(&link) as _);
        // SAFETY: both pointers are readable for the lengths given.
        Errno::result(unsafe {
            libc::sendto(
                self.0.as_raw_fd(),
                frame.as_ptr().cast(),
                frame.len(),
                0,
                to,
                to_len,
            )
        })?;
        Ok(())
    }
}

/// A socket that receives the payloads of one link's frames of one type.
pub(crate) fn listen(link: u32, kind: u16) -> Result<OwnedFd> {
    let fd = socket(
        AddressFamily::Packet,
        SockType::Datagram,
        SockFlag::SOCK_CLOEXEC,
        None,
    )
    .context("cannot open a packet socket")?;
    let link = link_address(link, kind);
    // SAFETY: the pointer is readable for the length given.
    Errno::result(unsafe {
        libc::bind(
            fd.as_raw_fd(),
            (&raw const link).cast(),
            size_of_val(&link) as _,
        )
    })?;
    Ok(fd)
}

fn link_address(link: u32, kind: u16) -> libc::sockaddr_ll {
    libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: kind.to_be(),
        sll_ifindex: link as i32,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    }
}

pub(crate) fn arp_request((mac, source): (Mac, Ipv4Addr), target: Ipv4Addr) -> Vec<u8> {
    const ETHERNET_IPV4_REQUEST: [u8; 8] = [0, 1, 8, 0, 6, 4, 0, 1];
    let ethernet = [
        &BROADCAST[..],
        &mac,
        &(libc::ETH_P_ARP as u16).to_be_bytes(),
    ]
    .concat();
    let ends = [&mac[..], &source.octets(), &[0; 6], &target.octets()].concat();
    [&ethernet[..], &ETHERNET_IPV4_REQUEST, &ends].concat()
}
