//! The words that tcpdump prints for one packet.

use std::hash::BuildHasher;
use std::str::FromStr;

use crate::Endpoint;
use crate::capture::payload::{METHODS, Payload};
use crate::capture::segment::{ACK, FIN, Problem, RST, SYN, Skipped};
use crate::endpoint::{Host, Port};

pub struct Tcp {
    pub ends: [Endpoint; 2],
    pub tap: u32,
    pub id: u16,
    pub flags: u8,
    pub seq: Option<u32>,
    pub ack: u32,
    pub window: u16,
    pub len: u32,
    pub mss: u16,
    pub sacks: [Option<(u32, u32)>; 4],
    pub ticks: Option<u32>,
    pub payload: Payload,
    /// The segments that follow it with no time of their own.
    pub untimed: usize,
}

pub struct Error {
    pub reporter: Endpoint,
    pub problem: Problem,
    /// The ends of the packet that drew it. Unless that is quoted, ports may be missing, and where
    /// the error names no destination, both are the sender.
    pub about: [Endpoint; 2],
    pub is_quoted: bool,
}

pub enum Printed {
    Tcp(Tcp),
    Error(Error),
    Skipped(Skipped),
}

/// The number that a word begins with.
fn leading<T: FromStr>(word: &str) -> Option<T> {
    word.split(|it: char| !it.is_ascii_digit())
        .next()?
        .parse()
        .ok()
}

fn value<T: FromStr>(words: &[&str], name: &str) -> Option<T> {
    words
        .windows(2)
        .rfind(|it| it[0].trim_start_matches('(') == name)
        .and_then(|it| leading(it[1]))
}

fn host(word: &str) -> Endpoint {
    let name = word.strip_suffix([':', ',']).unwrap_or(word);
    Endpoint {
        host: Host::parse(name),
        port: Port::Any,
    }
}

fn ends(words: &[&str], arrow: usize) -> Option<[Endpoint; 2]> {
    let end = |word: &str| {
        let (host, port) = word.rsplit_once('.')?;
        // Three dots are an address without a port.
        word.parse::<std::net::Ipv4Addr>()
            .is_err()
            .then(|| Endpoint::of(host, port))?
    };
    Some([
        end(words[arrow - 1])?,
        end(words[arrow + 1].strip_suffix(':')?)?,
    ])
}

/// Where each `A > B:` is. A tunnel has one for each layer.
fn arrows<'a>(words: &'a [&str]) -> impl Iterator<Item = usize> + 'a {
    (1..words.len().saturating_sub(2))
        .filter(|at| words[*at] == ">" && words[at + 1].ends_with(':'))
}

/// `Flags [S.],` or, before version 4, `S`.
fn flags(words: &[&str]) -> Option<u8> {
    let (letters, dot) = match words {
        ["Flags", "[none],", ..] => return Some(0),
        ["Flags", letters, ..] => (letters.strip_prefix('[')?.split(']').next()?, ACK),
        [letters, ..] => (letters.trim_end_matches(','), 0),
        [] => return None,
    };
    let bit = |letter| match letter {
        'F' => Some(FIN),
        'S' => Some(SYN),
        'R' => Some(RST),
        '.' => Some(dot),
        'P' | 'U' | 'E' | 'W' | 'e' => Some(0),
        _ => None,
    };
    letters
        .chars()
        .try_fold(0, |all, letter| Some(all | bit(letter)?))
        .filter(|_| !letters.is_empty())
}

/// `None` if it is no packet.
pub fn parse(words: &[&str]) -> Option<Printed> {
    let mut skipped = None;
    for (layer, arrow) in arrows(words).enumerate() {
        let rest = &words[arrow + 2..];
        if let (Some(flags), Some(ends)) = (flags(rest), ends(words, arrow)) {
            let read = tcp(&words[..arrow], rest, ends, flags, layer as u32);
            return Some(read.map_or(Printed::Skipped(Skipped::Garbled), Printed::Tcp));
        }
        let is_ip = words[..arrow]
            .iter()
            .any(|it| matches!(*it, "IP" | "IP6" | "IPv4" | "IPv6"));
        let is_icmp = |word: &&str| {
            word.trim_start_matches('[')
                .get(..4)
                .is_some_and(|it| it.eq_ignore_ascii_case("icmp"))
        };
        let why = match rest[0] {
            _ if is_icmp(&rest[0]) || rest[0] == "[bad" && rest.get(1).is_some_and(is_icmp) => {
                return Some(
                    error(words, arrow).map_or(Printed::Skipped(Skipped::Icmp), Printed::Error),
                );
            }
            "tcp" => Skipped::Terse,
            "Flags" => Skipped::Garbled,
            _ if !is_ip => continue,
            first if first.starts_with("[|") => Skipped::TooShort,
            first if first.starts_with("ESP(") || first == "UDP-encap:" => Skipped::Encrypted,
            first if first.starts_with("ip-proto-") || first.starts_with("GRE") => Skipped::Garbled,
            _ if rest.contains(&"Flags") && rest.contains(&"win") => Skipped::Garbled,
            _ if ends(words, arrow).is_some() => Skipped::Udp,
            _ => Skipped::Other,
        };
        skipped = Some(why);
    }
    let start = &words[..words.len().min(12)];
    let is_link = start
        .iter()
        .any(|it| matches!(*it, "ARP," | "arp" | "STP" | "LLDP," | "ethertype"));
    let is_ip = words.first().is_some_and(|it| matches!(*it, "IP" | "IP6"));
    let is_cut = words.contains(&">") && (is_ip || words.contains(&"win"));
    let other = is_link
        .then_some(Skipped::Other)
        .or(is_cut.then_some(Skipped::Garbled));
    skipped.or(other).map(Printed::Skipped)
}

