//! A service address together with its link.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use ipnet::IpNet;

use crate::address::{from_kernel, octets};

/// An address that is, or may be, configured on a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Holding {
    pub cidr: IpNet,
    pub link: u32,
}

impl Holding {
    pub fn scoped(&self) -> Scoped {
        Scoped::new(self.cidr.addr(), self.link)
    }
}

/// Any address that the host has.
#[derive(Clone, Copy, Debug)]
pub struct Configured {
    pub cidr: IpNet,
    pub link: u32,
    /// In IPv4, whether an earlier address of the subnet is the one that the kernel sends from.
    pub secondary: bool,
}

impl Configured {
    pub fn scoped(&self) -> Scoped {
        Scoped::new(self.cidr.addr(), self.link)
    }
}

/// Tells one of a host's addresses from the others. One that is link-local is another on each link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Scoped {
    pub ip: IpAddr,
    /// Zero for every link.
    zone: u32,
}

impl Scoped {
    const LINK_LOCAL: u128 = 0xfe80 << 112;
    /// This matches `key_of` in `bpf/gate/fence_maps.h`.
    const KEY: u128 = 0xff00 << 112;

    pub fn new(ip: IpAddr, link: u32) -> Self {
        let zone = if Self::has_zone(ip) { link } else { 0 };
        Self { ip, zone }
    }

    /// Whether it is in `fe80::/64`.
    pub fn has_zone(ip: IpAddr) -> bool {
        matches!(ip, IpAddr::V6(ip) if ip.to_bits() >> 64 == Self::LINK_LOCAL >> 64)
    }

    /// Whether they may be the same.
    pub fn meets(&self, other: Self) -> bool {
        self.ip == other.ip && (self.zone == other.zone || self.zone == 0 || other.zone == 0)
    }

    pub(super) fn key(&self) -> [u8; 16] {
        let mut key = octets(self.ip);
        if self.zone != 0 {
            key[..4].copy_from_slice(&Self::KEY.to_be_bytes()[..4]);
            key[4..8].copy_from_slice(&self.zone.to_ne_bytes());
        }
        key
    }

    pub(super) fn from_key(key: [u8; 16]) -> Self {
        let bits = u128::from_be_bytes(key);
        if bits >> 96 != Self::KEY >> 96 {
            return Self::new(from_kernel(key), 0);
        }
        let ip = Ipv6Addr::from_bits(Self::LINK_LOCAL | u128::from(bits as u64));
        Self::new(
            ip.into(),
            u32::from_ne_bytes([key[4], key[5], key[6], key[7]]),
        )
    }
}

impl fmt::Display for Scoped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ip.fmt(f)
    }
}
