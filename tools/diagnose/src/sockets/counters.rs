//! The kernel's TCP counters, from `nstat`, `netstat -s` or `/proc/net`.

use std::collections::BTreeMap;

use crate::words::{count, number, percent};
use crate::{Cause, Fault, Finding, advice};

const TOO_BIG: &str = "TcpExtTCPWqueueTooBig";
const RETRANS_FAIL: &str = "TcpExtTCPRetransFail";
const OVERFLOWS: &str = "TcpExtListenOverflows";
const SYN_RETRANS: &str = "TcpExtTCPSynRetrans";
const RETRANS: &str = "TcpRetransSegs";
const OUT: &str = "TcpOutSegs";
const ACTIVE: &str = "TcpActiveOpens";
const FAILS: &str = "TcpAttemptFails";
const PASSIVE: &str = "TcpPassiveOpens";

/// Windows' `netstat -s`, which lists each once for IPv4 and once for IPv6.
const LABELS: [(&str, &str); 5] = [
    ("Active Opens", ACTIVE),
    ("Passive Opens", PASSIVE),
    ("Failed Connection Attempts", FAILS),
    ("Segments Sent", OUT),
    ("Segments Retransmitted", RETRANS),
];

/// How `netstat -s` has worded them over the years, on Linux and the BSDs.
const SENTENCES: [(&str, &str); 16] = [
    ("failed connection attempts", FAILS),
    ("connection request", ACTIVE),
    ("connection accept", PASSIVE),
    ("embryonic connection", FAILS),
    ("listen queue overflow", OVERFLOWS),
    ("discarded due to listener's queue full", OVERFLOWS),
    ("active connection openings", ACTIVE),
    ("active connections openings", ACTIVE),
    ("passive connection openings", PASSIVE),
    ("segments send out", OUT),
    ("segments sent out", OUT),
    ("segments retransmit", RETRANS),
    ("segments received", "TcpInSegs"),
    ("times the listen queue of a socket overflowed", OVERFLOWS),
    ("SYNs to LISTEN sockets", "TcpExtListenDrops"),
    ("other TCP timeouts", "TcpExtTCPTimeouts"),
];

/// By the names that `nstat` uses.
#[derive(Clone, Debug, Default)]
pub struct Counters(BTreeMap<String, u64>);

impl Counters {
    pub fn parse(text: &str) -> Self {
        let mut counters = Self::default();
        let mut previous = Vec::new();
        for line in text.lines() {
            let line = crate::input::uncoloured(line);
            let line = line.trim_start_matches(['>', ' ', '\t']);
            if let Some(json) = line.strip_prefix("{\"kernel\":{") {
                let pairs = json
                    .split([',', '}'])
                    .filter_map(|pair| pair.split_once(':'));
                pairs.for_each(|(name, value)| counters.set(name.trim_matches('"'), value));
            }
            match Vec::from_iter(line.split_whitespace())[..] {
                [group @ ("Tcp:" | "TcpExt:"), ref values @ ..] if !values.is_empty() => {
                    for (name, value) in previous.iter().zip(values) {
                        counters.set(&format!("{}{name}", group.trim_end_matches(':')), value);
                    }
                    previous = values.iter().map(|it| it.to_string()).collect();
                }
                [ref label @ .., "=", value] if label.len() > 1 => {
                    let label = label.join(" ");
                    if let Some((_, name)) =
                        LABELS.iter().find(|it| it.0.eq_ignore_ascii_case(&label))
                    {
                        let sum = value
                            .parse()
                            .map(|it| counters.get(name).saturating_add(it));
                        counters.set(name, &sum.unwrap_or(0).to_string());
                    }
                }
                [value, "data", "packets" | "packet", _, _, ref rest @ ..] => match rest {
                    [] => counters.set(OUT, value),
                    ["retransmitted"] => counters.set(RETRANS, value),
                    _ => {}
                },
                [name, value] if name.ends_with(':') && is_extension(name) => {
                    counters.set(&format!("TcpExt{}", name.trim_end_matches(':')), value);
                }
                [name, value] | [name, value, _] if name.starts_with(['T', 'I', 'U']) => {
                    counters.set(name, value);
                }
                [value, ref words @ ..] if value.parse::<u64>().is_ok() => {
                    let sentence = words.join(" ");
                    if let Some((_, name)) = SENTENCES.iter().find(|it| sentence.starts_with(it.0))
                    {
                        counters.set(name, value);
                    }
                }
                _ => {}
            }
        }
        counters
    }

