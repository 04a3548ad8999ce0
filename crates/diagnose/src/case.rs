//! All the evidence of one diagnosis.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Read;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, bail, ensure};

use crate::endpoint::Index;
use crate::input::{self, Damage, Stream};
use crate::sockets::text::Dump;
use crate::sockets::{Counters, Judge, Socket, State, judge};
use crate::words::{count, printable};
use crate::{Connection, Finding, Report, Source, capture, join, logs, spark};

/// A text's kind is told from this much of it.
const HEAD: u64 = 256 << 10;
/// About a million sockets, with all that `ss` can say of them.
const MAX_DUMP: usize = 1 << 30;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub min_stall: Duration,
    /// Whether findings come with plots, which cost memory.
    pub plots: bool,
    /// The time up to which a Spark task without an end has run.
    pub as_of: Option<SystemTime>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            min_stall: Duration::from_secs(1),
            plots: false,
            as_of: None,
        }
    }
}

impl Settings {
    pub fn judge(&self, retries2: Option<u64>) -> Judge {
        Judge {
            min_stall: self.min_stall.as_secs_f64(),
            retries2,
            plots: self.plots,
        }
    }
}

pub struct Origin<'a> {
    pub name: &'a str,
    /// When its last byte was written, or the present if it is still being written.
    pub saved: &'a dyn Fn() -> Option<SystemTime>,
}

/// The error for a file that is no evidence at all, as opposed to evidence that is damaged.
#[derive(Debug, PartialEq, Eq)]
pub struct Unrecognised(&'static str);

impl Unrecognised {
    pub const EMPTY: Self = Self("it is empty");
}

impl fmt::Display for Unrecognised {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.0)
    }
}

impl std::error::Error for Unrecognised {}

const UNKNOWN: Unrecognised = Unrecognised(
    "it is not the output of ss, netstat or nstat, a capture, a Spark event log or an application log",
);

#[derive(Default)]
pub struct Case {
    settings: Settings,
    report: Report,
    /// Each connection, and the first source that has it.
    seen: Index<usize>,
    from_sockets: Vec<Finding>,
    from_captures: Vec<Finding>,
    from_counters: Vec<Finding>,
    hints: Vec<Finding>,
    applications: BTreeMap<String, spark::Application>,
    log: logs::Log,
    baseline: Option<logs::Log>,
}

fn millis(time: SystemTime) -> f64 {
    time.duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_millis() as f64
}

fn cited(mut findings: Vec<Finding>, source: &str) -> Vec<Finding> {
    findings.iter_mut().for_each(|it| it.cite(source));
    findings
}

