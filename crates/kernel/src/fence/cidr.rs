//! Reads an address with its prefix length, and says what is wrong with one.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;

pub fn parse_cidr(text: &str) -> Result<IpNet> {
    let (address, prefix) = (text.split_once('/'))
        .context("it needs a prefix length, as in 192.0.2.100/24 or 2001:db8::100/64")?;
    let parsed = address.parse::<IpAddr>().ok();
    let address = parsed.with_context(|| format!("{address:?} is not an IP address"))?;
    ensure!(
        address.to_canonical() == address,
        "write an IPv4 address in its own form, as {}",
        address.to_canonical()
    );
    let longest = IpNet::from(address).max_prefix_len();
    let cidr = prefix
        .parse()
        .ok()
        .and_then(|prefix| IpNet::new(address, prefix).ok());
    cidr.with_context(|| format!("its prefix length must be a number up to {longest}"))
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
            let found = parse_cidr(range)
                .unwrap()
                .contains(&address.parse::<IpAddr>().unwrap());
            assert_eq!(found, inside, "{address} in {range}");
        }
    }
}
