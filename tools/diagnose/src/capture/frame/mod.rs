//! A frame's TCP header or ICMP error, inside any tunnels. A short snap length cuts options off, and
//! offload leaves lengths at zero, so this asks less of a packet than a general parser does.

mod bytes;
mod link;
mod tunnel;

use std::net::IpAddr;

use etherparse::{Ipv4HeaderSlice, Ipv6HeaderSlice, TcpOptionElement, TcpOptionsIterator};

use super::file::Record;
use super::payload::Payload;
use super::segment::Skipped::{self, Icmp, Malformed, Other, TooDeep, TooShort};
use super::segment::{Notice, Packet, Problem, Segment};
use bytes::{after, array, long, word};

const MAX_TUNNELS: u32 = 4;
const ICMP: u8 = 1;
const TCP: u8 = 6;
const ICMPV6: u8 = 58;

struct Datagram<'a> {
    from: IpAddr,
    to: IpAddr,
    id: u16,
    protocol: u8,
    payload: &'a [u8],
    /// The payload's length on the wire, unless offload left it out.
    len: Option<usize>,
}

pub fn decode(record: &Record<'_>) -> Result<Packet, Skipped> {
    let (packet, place) = link::strip(record.link, record.bytes)?;
    let (datagram, tunnels) = innermost(packet)?;
    let tap = record.interface.rotate_right(8) ^ place ^ tunnels.rotate_right(3);
    match datagram.protocol {
        TCP => tcp(record, &datagram, tap).map(Packet::Tcp),
        _ => icmp(record, &datagram).map(Packet::Icmp).ok_or(Icmp),
    }
}

/// The datagram that holds TCP or ICMP, and the number of tunnels around it.
#[inline(always)]
fn innermost(mut packet: &[u8]) -> Result<(Datagram<'_>, u32), Skipped> {
    for tunnels in 0..=MAX_TUNNELS {
        let datagram = ip(packet)?;
        if matches!(datagram.protocol, TCP | ICMP | ICMPV6) {
            return Ok((datagram, tunnels));
        }
        packet = tunnel::open(datagram.protocol, datagram.payload)?;
    }
    Err(TooDeep)
}

#[inline(always)]
fn ip(packet: &[u8]) -> Result<Datagram<'_>, Skipped> {
    let (from, to, mut protocol, mut start, stated, id): (IpAddr, IpAddr, _, _, usize, _);
    match packet.first().ok_or(TooShort)? >> 4 {
        4 => {
            let header = Ipv4HeaderSlice::from_slice(packet).map_err(|_| TooShort)?;
            if header.fragments_offset().value() != 0 {
                return Err(Other);
            }
            (from, to) = (
                header.source_addr().into(),
                header.destination_addr().into(),
            );
            (protocol, start) = (header.protocol().0, header.slice().len());
            (stated, id) = (header.total_len().into(), header.identification());
        }
        6 => {
            let header = Ipv6HeaderSlice::from_slice(packet).map_err(|_| TooShort)?;
            (from, to) = (
                header.source_addr().into(),
                header.destination_addr().into(),
            );
            (protocol, start, id) = (header.next_header().0, 40, 0);
            stated = match header.payload_length() {
                0 => 0,
                len => usize::from(len) + 40,
            };
        }
        _ => return Err(Malformed),
    }
    // IPv6's extension headers, and IPsec's AH, which does not encrypt.
    while matches!(protocol, 0 | 43 | 51 | 60) || protocol == 44 && word(packet, start + 2)? < 8 {
        let [next, words] = array(packet, start)?;
        let unit = if protocol == 51 { 4 } else { 8 };
        (protocol, start) = (next, start + 8 + usize::from(words) * unit);
    }
    Ok(Datagram {
        from,
        to,
        id,
        protocol,
        payload: after(packet, start)?,
        len: (stated > 0).then(|| stated.saturating_sub(start)),
    })
}

fn tcp(record: &Record<'_>, datagram: &Datagram<'_>, tap: u32) -> Result<Segment, Skipped> {
    let bytes = datagram.payload;
    // A record's own length can be wrong, so it is used only where offload left no other.
    let recorded = || (record.length as usize).saturating_sub(record.bytes.len() - bytes.len());
    let [offset, flags] = array(bytes, 12)?;
    let header_len = usize::from(offset >> 4) * 4;
    let len = (datagram
        .len
        .unwrap_or_else(recorded)
        .checked_sub(header_len))
    .filter(|it| header_len >= 20 && *it < 1 << 24)
    .ok_or(Malformed)?;
    let (header, data) = bytes.split_at(header_len.min(bytes.len()));
    let mut segment = Segment {
        time: record.time,
        tap,
        from: (datagram.from, word(bytes, 0)?).into(),
        to: (datagram.to, word(bytes, 2)?).into(),
        seq: long(bytes, 4)?,
        has_seq: true,
        ack: long(bytes, 8)?,
        flags,
        window: word(bytes, 14)?,
        len: len as u32,
        mss: 0,
        sacks: [None; 4],
        stamp: datagram.id.into(),
        payload: Payload::of(&data[..len.min(data.len())]),
    };
    let options = header.get(20..).unwrap_or_default();
    for option in TcpOptionsIterator::from_slice(options).map_while(Result::ok) {
        match option {
            TcpOptionElement::MaximumSegmentSize(mss) => segment.mss = mss,
            TcpOptionElement::Timestamp(value, _) => segment.stamp |= u64::from(value) << 16,
            TcpOptionElement::SelectiveAcknowledgement(first, [a, b, c]) => {
                segment.sacks = [Some(first), a, b, c];
            }
            _ => {}
        }
    }
    Ok(segment)
}

/// An error quotes the packet that caused it, at least as far as its ports.
fn icmp(record: &Record<'_>, datagram: &Datagram<'_>) -> Option<Notice> {
    let [kind, code, _, _, a, b, c, d] = array(datagram.payload, 0).ok()?;
    let problem = match (datagram.protocol, kind, code) {
        (ICMP, 3, 4) => Problem::TooBig(u16::from_be_bytes([c, d]).into()),
        (ICMPV6, 2, _) => Problem::TooBig(u32::from_be_bytes([a, b, c, d])),
        (ICMP, 3, 2 | 3) | (ICMPV6, 1, 4) => Problem::PortClosed,
        (ICMP, 3, 9 | 10 | 13) | (ICMPV6, 1, 1 | 5 | 6) => Problem::Prohibited,
        (ICMP, 3, _) | (ICMPV6, 1, _) => Problem::Unreachable,
        (ICMP, 11, 0) | (ICMPV6, 3, 0) => Problem::Expired,
        _ => return None,
    };
    let (quoted, _) = innermost(&datagram.payload[8..]).ok()?;
    let port = |at| {
        word(quoted.payload, at)
            .ok()
            .filter(|_| quoted.protocol == TCP)
    };
    Some(Notice {
        time: record.time,
        reporter: (datagram.from, 0).into(),
        problem,
        from: (quoted.from, port(0)?).into(),
        to: (quoted.to, port(2)?).into(),
    })
}
