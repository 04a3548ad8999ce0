//! From captured frames to writes, and from writes to outage and spans. It reads no log.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::time::Duration;

use safetimer_lab::checker::{History, Write};
use safetimer_lab::{Frame, Protocol};

use crate::report::{Span, millis, offset};
use crate::service::PORT;

/// Every acknowledged write, dated by when its reply was first seen.
pub fn history(frames: &[Frame]) -> History {
    let mut segments = HashSet::new();
    let replies = frames.iter().filter_map(|frame| {
        let packet = frame.packet().filter(|it| it.source.port() == PORT)?;
        let Protocol::Tcp { sequence } = packet.protocol else {
            return None;
        };
        let count = counter(packet.payload)?;
        let fresh = segments.insert((packet.source, packet.destination, sequence));
        fresh.then_some((frame.host.as_str(), frame.time, count))
    });
    into_tenures(replies)
}

pub fn is_acknowledgement(frame: &Frame) -> bool {
    (frame.packet()).is_some_and(|it| it.source.port() == PORT && counter(it.payload).is_some())
}

/// A client has one request open on a connection, so a segment holds at most one reply.
fn counter(reply: &[u8]) -> Option<u64> {
    let digits = reply.strip_prefix(b":")?.strip_suffix(b"\r\n")?;
    str::from_utf8(digits).ok()?.parse().ok()
}

/// Every run of a service counts from 1, so a host that repeats a number has begun a new tenure.
fn into_tenures<'a>(replies: impl Iterator<Item = (&'a str, Duration, u64)>) -> History {
    let mut hosts = HashMap::<&str, (u64, HashSet<u64>)>::new();
    let mut tenures = 0;
    History::new(replies.map(|(host, time, count)| {
        let (tenure, counts) = hosts.entry(host).or_default();
        if counts.is_empty() || counts.contains(&count) {
            tenures += 1;
            *tenure = tenures;
            counts.clear();
        }
        counts.insert(count);
        Write {
            tenure: *tenure,
            host: host.into(),
            time,
        }
    }))
}

/// The longest part of `window` with no write, be it at the very start or end.
pub fn outage(history: &History, window: &Range<Duration>) -> Duration {
    let times = history.writes().iter().map(|write| write.time);
    let times = times.filter(|time| window.contains(time));
    let bounds = Vec::from_iter([window.start].into_iter().chain(times).chain([window.end]));
    let gaps = bounds.windows(2).map(|pair| pair[1] - pair[0]);
    gaps.max().unwrap_or_default()
}

/// Joins a host's writes that are at most `grain` apart. Times count from `origin`.
pub fn spans(history: &History, origin: Duration, grain: Duration) -> Vec<Span> {
    let succeeded: HashMap<u64, Duration> = (history.tenures().windows(2))
        .map(|pair| (pair[0].id, pair[1].first))
        .collect();
    let mut spans = Vec::<Span>::new();
    for write in history.writes() {
        let at = offset(origin, write.time);
        let split_brain = (succeeded.get(&write.tenure)).is_some_and(|since| write.time > *since);
        match spans.iter_mut().rfind(|span| span.host == write.host) {
            Some(span) if span.split_brain == split_brain && at - span.to_ms <= millis(grain) => {
                span.to_ms = at;
            }
            _ => spans.push(Span {
                host: write.host.clone(),
                from_ms: at,
                to_ms: at,
                split_brain,
            }),
        }
    }
    spans
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ms(millis: u64) -> Duration {
        Duration::from_millis(millis)
    }

    fn history(replies: &[(&'static str, u64, u64)]) -> History {
        into_tenures((replies.iter()).map(|&(host, time, count)| (host, ms(time), count)))
    }

    #[test]
    fn only_an_integer_reply_is_an_acknowledgement() {
        assert_eq!(counter(b":42\r\n"), Some(42));
        for other in [&b""[..], b"-LOADING\r\n", b"+PONG\r\n", b":42"] {
            assert_eq!(counter(other), None);
        }
    }

    #[test]
    fn an_old_primary_that_counts_on_is_split_brain() {
        let history = history(&[("a", 1, 2), ("a", 2, 1), ("b", 5, 1), ("a", 6, 3)]);
        assert_eq!(history.split_brain_writes(), 1);
        let spans = spans(&history, ms(2), ms(10));
        let spans = (spans.iter()).map(|it| (&*it.host, it.from_ms, it.to_ms, it.split_brain));
        let expected = [
            ("a", -1.0, 0.0, false),
            ("b", 3.0, 3.0, false),
            ("a", 4.0, 4.0, true),
        ];
        assert_eq!(Vec::from_iter(spans), expected);
    }

    #[test]
    fn a_restarted_primary_is_a_failover_and_no_split_brain() {
        let history = history(&[("a", 1, 1), ("a", 2, 2), ("b", 5, 1), ("a", 9, 1)]);
        assert_eq!(history.tenures().len(), 3);
        assert_eq!(history.split_brain_writes(), 0);
    }

    #[test]
    fn an_outage_that_never_ends_counts() {
        let history = history(&[("a", 1, 1), ("a", 11, 2), ("a", 15, 3)]);
        assert_eq!(outage(&history, &(ms(10)..ms(16))), ms(4));
        assert_eq!(outage(&history, &(ms(10)..ms(50))), ms(35));
    }
}
