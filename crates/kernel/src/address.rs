//! An IP address as the programs in `bpf/` hold it: IPv6, or IPv4 mapped into that.

use std::net::{IpAddr, Ipv6Addr};

use zerocopy::{FromBytes, Immutable, IntoBytes};

pub fn octets(address: IpAddr) -> [u8; 16] {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
        IpAddr::V6(address) => address.octets(),
    }
}

/// As `struct address`, of which each object has a Rust type of its own.
pub fn to_kernel<T: FromBytes>(address: IpAddr) -> T {
    T::read_from_bytes(&octets(address)).expect("an address has 16 bytes")
}

pub fn from_kernel(address: impl IntoBytes + Immutable) -> IpAddr {
    let octets = <[u8; 16]>::read_from_bytes(address.as_bytes());
    Ipv6Addr::from(octets.expect("an address has 16 bytes")).to_canonical()
}
