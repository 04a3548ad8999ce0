//! How much of a capture was judged, and what the rest was.

use std::collections::BTreeMap;

use super::segment::Skipped::{self, *};
use crate::finding::Grasp;
use crate::words::{count, number};

/// A damaged capture has every EtherType there is.
const MAX_REASONS: usize = 12;

#[derive(Default)]
pub struct Census {
    pub judged: u64,
    skipped: BTreeMap<Skipped, u64>,
}

fn may_be_tcp(why: Skipped) -> bool {
    !matches!(why, Udp | Icmp | Other)
}

fn phrase(why: Skipped) -> String {
    match why {
        Udp => "UDP",
        Icmp => "ICMP that is not about TCP",
        Other => "ARP or other protocols",
        Encrypted => "in an encrypted tunnel (capture on the tunnel's own interface)",
        UnknownLink(link) => return format!("of the unknown link type {link}"),
        UnknownEtherType(kind) => return format!("of the unknown EtherType {kind:#06x}"),
        UnknownProtocol(protocol) => return format!("of the unknown IP protocol {protocol}"),
        TooShort => "cut before the end of their headers (use a snap length of 256)",
        Malformed => "malformed",
        TooDeep => "inside more than 4 tunnels",
        Excess => "of connections past the first 4,000,000",
        Terse => "printed without flags and numbers (leave out tcpdump's -q)",
        Garbled => "printed in a form that cannot be read (save them with `tcpdump -w FILE`)",
    }
    .into()
}

impl Census {
    pub fn skip(&mut self, why: Skipped) {
        let is_new = self.skipped.len() >= MAX_REASONS && !self.skipped.contains_key(&why);
        let is_noise = is_new
            && matches!(
                why,
                UnknownEtherType(_) | UnknownProtocol(_) | UnknownLink(_)
            );
        *self
            .skipped
            .entry(if is_noise { Malformed } else { why })
            .or_default() += 1;
    }

    pub fn packets(&self) -> u64 {
        self.judged + self.skipped.values().sum::<u64>()
    }

    /// The link type, if it is unknown and the only one.
    pub fn foreign_link(&self) -> Option<i32> {
        match Vec::from_iter(self.skipped.keys())[..] {
            [UnknownLink(link)] if self.judged == 0 => Some(*link),
            _ => None,
        }
    }

    fn hidden(&self) -> u64 {
        let hidden = self.skipped.iter().filter(|it| may_be_tcp(*it.0));
        hidden.map(|it| it.1).sum()
    }

    pub fn grasp(&self) -> Grasp {
        Grasp::of(self.judged, self.hidden())
    }

    /// Any capture has some packets that are not TCP, so those are told of only if they are most.
    pub fn warning(&self) -> Option<String> {
        if self.packets() == 0 {
            return Some("the capture has no packets; check its interface and its filter".into());
        }
        let is_most = self.judged * 2 < self.packets();
        let told = self
            .skipped
            .iter()
            .filter(|it| is_most || may_be_tcp(*it.0));
        let (mut skipped, mut parts) = (0, Vec::new());
        for (why, packets) in told {
            skipped += packets;
            parts.push(format!("{} {}", number(*packets), phrase(*why)));
        }
        let (all, parts) = (count(self.packets(), "packet"), parts.join(", "));
        match (self.judged, skipped) {
            (_, 0) => None,
            (0, _) => Some(format!("found no TCP to judge in {all}: {parts}")),
            _ => Some(format!("skipped {} of {all}: {parts}", number(skipped))),
        }
    }
}