impl Case {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            ..Self::default()
        }
    }

    pub fn warn(&mut self, source: &str, warning: impl fmt::Display) {
        self.report.warnings.push(format!("{source}: {warning}"));
    }

    pub fn is_empty(&self) -> bool {
        self.report.sources.iter().all(|it| it.kind == "baseline")
    }

    fn note(&mut self, name: &str, kind: &'static str, holds: String) {
        self.report.sources.push(Source {
            name: name.into(),
            kind,
            holds,
        });
    }

    /// Reads evidence of any kind, compressed or not.
    pub fn read(&mut self, origin: &Origin<'_>, reader: impl Read) -> Result<()> {
        self.unpacked(
            origin.name,
            reader,
            |case, head, stream| match capture::is_capture(head) {
                true => case.capture(origin.name, stream),
                false => case.text(origin, input::as_utf8(stream)),
            },
        )
    }

    /// Reads a log of a time when all was well.
    pub fn read_baseline(&mut self, name: &str, reader: impl Read) -> Result<()> {
        self.baseline.get_or_insert_default();
        self.unpacked(name, reader, |case, _, stream| {
            let (head, stream) = input::peek(input::as_utf8(stream), HEAD)?;
            ensure!(
                !is_binary(&head),
                Unrecognised("a baseline must be an application log")
            );
            let mut reader = case.baseline.get_or_insert_default().reader(name);
            input::lines(stream, |line| reader.read(line))?;
            let holds = count(reader.lines, "line");
            case.note(name, "baseline", holds);
            Ok(())
        })
    }

    fn unpacked(
        &mut self,
        name: &str,
        reader: impl Read,
        work: impl FnOnce(&mut Self, &[u8], Stream<'_>) -> Result<()>,
    ) -> Result<()> {
        let damage = Damage::default();
        let (head, stream) = input::unpack(Box::new(reader), &damage)?;
        match (work(self, &head, stream), damage.take()) {
            (Err(_), Some(error)) => bail!("it is truncated or corrupt ({error})"),
            (Ok(()), Some(error)) => {
                self.warn(
                    name,
                    format!("it is truncated or corrupt ({error}); read what came before"),
                );
                Ok(())
            }
            (outcome, None) => outcome,
        }
    }

    fn text(&mut self, origin: &Origin<'_>, stream: Stream<'_>) -> Result<()> {
        let (head, stream) = input::peek(stream, HEAD)?;
        ensure!(!head.trim_ascii().is_empty(), Unrecognised::EMPTY);
        ensure!(!is_binary(&head), UNKNOWN);
        let head = String::from_utf8_lossy(&head)
            .replace("\r\n", "\n")
            .replace('\r', "\n");
        if spark::is_event_log(&head) {
            return self.spark(origin, stream);
        }
        if !Dump::parse(&head).is_empty() {
            return self.dump(origin.name, stream);
        }
        let printed = head
            .lines()
            .take(5)
            .any(|it| it.contains(": Flags [") && it.contains(" > "));
        ensure!(
            !printed,
            Unrecognised("it is tcpdump's text; save the packets with `tcpdump -w FILE`")
        );
        ensure!(self.baseline.is_some() || logs::is_log(&head), UNKNOWN);
        let mut reader = self.log.reader(origin.name);
        input::lines(stream, |line| reader.read(line))?;
        let holds = format!(
            "{}, {} with socket or timeout errors",
            count(reader.lines, "line"),
            reader.errors
        );
        self.note(origin.name, "log", holds);
        Ok(())
    }

    fn spark(&mut self, origin: &Origin<'_>, stream: Stream<'_>) -> Result<()> {
        let key = spark::application_of(origin.name);
        let application = self.applications.entry(key.into()).or_default();
        let mut tasks = 0;
        input::lines(stream, |line| tasks += u64::from(application.read(line)))?;
        application.source = origin.name.into();
        application.saved = application.saved.max((origin.saved)().map_or(0.0, millis));
        application.as_of = self.settings.as_of.map(millis);
        let unreadable = std::mem::take(&mut application.unreadable);
        if unreadable > 0 {
            self.warn(
                origin.name,
                format!(
                    "skipped {}, truncated or not Spark's",
                    count(unreadable, "line")
                ),
            );
        }
        self.note(origin.name, "spark", count(tasks, "finished task"));
        Ok(())
    }

    fn capture(&mut self, name: &str, stream: Stream<'_>) -> Result<()> {
        let capture = capture::read(
            stream,
            self.settings.min_stall.as_secs_f64(),
            self.settings.plots,
        )?;
        capture.warnings.iter().for_each(|it| self.warn(name, it));
        for [from, to] in &capture.connections {
            self.count(&Connection::between(*from, *to), true);
        }
        let holds = format!(
            "{}, {}",
            count(capture.packets, "packet"),
            count(capture.connections.len() as u64, "TCP connection")
        );
        self.from_captures.extend(cited(capture.findings, name));
        self.hints.extend(cited(capture.hints, name));
        self.note(name, "capture", holds);
        Ok(())
    }

    /// Counts a connection, unless an earlier source had it.
    fn count(&mut self, connection: &Connection, either_way: bool) {
        let source = self.report.sources.len();
        let reversed = || self.seen.get(&connection.reversed());
        let from_capture = |it: &&usize| {
            self.report
                .sources
                .get(**it)
                .is_some_and(|it| it.kind == "capture")
        };
        let known = (source > 0).then(|| {
            self.seen
                .get(connection)
                .or_else(|| reversed().filter(|it| either_way || from_capture(it)))
        });
        if known.flatten().is_none_or(|first| *first == source) {
            self.report.connections += 1;
            self.seen.insert(connection, source);
        }
    }

    fn dump(&mut self, name: &str, stream: Stream<'_>) -> Result<()> {
        let mut text = String::new();
        input::lines(Box::new(stream.take(MAX_DUMP as u64 + 1)), |line| {
            text.extend([line, "\n"])
        })?;
        ensure!(
            text.len() <= MAX_DUMP,
            "it has over 1 GiB of socket text; split it"
        );
        let dump = Dump::parse(&text);

        // A file may hold several snapshots. Each socket's latest stall is what is reported.
        let judge = self.settings.judge(None);
        let mut places = foldhash::HashMap::<&Connection, usize>::default();
        let mut latest = Vec::<(&Socket, Option<Finding>)>::new();
        for socket in &dump.sockets {
            let place = *places.entry(&socket.connection).or_insert(latest.len());
            let Some((earlier, finding)) = latest.get_mut(place) else {
                latest.push((socket, judge.socket(socket, None)));
                continue;
            };
            match (judge.socket(socket, Some((earlier, None))), &mut *finding) {
                (Some(new), _) => *finding = Some(new),
                // Listeners that share a port are in one snapshot.
                (None, Some(old))
                    if socket.state != State::Listen
                        && !old.evidence.iter().any(|it| it == RECOVERED) =>
                {
                    old.stuck = false;
                    old.evidence.push(RECOVERED.into());
                }
                _ => {}
            }
            *earlier = socket;
        }
        let detailed = dump
            .sockets
            .iter()
            .any(|it| it.timer.is_some() || it.info.is_some());
        let unjudged = latest
            .iter()
            .filter(|it| it.1.is_none() && !detailed)
            .map(|it| it.0);
        if let Some(warning) = judge::unjudged(unjudged) {
            self.warn(name, warning);
        }
        let findings = latest.iter_mut().filter_map(|it| it.1.take()).collect();
        let (listeners, connections): (Vec<_>, Vec<_>) =
            latest.iter().partition(|it| it.0.state == State::Listen);
        connections
            .iter()
            .for_each(|it| self.count(&it.0.connection, false));
        self.add(
            name,
            [connections.len(), listeners.len()],
            findings,
            (&dump.counters, ""),
        );
        Ok(())
    }

    #[cfg(feature = "live")]
    pub fn add_live(&mut self, name: &str, survey: &crate::live::Survey) {
        let period = format!(" in {}", crate::words::span(survey.period.as_secs_f64()));
        let findings = survey.stalls.iter().map(|it| it.finding.clone()).collect();
        self.report.connections += survey.connections;
        self.add(
            name,
            [survey.connections, survey.listeners],
            findings,
            (&survey.counters, &period),
        );
    }

    fn add(
        &mut self,
        name: &str,
        [connections, listeners]: [usize; 2],
        findings: Vec<Finding>,
        (counters, period): (&Counters, &str),
    ) {
        self.from_sockets.extend(cited(findings, name));
        self.from_counters
            .extend(cited(counters.judge(period), name));
        let parts = [
            (connections, "connection"),
            (listeners, "listener"),
            (counters.len(), "counter"),
        ];
        let parts = parts
            .iter()
            .filter(|it| it.0 > 0)
            .map(|(many, what)| count(*many as u64, what));
        let holds = Some(Vec::from_iter(parts).join(", ")).filter(|it| !it.is_empty());
        let kind = if connections + listeners == 0 && !counters.is_empty() {
            "counters"
        } else {
            "sockets"
        };
        self.note(name, kind, holds.unwrap_or("no TCP sockets".into()));
    }

    pub fn finish(mut self) -> Report {
        self.from_sockets.append(&mut self.from_captures);
        let mut findings =
            join::connections(self.from_sockets, self.hints, &mut self.report.warnings);
        join::counters(&mut findings, self.from_counters);
        findings.sort_by_key(|it| it.cause);
        let mut symptoms = Vec::new();
        for application in self.applications.values() {
            symptoms.extend(application.judge(&mut self.report.warnings));
        }
        symptoms
            .iter_mut()
            .for_each(|task| join::task(task, &findings));
        for (mut finding, peers) in self.log.judge(self.baseline.as_ref()) {
            join::log(&mut finding, peers, &findings);
            symptoms.push(finding);
        }
        findings.append(&mut symptoms);
        self.report.findings = findings;
        self.report
            .warnings
            .iter_mut()
            .for_each(|it| *it = printable(it));
        self.report
    }
}

const RECOVERED: &str = "A later snapshot in the file no longer shows the stall.";

/// A log that was rotated by truncation can have runs of zeros, but not other control codes.
fn is_binary(head: &[u8]) -> bool {
    let odd = head
        .iter()
        .filter(|byte| matches!(byte, 1..=6 | 14..=26 | 28..=31))
        .count();
    odd * 50 > head.len() || !head.is_empty() && head.iter().all(|byte| *byte == 0)
}
