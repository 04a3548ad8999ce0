//! Packs the places of an update. Most of a list's connections share their service address and port, so
//! those are written only when they change, which halves the packets.
//!
//! Each entry is three bytes of its place, a byte of flags, and then its ends: an address and a port each.

use std::net::IpAddr;

use safetimer_kernel::connections::Connection;

const USED: u8 = 1;
const IPV6: u8 = 2;
const NEW_LOCAL: u8 = 4;
/// The longest entry.
pub const LONGEST: usize = 4 + 2 * (16 + 2);

type End = (IpAddr, u16);

#[derive(Default)]
pub struct Packer {
    pub bytes: Vec<u8>,
    local: Option<End>,
}

impl Packer {
    pub fn push(&mut self, place: u32, connection: Option<Connection>) {
        let [a, b, c, _] = place.to_le_bytes();
        let Some(it) = connection.filter(|it| it.local.is_ipv6() == it.remote.is_ipv6()) else {
            return self.bytes.extend([a, b, c, 0]);
        };
        let local = (it.local, it.local_port);
        let is_new = self.local.replace(local) != Some(local);
        let flags = USED + u8::from(it.local.is_ipv6()) * IPV6 + u8::from(is_new) * NEW_LOCAL;
        self.bytes.extend_from_slice(&[a, b, c, flags]);
        if is_new {
            self.push_end(local);
        }
        self.push_end((it.remote, it.remote_port));
    }

    fn push_end(&mut self, (address, port): End) {
        match address {
            IpAddr::V4(it) => self.bytes.extend_from_slice(&it.octets()),
            IpAddr::V6(it) => self.bytes.extend_from_slice(&it.octets()),
        }
        self.bytes.extend_from_slice(&port.to_le_bytes());
    }
}

/// It stops at an entry that is cut short.
pub fn unpack(mut bytes: &[u8]) -> impl Iterator<Item = (u32, Option<Connection>)> {
    let mut last_local = None;
    std::iter::from_fn(move || {
        let [a, b, c, flags] = take(&mut bytes)?;
        let place = u32::from_le_bytes([a, b, c, 0]);
        if flags & USED == 0 {
            return Some((place, None));
        }
        let mut end = || {
            let address = match flags & IPV6 {
                0 => IpAddr::from(take::<4>(&mut bytes)?),
                _ => IpAddr::from(take::<16>(&mut bytes)?),
            };
            Some((address, u16::from_le_bytes(take(&mut bytes)?)))
        };
        if flags & NEW_LOCAL != 0 {
            last_local = end();
        }
        let ((local, local_port), (remote, remote_port)) = (last_local?, end()?);
        Some((
            place,
            Some(Connection {
                local,
                remote,
                local_port,
                remote_port,
            }),
        ))
    })
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}
