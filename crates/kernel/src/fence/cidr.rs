//! An address with its prefix length.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};
use ipnet::IpNet;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cidr {
    pub address: IpAddr,
    pub prefix: u8,
}

impl Cidr {
    /// The range that holds just this address.
    pub fn single(address: IpAddr) -> Self {
        let prefix = if address.is_ipv4() { 32 } else { 128 };
        Self { address, prefix }
    }

    /// How many bits of the address follow the prefix.
    pub fn host_bits(self) -> u32 {
        (Self::single(self.address).prefix - self.prefix).into()
    }

    /// The first address of the subnet.
    pub fn network(self) -> IpAddr {
        self.net().network()
    }

    /// For an IPv4 address, this suits its mapped form too.
    pub(super) fn mask(self) -> u128 {
        u128::MAX.checked_shl(self.host_bits()).unwrap_or(0)
    }

    pub fn contains(self, address: IpAddr) -> bool {
        self.net().contains(&address)
    }

    pub fn same_subnet(self, other: Self) -> bool {
        self.prefix == other.prefix && self.contains(other.address)
    }

    fn net(self) -> IpNet {
        IpNet::new_assert(self.address, self.prefix)
    }
}

impl FromStr for Cidr {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (address, prefix) = (text.split_once('/'))
            .context("it needs a prefix length, as in 192.0.2.100/24 or 2001:db8::100/64")?;
        let parsed = address.parse::<IpAddr>().ok();
        let address = parsed.with_context(|| format!("{address:?} is not an IP address"))?;
        ensure!(
            address.to_canonical() == address,
            "write an IPv4 address in its own form, as {}",
            address.to_canonical()
        );
        let longest = Self::single(address).prefix;
        let prefix = prefix.parse().ok().filter(|prefix| *prefix <= longest);
        let prefix = prefix
            .with_context(|| format!("its prefix length must be a number up to {longest}"))?;
        Ok(Self { address, prefix })
    }
}

impl fmt::Display for Cidr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.address, self.prefix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_holds_only_its_own_family_and_subnet() {
        for (range, address, inside) in [
            ("192.0.2.100/25", "192.0.2.127", true),
            ("192.0.2.100/25", "192.0.2.128", false),
            ("0.0.0.0/0", "203.0.113.1", true),
            ("0.0.0.0/0", "::1", false),
            ("::/0", "203.0.113.1", false),
            ("2001:db8::1/128", "2001:db8::1", true),
            ("2001:db8::1/64", "2001:db8:0:1::", false),
        ] {
            let found = range
                .parse::<Cidr>()
                .unwrap()
                .contains(address.parse().unwrap());
            assert_eq!(found, inside, "{address} in {range}");
        }
    }
}
