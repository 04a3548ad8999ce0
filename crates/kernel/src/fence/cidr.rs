//! Reads addresses as operators write them, and says what is wrong with one.

use std::net::IpAddr;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use ipnet::IpNet;

/// The value of `--address`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceAddress {
    pub cidr: IpNet,
    pub interface: Option<String>,
}

impl FromStr for ServiceAddress {
    type Err = anyhow::Error;

    /// The interface follows the address, as in RFC 4007, or its prefix length, or `dev` as for `ip`.
    fn from_str(text: &str) -> Result<Self> {
        let (cidr, interface) = match Vec::from_iter(text.split_whitespace())[..] {
            [cidr, "dev", name] if !cidr.contains('%') => (cidr.into(), Some(name)),
            [word] => match word.split_once('%') {
                None => (word.into(), None),
                Some((address, rest)) => {
                    let (name, prefix) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
                    (format!("{address}{prefix}"), Some(name))
                }
            },
            _ => bail!(
                "write one address, as in 192.0.2.100/24, or with its interface, as in 192.0.2.100/24%eth1"
            ),
        };
        ensure!(
            interface != Some(""),
            "the name of an interface must follow the %"
        );
        Ok(Self {
            cidr: parse_cidr(&cidr)?,
            interface: interface.map(String::from),
        })
    }
}

/// With no prefix length, it is the one address.
pub fn parse_cidr(text: &str) -> Result<IpNet> {
    let (address, prefix) = text
        .split_once('/')
        .map_or((text, None), |(it, prefix)| (it, Some(prefix)));
    let parsed = address.parse::<IpAddr>().ok();
    let address = parsed.with_context(|| format!("{address:?} is not an IP address"))?;
    ensure!(
        address.to_canonical() == address,
        "write an IPv4 address in its own form, as {}",
        address.to_canonical()
    );
    let longest = IpNet::from(address).max_prefix_len();
    let cidr = prefix
        .map_or(Some(longest), |it| it.parse().ok())
        .and_then(|prefix| IpNet::new(address, prefix).ok());
    cidr.with_context(|| format!("its prefix length must be a number up to {longest}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interface_may_be_named_in_any_usual_way() {
        for (text, cidr, interface) in [
            ("192.0.2.100", "192.0.2.100/32", None),
            (" 2001:DB8::1 ", "2001:db8::1/128", None),
            ("192.0.2.100/24%eth1.7", "192.0.2.100/24", Some("eth1.7")),
            ("fe80::1%eth1/64", "fe80::1/64", Some("eth1")),
            ("fe80::1%eth1", "fe80::1/128", Some("eth1")),
            ("192.0.2.100/24  dev eth1", "192.0.2.100/24", Some("eth1")),
        ] {
            let read: ServiceAddress = text.parse().unwrap();
            assert_eq!(
                (&*read.cidr.to_string(), read.interface.as_deref()),
                (cidr, interface)
            );
        }
        for text in [
            "",
            "192.0.2.1%",
            "192.0.2.1/",
            "192.0.2.1/24%a/24",
            "192.0.2.1 192.0.2.2",
            "192.0.2.1%a dev b",
        ] {
            assert!(text.parse::<ServiceAddress>().is_err(), "{text}");
        }
    }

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
