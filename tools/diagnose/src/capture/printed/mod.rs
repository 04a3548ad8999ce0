//! tcpdump's text. It is read as words, so that any version, any choice of options and any
//! wrapping of lines reads the same.

mod clock;
mod numbers;
mod record;

use std::collections::VecDeque;

use anyhow::{Result, ensure};

use super::segment::{Notice, Packet, Problem, Skipped};
use super::table::{Capture, Table};
use super::{SECOND, Time};
use crate::Endpoint;
use crate::endpoint::Port;
use crate::input::unwrap;
use clock::{Clock, Stamp};
use numbers::Numbers;
use record::{Error, Printed};

/// Lines are unwrapped this many bytes at a time.
const BATCH: usize = 256 << 10;
/// All headers come before this much of a packet's text, and the rest is its data.
const MAX_RECORD: usize = 2048;
/// Without `-v`, an ICMP error is matched to one of this many segments before it.
const RECENT: usize = 64;
/// A router asks by ARP for three seconds before it sends its error.
const ERROR_DELAY: Time = 5 * SECOND;

fn starts_record(line: &str) -> bool {
    clock::split(line).is_some()
}

/// Calls `each` with the time and the words of each packet.
fn records(text: &str, mut each: impl FnMut(Stamp, &[&str])) {
    let lines = unwrap::lines(text, starts_record);
    let (mut stamp, mut words, mut len) = (None, Vec::new(), 0);
    for line in &lines {
        let mut rest = line.as_str();
        if let Some((next, after)) = clock::split(line) {
            if let Some(stamp) = stamp.replace(next) {
                each(stamp, &words);
            }
            words.clear();
            (rest, len) = (after, 0);
        }
        if len < MAX_RECORD {
            len += rest.len();
            words.extend(
                rest.split_whitespace()
                    .filter(|it| *it != "\\")
                    .take(MAX_RECORD),
            );
        }
    }
    if let Some(stamp) = stamp {
        each(stamp, &words);
    }
}

pub struct Reader {
    batch: String,
    packets: Packets,
}

struct Packets {
    table: Table,
    clock: Clock,
    numbers: Numbers,
    /// The time, the ends and the length of each.
    recent: VecDeque<(Time, [Endpoint; 2], u32)>,
}

impl Reader {
    /// `None` if the text that begins with `head` is not tcpdump's.
    pub fn of(head: &str, min_stall: f64, plots: bool) -> Result<Option<Self>> {
        let (mut timed, mut stamps) = (0, Vec::new());
        records(head, |stamp, words| {
            timed += 1;
            match record::parse(words) {
                Some(Printed::Tcp(tcp)) => {
                    stamps.push((stamp, tcp.ticks.map(|it| (tcp.ends[0].clone(), it))))
                }
                Some(_) => stamps.push((stamp, None)),
                None => {}
            }
        });
        if stamps.is_empty() {
            let is_tcp = |line: &str| {
                let words = Vec::from_iter(line.split_whitespace());
                matches!(record::parse(&words), Some(Printed::Tcp(_)))
            };
            ensure!(
                !head.lines().any(is_tcp),
                "it is tcpdump's text, but its packets have no times; print them without -t"
            );
        }
        // A log may quote a packet.
        if stamps.is_empty() || stamps.len() * 10 < timed {
            return Ok(None);
        }
        let (mut table, clock) = (Table::new(min_stall, plots), Clock::of(&stamps));
        table.legend.dial = clock.dial;
        let (numbers, recent) = Default::default();
        let packets = Packets {
            table,
            clock,
            numbers,
            recent,
        };
        Ok(Some(Self {
            batch: String::new(),
            packets,
        }))
    }

    pub fn read(&mut self, line: &str) {
        if self.batch.len() >= BATCH && (starts_record(line) || self.batch.len() >= 4 * BATCH) {
            self.flush();
        }
        self.batch.extend([line, "\n"]);
    }

    fn flush(&mut self) {
        records(&self.batch, |stamp, words| self.packets.take(stamp, words));
        self.batch.clear();
    }

    pub fn finish(mut self) -> Capture {
        self.flush();
        let mut capture = self.packets.table.finish();
        capture
            .warnings
            .extend(self.packets.clock.doubt.map(String::from));
        capture
    }
}

impl Packets {
    fn take(&mut self, stamp: Stamp, words: &[&str]) {
        let Some(printed) = record::parse(words) else {
            return;
        };
        let time = self.clock.time(stamp);
        let packet = match printed {
            Printed::Tcp(tcp) => {
                (0..tcp.untimed).for_each(|_| self.table.census.skip(Skipped::Garbled));
                let ends = tcp.ends.each_ref().map(|it| self.table.legend.address(it));
                let segment = self.numbers.segment(time, ends, &tcp);
                self.recent.truncate(RECENT - 1);
                self.recent.push_front((time, tcp.ends, segment.len));
                Ok(Packet::Tcp(segment))
            }
            Printed::Error(error) => self
                .notice(time, error)
                .map(Packet::Icmp)
                .ok_or(Skipped::Icmp),
            Printed::Skipped(why) => Err(why),
        };
        self.table.take(time, &packet);
    }

    fn notice(&mut self, time: Time, error: Error) -> Option<Notice> {
        let Error {
            reporter,
            problem,
            about: [from, to],
            is_quoted,
        } = error;
        let drew_it = |(sent, ends, len): &&(Time, [Endpoint; 2], u32)| {
            time - sent < ERROR_DELAY
                && ends[0].host == from.host
                && (ends[1].host == to.host || to.host == from.host)
                && (to.port == Port::Any || to.port == ends[1].port)
                && (*len > super::sizes::ALWAYS_FITS || !matches!(problem, Problem::TooBig(_)))
        };
        let is_tcp = is_quoted || to.port != Port::Any || matches!(problem, Problem::TooBig(_));
        let sent = self.recent.iter().find(drew_it).filter(|_| !is_quoted);
        let ends = sent
            .map(|it| it.1.clone())
            .or((is_tcp && from.host != to.host).then_some([from, to]))?;
        let legend = &mut self.table.legend;
        let [from, to] = ends.each_ref().map(|it| legend.address(it));
        Some(Notice {
            time,
            reporter: legend.address(&reporter),
            problem,
            from,
            to,
        })
    }
}
