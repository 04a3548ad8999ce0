//! From a link's header to the IP packet behind it.

use super::bytes::{after, array, long, word};
use crate::capture::segment::Skipped::{self, Encrypted, Other, UnknownEtherType, UnknownLink};

pub const ETHERNET: u16 = 0x6558;
pub const MPLS: u16 = 0x8847;

/// The packet, and a number for the interface and direction. The link types are those of
/// tcpdump.org's registry.
pub fn strip(link: i32, bytes: &[u8]) -> Result<(&[u8], u32), Skipped> {
    let packet = match link {
        1 => untag(ETHERNET, bytes)?,
        113 => {
            let place = word(bytes, 0)?.into();
            return Ok((untag(word(bytes, 14)?, after(bytes, 16)?)?, place));
        }
        276 => {
            let place = long(bytes, 4)? << 8 | u32::from(array::<1>(bytes, 10)?[0]);
            return Ok((untag(word(bytes, 0)?, after(bytes, 20)?)?, place));
        }
        0 | 108 => after(bytes, 4)?,
        12 | 14 | 101 | 228 | 229 => bytes,
        9 | 50 => ppp(bytes)?,
        // Cisco's HDLC.
        104 => untag(word(bytes, 2)?, after(bytes, 4)?)?,
        _ => return Err(UnknownLink(link)),
    };
    Ok((packet, 0))
}

/// The address, the control byte and the protocol's first byte may each be left out.
pub fn ppp(frame: &[u8]) -> Result<&[u8], Skipped> {
    match frame.strip_prefix(&[0xff, 3]).unwrap_or(frame) {
        [0, 0x21 | 0x57, packet @ ..] | [0x21 | 0x57, packet @ ..] => Ok(packet),
        [2, 0x81, labels @ ..] => untag(MPLS, labels),
        [0, 0xfd, ..] | [0xfd, ..] => Err(Encrypted),
        _ => Err(Other),
    }
}

/// `kind` is the EtherType of `bytes`.
pub fn untag(mut kind: u16, mut bytes: &[u8]) -> Result<&[u8], Skipped> {
    loop {
        (kind, bytes) = match kind {
            0x0800 | 0x86dd => return Ok(bytes),
            ETHERNET => (word(bytes, 12)?, after(bytes, 14)?),
            0x8100 | 0x88a8 | 0x9100 => (word(bytes, 2)?, after(bytes, 4)?),
            // The last label is marked, and only the next byte tells what follows it.
            MPLS | 0x8848 if word(bytes, 2)? & 0x100 == 0 => (kind, after(bytes, 4)?),
            MPLS | 0x8848 => match array::<1>(bytes, 4)?[0] >> 4 {
                4 | 6 => return after(bytes, 4),
                // A pseudowire, with a control word or without.
                _ if word(bytes, 4)? == 0 => (ETHERNET, after(bytes, 8)?),
                _ => (ETHERNET, after(bytes, 4)?),
            },
            0x8864 => match word(bytes, 6)? {
                0x0281 => (MPLS, after(bytes, 8)?),
                _ => return ppp(after(bytes, 6)?),
            },
            // A provider's backbone bridge, and a fabric extender's tag.
            0x88e7 => (ETHERNET, after(bytes, 4)?),
            0x8926 => (word(bytes, 4)?, after(bytes, 6)?),
            // SNAP, behind a length.
            ..0x0600 if bytes.starts_with(&[0xaa, 0xaa, 3, 0, 0, 0]) => {
                (word(bytes, 6)?, after(bytes, 8)?)
            }
            0x88e5 => return Err(Encrypted),
            // LLC, ARP, and what switches and access points say to each other.
            ..0x0600
            | 0x0806
            | 0x0842
            | 0x6002
            | 0x8035
            | 0x8808
            | 0x8809
            | 0x8863
            | 0x888e
            | 0x8899
            | 0x88cc
            | 0x88e1
            | 0x88f7
            | 0x8902
            | 0x893a
            | 0x9000 => return Err(Other),
            _ => return Err(UnknownEtherType(kind)),
        };
    }
}