    fn set(&mut self, name: &str, value: &str) {
        let rest = ["Tcp", "Ip", "Udp", "Icmp"]
            .iter()
            .find_map(|it| name.strip_prefix(it));
        let named =
            rest.is_some_and(|it| it.len() > 3 && it.bytes().all(|b| b.is_ascii_alphanumeric()));
        if let Some(value) = value
            .parse::<u64>()
            .ok()
            .filter(|it| named && *it < 1 << 50)
        {
            // `nstat` prints increases, so a later zero does not undo an earlier count.
            let kept = self.0.entry(name.into()).or_default();
            *kept = value.max(*kept);
        }
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether any of them is TCP's.
    pub fn has_tcp(&self) -> bool {
        self.0.keys().any(|it| it.starts_with("Tcp"))
    }

    pub fn since(&self, earlier: &Self) -> Self {
        let rise = |(name, value): (&String, &u64)| {
            (name.clone(), value.saturating_sub(earlier.get(name)))
        };
        Self(self.0.iter().map(rise).collect())
    }

    fn get(&self, name: &str) -> u64 {
        self.0.get(name).copied().unwrap_or(0)
    }

    /// Counters add up from boot, so each is weighed against the traffic that it is a part of.
    pub(crate) fn judge(&self, period: &str) -> Vec<Finding> {
        let about = |name: &'static str, cause, fault, summary: &str, what: &str| {
            let mut finding = Finding::new(cause, fault, summary).figure(name, self.get(name));
            finding.subject = name.into();
            finding.because(format!(
                "{name}: {what} {}{period}.",
                count(self.get(name), "time")
            ))
        };
        let [too_big, failed, overflows, syns, resent, out] =
            [TOO_BIG, RETRANS_FAIL, OVERFLOWS, SYN_RETRANS, RETRANS, OUT].map(|it| self.get(it));
        let opens = self.get(ACTIVE) + self.get(PASSIVE);
        let syn_share = (syns > 0 && syns <= resent).then(|| {
            format!(
                "{} of {} are SYNs or SYN-ACKs.",
                number(syns),
                count(resent, "retransmitted segment")
            )
        });
        let (local, mut found) = (Cause::NotLeavingHost, Vec::new());
        if too_big > 0 {
            let summary = "The kernel has refused to split segments that it had to retransmit.";
            let finding = about(
                TOO_BIG,
                local,
                Fault::ThisHost,
                summary,
                "tcp_fragment() refused",
            );
            found.push(
                finding
                    .kind("tcp-fragment")
                    .because(advice::FRAGMENT_CAUSE)
                    .advise(advice::FRAGMENT),
            );
        }
        if failed >= 5 && failed * 4 >= resent && failed * 10_000 >= out {
            let summary = "Many retransmissions failed before they left this host.";
            let finding = about(
                RETRANS_FAIL,
                local,
                Fault::ThisHost,
                summary,
                "a retransmission failed",
            );
            found.push(finding.advise(advice::DROPPED));
        }
        // The count takes in handshakes that other hosts began and reset, so it can pass the connects.
        let (fails, active) = (self.get(FAILS), self.get(ACTIVE));
        let (tried, whose) = match fails > active {
            true => (opens.max(fails), "handshake"),
            false => (active, "connect"),
        };
        let most_fail = fails >= 10 && fails * 2 > tried && opens > 0;
        if most_fail {
            let summary = format!("Most of this host's {whose}s fail.");
            let finding = about(
                FAILS,
                Cause::ConnectFailing,
                Fault::Unknown,
                &summary,
                "a handshake failed",
            )
            .kind("most-fail")
            .because(format!(
                "That is {} of {}.",
                percent(fails, tried),
                count(tried, whose)
            ));
            // A connect that times out has sent its SYN again several times.
            let resent = self.0.get(SYN_RETRANS).or(self.0.get(RETRANS));
            let how = resent
                .filter(|_| fails <= active)
                .map(|resent| match *resent < fails {
                    true => {
                        "Few were sent again, so they are refused at once, and do not time out."
                    }
                    false => "Enough were sent again that they may be timing out.",
                });
            found.push(finding.maybe(how.map(String::from)).advise(
                "Find where they go: `tcpdump -i any -w FILE 'tcp[13] & 6 != 0 or icmp'` captures \
                 the handshakes, and `safetimer diagnose FILE` names the peers. Usually a client \
                 keeps trying a service that is down, has moved, or is behind a firewall.",
            ));
        }
        if overflows > 0 && overflows * 1000 >= self.get(PASSIVE) {
            let summary = "Accept queues have overflowed, so new connections were dropped.";
            let what = "an accept queue overflowed";
            let finding = about(
                OVERFLOWS,
                Cause::AcceptQueueFull,
                Fault::Application,
                summary,
                what,
            );
            found.push(finding.maybe(syn_share).advise(advice::ACCEPT));
        } else if !most_fail && syns >= 5 && opens > 0 && syns * 2 >= opens {
            let summary = "Many handshakes had to be repeated.";
            let what = "a SYN or SYN-ACK was sent again";
            let finding = about(
                SYN_RETRANS,
                Cause::ConnectFailing,
                Fault::Network,
                summary,
                what,
            );
            let opened = format!("The host began or accepted {}.", count(opens, "connection"));
            found.push(finding.because(opened).advise(advice::CONNECT));
        }
        let lost = resent.saturating_sub(syns + failed);
        if lost >= 100 && out > 0 && lost * 20 >= out {
            let summary = "Much of what this host sends has to be sent again.";
            let finding = about(
                RETRANS,
                Cause::Loss,
                Fault::Network,
                summary,
                "a segment was sent again",
            );
            let share = format!(
                "Without handshakes, that is {} of {}.",
                percent(lost, out),
                count(out, "segment")
            );
            found.push(finding.kind("heavy").because(share).advise(advice::LOSS));
        }
        found
    }
}

/// `netstat -s` prints by name the counters that it has no sentence for.
fn is_extension(name: &str) -> bool {
    name.len() > 6 && (name.starts_with("TCP") || name.starts_with("Listen"))
}
