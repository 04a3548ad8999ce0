//! Which stuck connections the user means.

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use super::Stall;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selector {
    All,
    Connection(SocketAddr, SocketAddr),
    End(SocketAddr),
    Address(IpAddr),
    Port(u16),
    Process(u32),
}

impl FromStr for Selector {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let end = |text: &str| {
            let address = text.trim().parse::<SocketAddr>().ok()?;
            Some(SocketAddr::new(address.ip().to_canonical(), address.port()))
        };
        let connection = || {
            text.split_once("->")
                .and_then(|(from, to)| end(from).zip(end(to)))
        };
        ((text == "all").then_some(Self::All))
            .or_else(|| connection().map(|(from, to)| Self::Connection(from, to)))
            .or_else(|| end(text).map(Self::End))
            .or_else(|| {
                text.parse()
                    .ok()
                    .map(|it: IpAddr| Self::Address(it.to_canonical()))
            })
            .or_else(|| text.strip_prefix(':')?.parse().ok().map(Self::Port))
            .or_else(|| text.strip_prefix("pid=")?.parse().ok().map(Self::Process))
            .ok_or("expected a finding's subject, ADDRESS:PORT, ADDRESS, :PORT, pid=N or `all`")
    }
}

impl Selector {
    pub fn matches(&self, stall: &Stall) -> bool {
        let ends = [stall.id().local(), stall.id().remote()];
        let process = stall.finding.process.as_deref().unwrap_or_default();
        match self {
            Self::All => true,
            Self::Connection(from, to) => ends == [*from, *to],
            Self::End(end) => ends.contains(end),
            Self::Address(address) => ends.iter().any(|it| it.ip() == *address),
            Self::Port(port) => ends.iter().any(|it| it.port() == *port),
            Self::Process(pid) => process.ends_with(&format!("(pid {pid})")),
        }
    }
}
