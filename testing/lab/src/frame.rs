//! Ethernet frames: parsing those captured, and building those to inject.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Result, bail};
use etherparse::{NetSlice, PacketBuilder, SlicedPacket, TransportSlice};

/// An Ethernet address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Mac(pub [u8; 6]);

impl Mac {
    /// The address of every station.
    pub const BROADCAST: Self = Self([0xff; 6]);
}

impl fmt::Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|byte| format!("{byte:02x}")).join(":"))
    }
}

/// A frame that entered the switch.
#[derive(Clone, Debug)]
pub struct Frame {
    /// When the kernel received it at the switch.
    pub time: Duration,
    /// The host on the port where it came in, whatever addresses the frame claims.
    pub host: String,
    /// The host's end of that link: `eth0` or `eth1`.
    pub interface: &'static str,
    /// All of it, from the Ethernet header on, with checksums filled in.
    pub bytes: Vec<u8>,
}

impl Frame {
    /// The IP packet inside, unless it is something else or malformed.
    pub fn packet(&self) -> Option<Packet<'_>> {
        Packet::parse(&self.bytes)
    }

    /// The address that this ARP packet or neighbour advert gives to its sender.
    pub fn advertised(&self) -> Option<IpAddr> {
        const NEIGHBOUR_ADVERT: u8 = 136;
        let sliced = SlicedPacket::from_ethernet(&self.bytes).ok()?;
        match (sliced.net?, sliced.transport) {
            (NetSlice::Arp(arp), _) => {
                Some((*arp.sender_protocol_addr().first_chunk::<4>()?).into())
            }
            (_, Some(TransportSlice::Icmpv6(icmp))) if icmp.type_u8() == NEIGHBOUR_ADVERT => {
                Some((*icmp.payload().first_chunk::<16>()?).into())
            }
            _ => None,
        }
    }

    /// Whether it comes from the address, or advertises it.
    pub fn speaks_for(&self, address: IpAddr) -> bool {
        self.advertised() == Some(address)
            || self.packet().is_some_and(|it| it.source.ip() == address)
    }
}

/// What an IP packet carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Udp,
    /// With the sequence number, by which a retransmission can be told from new data.
    Tcp {
        sequence: u32,
    },
    /// Any other IP protocol number, or a fragment.
    Other(u8),
}

/// An IP packet. Its ports are 0 unless it is UDP or TCP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet<'a> {
    pub source: SocketAddr,
    pub destination: SocketAddr,
    pub protocol: Protocol,
    pub payload: &'a [u8],
}

impl<'a> Packet<'a> {
    /// Parses a whole Ethernet frame.
    pub fn parse(frame: &'a [u8]) -> Option<Self> {
        let sliced = SlicedPacket::from_ethernet(frame).ok()?;
        let net = sliced.net?;
        let (source, destination): (IpAddr, IpAddr) = match &net {
            NetSlice::Ipv4(ip) => (
                ip.header().source().into(),
                ip.header().destination().into(),
            ),
            NetSlice::Ipv6(ip) => (
                ip.header().source().into(),
                ip.header().destination().into(),
            ),
            NetSlice::Arp(_) => return None,
        };
        let (protocol, from, to, payload) = match sliced.transport {
            Some(TransportSlice::Udp(udp)) => (
                Protocol::Udp,
                udp.source_port(),
                udp.destination_port(),
                udp.payload(),
            ),
            Some(TransportSlice::Tcp(tcp)) => {
                let protocol = Protocol::Tcp {
                    sequence: tcp.sequence_number(),
                };
                (
                    protocol,
                    tcp.source_port(),
                    tcp.destination_port(),
                    tcp.payload(),
                )
            }
            _ => {
                let inner = net.ip_payload_ref()?;
                (Protocol::Other(inner.ip_number.0), 0, 0, inner.payload)
            }
        };
        Some(Self {
            source: (source, from).into(),
            destination: (destination, to).into(),
            protocol,
            payload,
        })
    }
}

/// Builds a frame that holds one UDP datagram.
pub fn udp_frame(
    from: (Mac, SocketAddr),
    to: (Mac, SocketAddr),
    payload: &[u8],
) -> Result<Vec<u8>> {
    const HOP_LIMIT: u8 = 64;
    let ((from_mac, from), (to_mac, to)) = (from, to);
    let ethernet = PacketBuilder::ethernet2(from_mac.0, to_mac.0);
    let ip = match (from.ip(), to.ip()) {
        (IpAddr::V4(from), IpAddr::V4(to)) => ethernet.ipv4(from.octets(), to.octets(), HOP_LIMIT),
        (IpAddr::V6(from), IpAddr::V6(to)) => ethernet.ipv6(from.octets(), to.octets(), HOP_LIMIT),
        _ => bail!("{from} and {to} are of different address families"),
    };
    let mut frame = Vec::new();
    ip.udp(from.port(), to.port()).write(&mut frame, payload)?;
    Ok(frame)
}
