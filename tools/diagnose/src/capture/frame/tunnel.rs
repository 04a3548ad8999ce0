//! From a tunnel's header to the IP packet inside it.

use super::bytes::{after, array, word};
use super::link::{ETHERNET, MPLS, ppp, untag};
use crate::capture::segment::Skipped::{self, Encrypted, Other, Udp, UnknownProtocol};

const GRE: u8 = 47;

/// `protocol` is the outer IP header's.
pub fn open(protocol: u8, payload: &[u8]) -> Result<&[u8], Skipped> {
    match protocol {
        4 | 41 => Ok(payload),
        17 => udp(payload),
        GRE => gre(payload),
        // EtherIP, MPLS in IP, and SRv6's Ethernet.
        97 => untag(ETHERNET, after(payload, 2)?),
        137 => untag(MPLS, payload),
        143 => untag(ETHERNET, payload),
        50 => Err(Encrypted),
        // IGMP, later fragments, RSVP, no next header, EIGRP, OSPF, PIM, VRRP, SCTP and UDP-Lite.
        2 | 44 | 46 | 59 | 88 | 89 | 103 | 112 | 132 | 136 => Err(Other),
        _ => Err(UnknownProtocol(protocol)),
    }
}

fn gre(header: &[u8]) -> Result<&[u8], Skipped> {
    let (flags, kind) = (word(header, 0)?, word(header, 2)?);
    let is_pptp = flags & 7 == 1;
    let (has_sequence, has_ack) = (flags & 0x1000 != 0, is_pptp && flags & 0x80 != 0);
    let fields = [
        flags & 0xc000 != 0,
        flags & 0x2000 != 0,
        has_sequence,
        has_ack,
    ];
    let inner = after(header, 4 + 4 * fields.iter().filter(|it| **it).count())?;
    match kind {
        0x880b => ppp(inner),
        // ERSPAN's type I has no header and no sequence number. Type III may have a second header.
        0x88be => untag(ETHERNET, after(inner, if has_sequence { 8 } else { 0 })?),
        0x22eb => {
            let last = word(inner, 10)?;
            let frame = after(inner, if last & 1 == 1 { 20 } else { 12 })?;
            match last >> 10 & 0x1f {
                2 => Ok(frame),
                _ => untag(ETHERNET, frame),
            }
        }
        // Keep-alives and NHRP.
        0 | 0x2001 => Err(Other),
        _ => untag(kind, inner),
    }
}

fn udp(datagram: &[u8]) -> Result<&[u8], Skipped> {
    let body = datagram.get(8..).ok_or(Udp)?;
    let (from, to) = (word(datagram, 0)?, word(datagram, 2)?);
    match (to, body) {
        (4789 | 8472, _) if from >= 1024 => untag(ETHERNET, after(body, 8)?),
        // VXLAN is put on other ports too, and its header is unlike anything else.
        (_, [8, 0, 0, 0, _, _, _, 0, frame @ ..]) => untag(ETHERNET, frame).map_err(|_| Udp),
        (4790, [_, _, _, next, _, _, _, _, inner @ ..]) => match next {
            1 | 2 => Ok(inner),
            5 => untag(MPLS, inner),
            _ => untag(ETHERNET, inner),
        },
        // Geneve, whose options are counted in words.
        (6081, [options @ ..0x40, ..]) => {
            untag(word(body, 2)?, after(body, 8 + usize::from(*options) * 4)?)
        }
        (4754, _) => gre(body),
        (6635, _) => untag(MPLS, body),
        (2152, [0x30..=0x37, 0xff, ..]) => gtp(body),
        (1701, [flags @ ..0x80, 2, ..]) => l2tp(*flags, body),
        // ESP behind NAT, and the data of WireGuard and of OpenVPN.
        (_, [_, _, _, _, ..]) if (from == 4500 || to == 4500) && body[..4] != [0; 4] => {
            Err(Encrypted)
        }
        (_, [4, 0, 0, 0, ..]) if word(datagram, 4)? >= 40 => Err(Encrypted),
        _ if from == 1194 || to == 1194 => Err(Encrypted),
        _ => Err(Udp),
    }
}

fn gtp(header: &[u8]) -> Result<&[u8], Skipped> {
    if header[0] & 7 == 0 {
        return after(header, 8);
    }
    // Each extension ends with the type of the next.
    let mut end = 12;
    while header[0] & 4 != 0 && array(header, end - 1)? != [0] {
        let [words] = array(header, end)?;
        end += usize::from(words.max(1)) * 4;
    }
    after(header, end)
}

fn l2tp(flags: u8, header: &[u8]) -> Result<&[u8], Skipped> {
    let mut end = 6 + usize::from(flags & 0x40 != 0) * 2 + usize::from(flags & 8 != 0) * 4;
    if flags & 2 != 0 {
        end += 2 + usize::from(word(header, end)?);
    }
    ppp(after(header, end)?)
}
