//! Addresses and ports as tools print them: numeric, by name, or cut to a column's width.

use std::collections::HashMap;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::LazyLock;

/// For machines that have no `/etc/services`.
const COMMON: &str = "ssh 22\nsmtp 25\ndomain 53\nhttp 80\nwww 80\nbgp 179\nldap 389\nhttps 443\n\
                      nfs 2049\nmysql 3306\npostgresql 5432\nredis 6379\nhttp-alt 8080";

static SERVICES: LazyLock<HashMap<String, u16>> = LazyLock::new(|| {
    let listed = std::fs::read_to_string("/etc/services").unwrap_or_default();
    let entry = |line: &str| {
        let mut words = line.split_whitespace();
        let (name, port) = (words.next()?, words.next()?.trim_end_matches("/tcp"));
        Some((name.into(), port.parse().ok()?))
    };
    let lines = COMMON.lines().chain(listed.lines());
    lines.filter_map(entry).collect()
});

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Host {
    Address(IpAddr),
    Name(Box<str>),
}

impl Host {
    pub fn parse(text: &str) -> Self {
        let text = text.split('%').next().unwrap_or(text);
        let text = text.trim_matches(['[', ']']);
        match text.parse::<IpAddr>() {
            Ok(address) => Self::Address(address.to_canonical()),
            Err(_) => Self::Name(text.into()),
        }
    }

    /// Also the address that a name such as `ip-10-0-144-224.ec2.internal` spells.
    fn address(&self) -> Option<IpAddr> {
        match self {
            Self::Address(address) => Some(*address),
            Self::Name(name) => {
                let label = name.split('.').next()?;
                let digits = label.strip_prefix("ip-").or(label.strip_prefix("ec2-"));
                let spelled = digits.unwrap_or(label).replace('-', ".");
                spelled.parse::<Ipv4Addr>().ok().map(IpAddr::V4)
            }
        }
    }

    /// `None` if only a name server could tell.
    pub fn is(&self, other: &Self) -> Option<bool> {
        if let (Some(one), Some(other)) = (self.address(), other.address()) {
            return Some(one == other);
        }
        let (Self::Name(one), Self::Name(other)) = (self, other) else {
            return None;
        };
        let label = |name: &str| name.split('.').next().map(str::to_ascii_lowercase);
        Some(label(one) == label(other))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Port {
    Number(u16),
    Name(Box<str>),
    Any,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Endpoint {
    pub(crate) host: Host,
    pub(crate) port: Port,
}

impl Endpoint {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        // The BSDs put a dot before the port.
        let dotted = || {
            text.rsplit_once('.')
                .filter(|(host, _)| host.contains(['.', '*']))
        };
        let (host, port) = match text.rsplit_once(':') {
            Some((_, port)) if port.contains('.') => text.rsplit_once('.')?,
            split => split.or_else(dotted)?,
        };
        Self::of(host, port)
    }

    pub(crate) fn of(host: &str, port: &str) -> Option<Self> {
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b".:-_*[]%@+".contains(&byte);
        if host.len() + port.len() > 300 || !host.bytes().chain(port.bytes()).all(plain) {
            return None;
        }
        let port = match port.parse() {
            _ if host.is_empty() || port.is_empty() => return None,
            Ok(0) => Port::Any,
            Ok(number) => Port::Number(number),
            Err(_) if port == "*" => Port::Any,
            Err(_) => (SERVICES.get(port)).map_or(Port::Name(port.into()), |it| Port::Number(*it)),
        };
        let host = Host::parse(host);
        Some(Self { host, port })
    }

    pub(crate) fn is_ipv6(&self) -> bool {
        matches!(self.host, Host::Address(IpAddr::V6(_)))
    }

    fn may_be(&self, other: &Self) -> bool {
        let named = |end: &Self| matches!(end.port, Port::Name(_));
        (self.port == other.port || named(self) != named(other))
            && self.host.is(&other.host) != Some(false)
    }
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        Self {
            host: Host::Address(address.ip().to_canonical()),
            port: match address.port() {
                0 => Port::Any,
                number => Port::Number(number),
            },
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => write!(out, "{address}"),
            Self::Name(name) => write!(out, "{name}"),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Address(IpAddr::V6(address)) => write!(out, "[{address}]"),
            host => write!(out, "{host}"),
        }?;
        match &self.port {
            Port::Number(number) => write!(out, ":{number}"),
            Port::Name(name) => write!(out, ":{name}"),
            Port::Any => write!(out, ":*"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Connection {
    pub from: Endpoint,
    pub to: Endpoint,
}

impl Connection {
    pub fn between(from: SocketAddr, to: SocketAddr) -> Self {
        let (from, to) = (from.into(), to.into());
        Self { from, to }
    }

    pub(crate) fn reversed(&self) -> Self {
        let (from, to) = (self.to.clone(), self.from.clone());
        Self { from, to }
    }

    /// Whether two tools could have printed these for the same direction of one connection.
    pub(crate) fn may_be(&self, other: &Self) -> bool {
        self.from.may_be(&other.from) && self.to.may_be(&other.to)
    }
}

impl fmt::Display for Connection {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} -> {}", self.from, self.to)
    }
}

/// Finds what is known about a connection, however it was spelled.
pub(crate) struct Index<T> {
    exact: foldhash::HashMap<Connection, T>,
    /// Every entry, under its higher port, which is the one that tells connections apart.
    by_port: foldhash::HashMap<Port, Vec<Connection>>,
}

/// Bounds the search among connections that share a port.
const MAX_CANDIDATES: usize = 64;

impl<T> Default for Index<T> {
    fn default() -> Self {
        let (exact, by_port) = Default::default();
        Self { exact, by_port }
    }
}

impl<T> Index<T> {
    fn telling_port(connection: &Connection) -> &Port {
        let ports = [&connection.from.port, &connection.to.port].into_iter();
        let numbers = ports.filter(|port| matches!(port, Port::Number(_)));
        numbers.max().unwrap_or(&Port::Any)
    }

    pub fn insert(&mut self, connection: &Connection, value: T) {
        if self.exact.insert(connection.clone(), value).is_none() {
            let port = Self::telling_port(connection).clone();
            let alike = self.by_port.entry(port).or_default();
            if alike.len() < MAX_CANDIDATES {
                alike.push(connection.clone());
            }
        }
    }

    pub fn get(&self, connection: &Connection) -> Option<&T> {
        self.exact.get(connection).or_else(|| {
            let alike = self.by_port.get(Self::telling_port(connection))?;
            self.exact
                .get(alike.iter().find(|it| it.may_be(connection))?)
        })
    }
}