/// `100:200`, `100:200(100)` or `{100:200}`.
fn range(word: &str) -> Option<(u32, u32)> {
    let (from, to) = word.split_once(':')?;
    Some((from.parse().ok()?, leading(to)?))
}

fn tcp(before: &[&str], words: &[&str], ends: [Endpoint; 2], flags: u8, layer: u32) -> Option<Tcp> {
    let window_at = words.iter().take(16).position(|it| *it == "win")?;
    let (numbers, rest) = words.split_at(window_at);
    let span = numbers.iter().find_map(|it| range(it));
    let ack = value(numbers, "ack");
    // The options end at a bracket, and what follows may be the packet's own data.
    let opening = rest
        .iter()
        .take(6)
        .position(|it| it.starts_with('<') || *it == "options");
    let options = opening.map_or(&[][..], |at| {
        let len = rest[at..].iter().position(|it| it.contains([']', '>']));
        &rest[at..len.map_or(rest.len(), |len| at + len + 1)]
    });
    let options = Vec::from_iter(options.iter().flat_map(|it| it.split([',', '[', '<', '{'])));
    let mut sacks = options
        .iter()
        .filter(|it| it.contains('}'))
        .filter_map(|it| range(it));
    // `-i any` names the interface and the direction.
    let place = before
        .iter()
        .take(3)
        .position(|it| matches!(*it, "In" | "Out" | "P"));
    let place = place.map_or(0, |at| {
        foldhash::fast::FixedState::default().hash_one(&before[..=at])
    });
    Some(Tcp {
        ends,
        tap: place as u32 ^ layer,
        id: value(before, "id").unwrap_or(0),
        flags: if ack.is_some() { flags | ACK } else { flags },
        seq: span.map(|it| it.0).or_else(|| value(numbers, "seq")),
        ack: ack.or((flags & ACK == 0).then_some(0))?,
        window: leading(rest.get(1)?)?,
        len: Some(span.map_or(0, |(from, to)| to.wrapping_sub(from))).filter(|it| *it < 1 << 24)?,
        mss: value(&options, "mss").unwrap_or(0),
        sacks: std::array::from_fn(|_| sacks.next()),
        ticks: value(&options, "val").or_else(|| value(&options, "timestamp")),
        payload: request(rest).unwrap_or_default(),
        untimed: arrows(rest)
            .filter(|at| self::flags(&rest[at + 2..]).is_some())
            .count(),
    })
}

/// tcpdump prints an HTTP request's first line on the usual ports. With `-A` it is in the data,
/// right behind the headers' bytes.
fn request(words: &[&str]) -> Option<Payload> {
    let line = words.windows(3).find(|it| it[2].starts_with("HTTP/1."))?;
    let method = METHODS.iter().find(|it| line[0].ends_with(it.trim_end()))?;
    Some(Payload::of(format!("{method}{}", line[1]).as_bytes()))
}

/// In the wordings of tcpdump's `print-icmp.c` and `print-icmp6.c`.
fn error(words: &[&str], arrow: usize) -> Option<Error> {
    let rest = &words[arrow + 2..];
    let quote = arrows(rest).next();
    let message = &rest[..quote.unwrap_or(rest.len()).min(20)];
    let find = |name: &str| {
        message
            .iter()
            .position(|it| it.trim_end_matches(',') == name)
    };
    let says = |name| find(name).is_some();
    let problem = match () {
        () if says("frag") || says("big") => Problem::TooBig(value(message, "mtu").unwrap_or(0)),
        () if says("in-transit") => Problem::Expired,
        () if !says("unreachable") || says("udp") => return None,
        () if says("prohibited") => Problem::Prohibited,
        () if says("port") || says("protocol") => Problem::PortClosed,
        () => Problem::Unreachable,
    };
    let (reporter, sender) = (host(words[arrow - 1]), host(words[arrow + 1]));
    if let Some(at) = quote {
        let is_tcp = flags(&rest[at + 2..]).is_some() || matches!(rest[at + 2], "tcp" | "[|tcp]");
        let about = ends(rest, at).filter(|_| is_tcp)?;
        return Some(Error {
            reporter,
            problem,
            about,
            is_quoted: true,
        });
    }
    // ICMP has `HOST tcp port 80 unreachable` or `host HOST unreachable`, and ICMPv6 has
    // `destination unreachable, unreachable port, HOST tcp port 80`.
    let word = |at: Option<usize>| message.get(at?).copied();
    let named = match (find("tcp"), find("destination")) {
        (Some(at), _) => word(at.checked_sub(1)).zip(word(Some(at + 2))),
        (None, Some(at)) => word(Some(at + 4)).map(|it| (it, "*")),
        (None, None) => {
            word(find("unreachable").and_then(|at| at.checked_sub(1))).map(|it| (it, "*"))
        }
    };
    let named = named.filter(|it| it.0 != "ICMP");
    let to = named.and_then(|(host, port)| {
        Endpoint::of(host.trim_end_matches(','), port.trim_end_matches(','))
    });
    let about = [sender.clone(), to.unwrap_or(sender)];
    Some(Error {
        reporter,
        problem,
        about,
        is_quoted: false,
    })
}
