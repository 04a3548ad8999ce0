//! Tells each kind of evidence by its content, and hands it to its reader.

use std::io::Read;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Result, bail, ensure};

use super::{Case, Origin, Unrecognised, cited};
use crate::input::{self, Damage, Stream};
use crate::sockets::text::Dump;
use crate::sockets::{State, judge, snapshots};
use crate::words::count;
use crate::{Connection, capture, logs, spark};

/// A text's kind is told from this much of it.
const HEAD: u64 = 256 << 10;
/// About a million sockets, with all that `ss` can say of them.
const MAX_DUMP: usize = 1 << 30;

const UNKNOWN: Unrecognised = Unrecognised(
    "it is not the output of ss, netstat or nstat, a capture, a Spark event log or an application log",
);

fn millis(time: SystemTime) -> f64 {
    time.duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_millis() as f64
}

impl Case {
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
        let reformatted =
            head.trim_start().starts_with(['[', '{']) && head.contains("\"SparkListenerLogStart\"");
        ensure!(
            !reformatted,
            Unrecognised("it has Spark's events, but not one to a line; undo that with `jq -c`")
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

        let mut latest = snapshots::judge(&self.settings.judge(None), &dump.sockets);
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
}

/// A log that was rotated by truncation can have runs of zeros, but not other control codes.
fn is_binary(head: &[u8]) -> bool {
    let odd = head
        .iter()
        .filter(|byte| matches!(byte, 1..=6 | 14..=26 | 28..=31))
        .count();
    odd * 50 > head.len() || !head.is_empty() && head.iter().all(|byte| *byte == 0)
}
