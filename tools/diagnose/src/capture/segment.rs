//! A frame's TCP header. A short snap length cuts options off, and offload leaves lengths at zero,
//! so this asks less of a packet than a general parser does.

use std::net::{IpAddr, SocketAddr};

use etherparse::{
    IpNumber, Ipv4HeaderSlice, Ipv6HeaderSlice, TcpOptionElement, TcpOptionsIterator,
};

use super::Time;
use super::file::Record;

pub const FIN: u8 = 1;
pub const SYN: u8 = 2;
pub const RST: u8 = 4;
pub const ACK: u8 = 16;
const VXLAN_PORTS: [u16; 2] = [4789, 8472];
const MAX_TUNNELS: u8 = 2;

pub struct Segment {
    pub time: Time,
    /// Tells the places at which one capture sees the same packet.
    pub tap: u32,
    pub from: SocketAddr,
    pub to: SocketAddr,
    pub seq: u32,
    pub ack: u32,
    pub flags: u8,
    pub window: u16,
    pub len: u32,
    pub sacks: [Option<(u32, u32)>; 4],
    /// The IP identifier and TCP's timestamp, in which a retransmission differs from a copy.
    pub stamp: u64,
}

impl Segment {
    pub fn has(&self, flags: u8) -> bool {
        self.flags & flags != 0
    }
}

pub enum Skipped {
    NotTcp,
    TooShort,
    UnknownLink,
}

use Skipped::{NotTcp, TooShort, UnknownLink};

fn array<const N: usize>(bytes: &[u8], at: usize) -> Result<[u8; N], Skipped> {
    bytes
        .get(at..)
        .and_then(<[u8]>::first_chunk)
        .copied()
        .ok_or(TooShort)
}

fn word(bytes: &[u8], at: usize) -> Result<u16, Skipped> {
    array(bytes, at).map(u16::from_be_bytes)
}

fn after(bytes: &[u8], len: usize) -> Result<&[u8], Skipped> {
    bytes.get(len..).ok_or(TooShort)
}

/// The link types are those of tcpdump.org's registry.
pub fn decode(record: &Record<'_>) -> Result<Segment, Skipped> {
    let bytes = record.bytes;
    let (packet, place) = match record.link {
        1 => (ethernet(bytes)?, 0),
        113 => (
            untag(word(bytes, 14)?, after(bytes, 16)?)?,
            u32::from(word(bytes, 0)?),
        ),
        276 => {
            let place =
                u32::from_be_bytes(array(bytes, 4)?) << 8 | u32::from(array::<1>(bytes, 10)?[0]);
            (untag(word(bytes, 0)?, after(bytes, 20)?)?, place)
        }
        0 | 108 => (after(bytes, 4)?, 0),
        12 | 14 | 101 | 228 | 229 => (bytes, 0),
        9 | 50 | 104 if matches!(bytes.first(), Some(0xff | 0x0f)) => (after(bytes, 4)?, 0),
        9 => (after(bytes, 2)?, 0),
        _ => return Err(UnknownLink),
    };
    ip(
        record,
        packet,
        record.interface.rotate_right(8) ^ place,
        MAX_TUNNELS,
    )
}

fn ethernet(frame: &[u8]) -> Result<&[u8], Skipped> {
    untag(word(frame, 12)?, after(frame, 14)?)
}

fn untag(mut kind: u16, mut bytes: &[u8]) -> Result<&[u8], Skipped> {
    loop {
        (kind, bytes) = match kind {
            0x0800 | 0x86dd => return Ok(bytes),
            0x8100 | 0x88a8 | 0x9100 => (word(bytes, 2)?, after(bytes, 4)?),
            // MPLS, whose last label is marked.
            0x8847 if word(bytes, 2)? & 0x100 == 0 => (kind, after(bytes, 4)?),
            0x8847 => return after(bytes, 4),
            // PPPoE.
            0x8864 if matches!(word(bytes, 6)?, 0x21 | 0x57) => return after(bytes, 8),
            _ => return Err(NotTcp),
        };
    }
}

fn ip(record: &Record<'_>, packet: &[u8], tap: u32, tunnels: u8) -> Result<Segment, Skipped> {
    let (from, to, mut protocol, mut start, stated, id): (IpAddr, IpAddr, _, _, usize, _);
    match packet.first().ok_or(TooShort)? >> 4 {
        4 => {
            let header = Ipv4HeaderSlice::from_slice(packet).map_err(|_| TooShort)?;
            if header.fragments_offset().value() != 0 {
                return Err(NotTcp);
            }
            (from, to) = (
                header.source_addr().into(),
                header.destination_addr().into(),
            );
            (protocol, start) = (header.protocol(), header.slice().len());
            (stated, id) = (header.total_len().into(), header.identification());
        }
        6 => {
            let header = Ipv6HeaderSlice::from_slice(packet).map_err(|_| TooShort)?;
            (from, to) = (
                header.source_addr().into(),
                header.destination_addr().into(),
            );
            (protocol, start, id) = (header.next_header(), 40, 0);
            stated = match header.payload_length() {
                0 => 0,
                len => usize::from(len) + 40,
            };
            while matches!(protocol.0, 0 | 43 | 60)
                || protocol.0 == 44 && word(packet, start + 2)? < 8
            {
                let [next, words] = array(packet, start)?;
                (protocol, start) = (IpNumber(next), start + 8 + usize::from(words) * 8);
            }
        }
        _ => return Err(NotTcp),
    }
    let payload = after(packet, start)?;
    let inner = |packet| ip(record, packet, !tap, tunnels - 1);
    match protocol {
        IpNumber::TCP => {}
        IpNumber::IPV4 | IpNumber::IPV6 if tunnels > 0 => return inner(payload),
        IpNumber::UDP
            if tunnels > 0 && word(payload, 2).is_ok_and(|it| VXLAN_PORTS.contains(&it)) =>
        {
            return inner(ethernet(after(payload, 16)?)?);
        }
        _ => return Err(NotTcp),
    }
    // A record's own length can be wrong, so it is used only where offload left no other.
    let total = match stated {
        0 => (record.length as usize).saturating_sub(record.bytes.len() - packet.len()),
        _ => stated,
    };
    let [offset, flags] = array(payload, 12)?;
    let header_len = usize::from(offset >> 4) * 4;
    let len = total
        .checked_sub(start + header_len)
        .filter(|it| header_len >= 20 && *it < 1 << 24);
    let mut segment = Segment {
        time: record.time,
        tap,
        from: (from, word(payload, 0)?).into(),
        to: (to, word(payload, 2)?).into(),
        seq: u32::from_be_bytes(array(payload, 4)?),
        ack: u32::from_be_bytes(array(payload, 8)?),
        flags,
        window: word(payload, 14)?,
        len: len.ok_or(NotTcp)? as u32,
        sacks: [None; 4],
        stamp: id.into(),
    };
    let options = payload
        .get(20..header_len.min(payload.len()))
        .unwrap_or_default();
    for option in TcpOptionsIterator::from_slice(options).map_while(Result::ok) {
        match option {
            TcpOptionElement::Timestamp(value, _) => segment.stamp |= u64::from(value) << 16,
            TcpOptionElement::SelectiveAcknowledgement(first, [a, b, c]) => {
                segment.sacks = [Some(first), a, b, c];
            }
            _ => {}
        }
    }
    Ok(segment)
}
