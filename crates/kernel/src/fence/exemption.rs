//! What an operator lets a fenced host send.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use anyhow::{Context, Error, Result, bail};

use super::cidr::Cidr;
use crate::address::{from_kernel, to_kernel};
use crate::skeleton::fence::types::{self, exemption_kind as Kind};
use crate::sockets::Socket;

const SSH: u16 = 22;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exemption {
    /// A port of this host.
    Tcp(u16),
    Udp(u16),
    To(Cidr),
    From(Cidr),
}

impl Exemption {
    /// Agrees with `operator_exempts` in `bpf/gate/exempt.h`.
    pub fn covers_tcp(self, socket: &Socket) -> bool {
        self == Self::Tcp(socket.local.port()) || self.covers_addresses(socket)
    }

    pub fn covers_udp(self, socket: &Socket) -> bool {
        self == Self::Udp(socket.local.port()) || self.covers_addresses(socket)
    }

    fn covers_addresses(self, socket: &Socket) -> bool {
        match self {
            Self::To(range) => range.contains(socket.remote.ip()),
            Self::From(range) => range.contains(socket.local.ip()),
            Self::Tcp(_) | Self::Udp(_) => false,
        }
    }

    pub(super) fn to_kernel(self) -> types::exemption {
        let on_port = |kind, port: u16| types::exemption {
            kind,
            port: port.into(),
            ..Default::default()
        };
        let in_range = |kind, range: Cidr| types::exemption {
            kind,
            port: 0,
            network: to_kernel(range.network()),
            mask: to_kernel(Ipv6Addr::from(range.mask()).into()),
        };
        match self {
            Self::Tcp(port) => on_port(Kind::EXEMPT_TCP, port),
            Self::Udp(port) => on_port(Kind::EXEMPT_UDP, port),
            Self::To(range) => in_range(Kind::EXEMPT_TO, range),
            Self::From(range) => in_range(Kind::EXEMPT_FROM, range),
        }
    }

    pub(super) fn from_kernel(stored: &types::exemption) -> Option<Self> {
        let range = || {
            let host_bits: u32 = stored.mask.words.iter().map(|it| it.count_zeros()).sum();
            let mut range = Cidr::single(from_kernel(stored.network));
            range.prefix -= host_bits as u8;
            range
        };
        match stored.kind {
            Kind::EXEMPT_TCP => Some(Self::Tcp(stored.port as u16)),
            Kind::EXEMPT_UDP => Some(Self::Udp(stored.port as u16)),
            Kind::EXEMPT_TO => Some(Self::To(range())),
            Kind::EXEMPT_FROM => Some(Self::From(range())),
            _ => None,
        }
    }
}

impl FromStr for Exemption {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let port = |text: &str| {
            let port = text.parse().ok().filter(|port| *port != 0);
            port.context("a port is a number from 1 to 65535")
        };
        let range = |text: &str| match text.parse::<IpAddr>() {
            Ok(address) => Ok(Cidr::single(address.to_canonical())),
            Err(_) if text.contains('/') => text.parse(),
            Err(_) => bail!("{text:?} is neither an IP address nor a range of them"),
        };
        Ok(match text.split_once(':') {
            None if text == "ssh" => Self::Tcp(SSH),
            Some(("tcp", rest)) => Self::Tcp(port(rest)?),
            Some(("udp", rest)) => Self::Udp(port(rest)?),
            Some(("to", rest)) => Self::To(range(rest)?),
            Some(("from", rest)) => Self::From(range(rest)?),
            _ => bail!("it must be ssh, tcp:PORT, udp:PORT, to:CIDR or from:CIDR"),
        })
    }
}

impl fmt::Display for Exemption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(SSH) => f.write_str("ssh"),
            Self::Tcp(port) => write!(f, "tcp:{port}"),
            Self::Udp(port) => write!(f, "udp:{port}"),
            Self::To(range) => write!(f, "to:{range}"),
            Self::From(range) => write!(f, "from:{range}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_agent_reads_the_exemptions_that_were_stored() {
        for text in [
            "ssh",
            "udp:68",
            "to:0.0.0.0/0",
            "to:::/0",
            "from:10.0.0.0/9",
            "from:::1/128",
        ] {
            let stored = text.parse::<Exemption>().unwrap().to_kernel();
            assert_eq!(Exemption::from_kernel(&stored).unwrap().to_string(), text);
        }
    }
}
