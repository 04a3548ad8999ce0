//! The times that tcpdump prints, with any number of `-t`.

use crate::Endpoint;
use crate::capture::legend::Dial;
use crate::capture::{SECOND, Time};

const HOUR: Time = 3600 * SECOND;
const DAY: Time = 24 * HOUR;
/// The gaps between this many packets do not grow and grow.
const ENOUGH: usize = 12;

#[derive(Clone, Copy)]
pub enum Stamp {
    /// The time of day, or with `-ttt` and `-ttttt` a span.
    Clock(Time),
    /// `-tttt`, in some zone.
    Dated(Time),
    /// `-tt`
    Epoch(Time),
    /// `-ttt` before version 4.
    Gap(Time),
}

fn digits(text: &str) -> Option<Time> {
    let is_number = (1..=10).contains(&text.len()) && text.bytes().all(|it| it.is_ascii_digit());
    is_number.then(|| text.parse().ok())?
}

/// Whole seconds and microseconds.
fn point(word: &str) -> Option<(&str, Time)> {
    let (whole, fraction) = word.split_once('.')?;
    let scale = 10i64.pow(9u32.checked_sub(fraction.len() as u32)?);
    (fraction.len() >= 3).then_some((whole, digits(fraction)? * scale / 1000))
}

fn clock(word: &str) -> Option<Time> {
    let (whole, micros) = point(word)?;
    let mut parts = whole
        .split(':')
        .map(|it| digits(it).filter(|_| it.len() == 2));
    let [hours, minutes, seconds] = [parts.next()??, parts.next()??, parts.next()??];
    parts
        .next()
        .is_none()
        .then_some(((hours * 60 + minutes) * 60 + seconds) * SECOND + micros)
}

fn date(word: &str) -> Option<Time> {
    let midnight = (word.len() == 10)
        .then(|| humantime::parse_rfc3339(&format!("{word}T00:00:00Z")).ok())??;
    Some(
        midnight
            .duration_since(std::time::UNIX_EPOCH)
            .ok()?
            .as_secs() as Time
            * SECOND,
    )
}

/// A line's time and the rest of it. A packet's number or a date may come first.
pub fn split(line: &str) -> Option<(Stamp, &str)> {
    let (mut rest, mut before) = (line, "");
    for _ in 0..4 {
        let (word, after) = rest.trim_start().split_once(char::is_whitespace)?;
        // With several queues, a gap can be negative.
        let stamp = match (clock(word.trim_start_matches('-')), point(word)) {
            (Some(_), _) if word.starts_with('-') => Some(Stamp::Clock(0)),
            (Some(time), _) => {
                Some(date(before).map_or(Stamp::Clock(time), |day| Stamp::Dated(day + time)))
            }
            (None, Some((whole, micros))) if word.len() - whole.len() > 6 => {
                digits(whole).map(|it| Stamp::Epoch(it * SECOND + micros))
            }
            _ if word.len() == 6 && after.starts_with("IP") => {
                let whole = before.strip_suffix('.').and_then(digits).unwrap_or(0);
                digits(word).map(|micros| Stamp::Gap(whole * SECOND + micros))
            }
            _ => None,
        };
        if let Some(stamp) = stamp {
            return Some((stamp, after));
        }
        (rest, before) = (after, word);
    }
    None
}

pub struct Clock {
    pub dial: Dial,
    pub doubt: Option<&'static str>,
    counts_gaps: bool,
    last: Time,
}

impl Clock {
    /// `-ttt` and `-ttttt` print alike, so the first packets must tell. Each comes with its sender
    /// and its TCP timestamp, if it has one.
    pub fn of(packets: &[(Stamp, Option<(Endpoint, u32)>)]) -> Self {
        let times = Vec::from_iter(packets.iter().map(|it| match it.0 {
            Stamp::Clock(time) => time,
            _ => DAY,
        }));
        let falls = times.windows(2).any(|it| it[0] < HOUR && it[1] < it[0] / 2);
        let is_span = falls || times.first() == Some(&0);
        let by_ticks = || {
            let (sender, first) = packets.first()?.1.as_ref()?;
            let ticks = |at: usize| packets[at].1.as_ref().filter(|it| it.0 == *sender);
            let (at, last) = (1..packets.len())
                .rev()
                .find_map(|at| Some((at, ticks(at)?.1)))?;
            // Nearly all hosts tick in milliseconds.
            let passed = Time::from(last.wrapping_sub(*first)) * 1000;
            Some((times[..=at].iter().sum::<Time>() - passed).abs() < (times[at] - passed).abs())
        };
        let counts_gaps = match times.len() {
            3..ENOUGH if is_span && !falls => by_ticks(),
            _ => Some(falls),
        };
        let doubt = "its times were taken to count from the first packet (-ttttt). If each counts from the packet before (-ttt), the waits are longer; print it with -tt";
        Self {
            dial: match packets.first().map(|it| it.0) {
                Some(Stamp::Epoch(_)) => Dial::Utc,
                Some(Stamp::Gap(_)) => Dial::SinceFirstPacket,
                _ if is_span => Dial::SinceFirstPacket,
                _ => Dial::TimeOfDay,
            },
            doubt: counts_gaps.is_none().then_some(doubt),
            counts_gaps: counts_gaps.unwrap_or(false),
            last: 0,
        }
    }

    pub fn time(&mut self, stamp: Stamp) -> Time {
        let time = match stamp {
            Stamp::Dated(time) | Stamp::Epoch(time) => time,
            Stamp::Gap(gap) => self.last + gap,
            Stamp::Clock(gap) if self.counts_gaps => self.last + gap,
            // On the day that puts it nearest to the packet before.
            Stamp::Clock(time) => time + ((self.last - time + DAY / 2) / DAY).max(0) * DAY,
        };
        self.last = time.min(1 << 53);
        self.last
    }
}
