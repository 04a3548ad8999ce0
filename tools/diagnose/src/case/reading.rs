//! Tells each kind of evidence by its content, and hands it to its reader.

use std::io::Read;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Result, bail, ensure};

use super::{Case, Origin, Settings, Unrecognised, cited, foreign};
use crate::capture::{Capture, printed};
use crate::finding::Grasp;
use crate::input::growth::Growth;
use crate::input::{self, Damage, Stream};
use crate::sockets::text::Dump;
use crate::sockets::{State, crowds, judge, snapshots};
use crate::words::{count, number};
use crate::{Connection, capture, logs, spark};

/// A text's kind is told from this much of it.
const HEAD: u64 = 256 << 10;
/// About a million sockets, with all that `ss` can say of them.
const MAX_DUMP: usize = 1 << 30;

const UNKNOWN: Unrecognised = Unrecognised(
    "it is not the output of ss, netstat or nstat, a capture, a Spark event log or an application log",
);

const UNKNOWN_TABLE: Unrecognised = Unrecognised(
    "it lists sockets in a layout or a language that cannot be read; save `ss -tanmoi`, or `netstat -an` in English",
);

fn millis(time: SystemTime) -> f64 {
    time.duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_millis() as f64
}

impl Case {
    /// Reads evidence of any kind, compressed or not.
    pub fn read(&mut self, origin: &Origin<'_>, reader: impl Read) -> Result<()> {
        self.unpacked(origin.name, reader, |case, head, stream, growth| {
            if !capture::is_capture(head) {
                return case.text(origin, input::as_utf8(stream, growth));
            }
            let Settings {
                min_stall, plots, ..
            } = case.settings;
            case.capture(
                origin.name,
                capture::read(stream, min_stall.as_secs_f64(), plots)?,
            );
            Ok(())
        })
    }

    /// Reads a log of a time when all was well.
    pub fn read_baseline(&mut self, name: &str, reader: impl Read) -> Result<()> {
        self.baseline.get_or_insert_default();
        self.unpacked(name, reader, |case, _, stream, growth| {
            let (head, stream) = input::peek(input::as_utf8(stream, growth), HEAD)?;
            ensure!(
                !is_binary(&head),
                Unrecognised("a baseline must be an application log")
            );
            let mut reader = case.baseline.get_or_insert_default().reader(name);
            input::lines(stream, |line| reader.read(line))?;
            let holds = count(reader.lines, "line");
            case.note(name, "baseline", holds, Grasp::Nothing);
            Ok(())
        })
    }

    fn unpacked(
        &mut self,
        name: &str,
        reader: impl Read,
        work: impl FnOnce(&mut Self, &[u8], Stream<'_>, &Growth) -> Result<()>,
    ) -> Result<()> {
        let (damage, growth) = (Damage::default(), Growth::default());
        let unpacked = input::unpack(Box::new(reader), &damage, &growth);
        let outcome = unpacked.and_then(|(head, stream)| work(self, &head, stream, &growth));
        if let Some(refusal) = growth.refusal() {
            bail!(refusal);
        }
        match (outcome, damage.take()) {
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
        let has_dump = !Dump::parse(&head).is_empty();
        let Settings {
            min_stall, plots, ..
        } = self.settings;
        if let Some(mut printed) = printed::Reader::of(&head, min_stall.as_secs_f64(), plots)? {
            // A bug report often has sockets and packets in one text.
            if has_dump {
                self.dump(origin.name, stream, |line| printed.read(line))?;
            } else {
                input::lines(stream, |line| printed.read(line))?;
            }
            self.capture(origin.name, printed.finish());
            return Ok(());
        }
        if has_dump {
            return self.dump(origin.name, stream, |_| ());
        }
        if let Some(refusal) = foreign::name(&head) {
            bail!(refusal);
        }
        ensure!(
            self.baseline.is_some() || logs::is_log(&head),
            match Dump::parse(&head).unread.0 {
                0 => UNKNOWN,
                _ => UNKNOWN_TABLE,
            }
        );
        let mut reader = self.log.reader(origin.name);
        input::lines(stream, |line| reader.read(line))?;
        let holds = format!(
            "{}, {} with socket or timeout errors",
            count(reader.lines, "line"),
            reader.errors
        );
        self.note(origin.name, "log", holds, Grasp::Judged);
        Ok(())
    }

    fn spark(&mut self, origin: &Origin<'_>, stream: Stream<'_>) -> Result<()> {
        let key = spark::application_of(origin.name);
        let application = self.applications.entry(key.into()).or_default();
        let (mut lines, mut tasks) = (0u64, 0);
        input::lines(stream, |line| {
            lines += u64::from(!line.trim().is_empty());
            tasks += u64::from(application.read(line));
        })?;
        application.source = origin.name.into();
        application.saved = application.saved.max((origin.saved)().map_or(0.0, millis));
        application.as_of = self.settings.as_of.map(millis);
        let unreadable = std::mem::take(&mut application.unreadable);
        let grasp = match Grasp::of(lines.saturating_sub(unreadable), unreadable) {
            Grasp::Judged if !application.has_measure() => Grasp::Nothing,
            grasp => grasp,
        };
        if unreadable > 0 {
            self.warn(
                origin.name,
                format!(
                    "skipped {}, truncated or not Spark's",
                    count(unreadable, "line")
                ),
            );
        }
        self.note(origin.name, "spark", count(tasks, "finished task"), grasp);
        Ok(())
    }

    fn capture(&mut self, name: &str, capture: Capture) {
        capture.warnings.iter().for_each(|it| self.warn(name, it));
        for ends in &capture.connections {
            let [from, to] = ends.map(|it| capture.legend.end(it));
            self.count(&Connection { from, to }, true);
        }
        let holds = format!(
            "{}, {}",
            count(capture.packets, "packet"),
            count(capture.connections.len() as u64, "TCP connection")
        );
        self.from_captures.extend(cited(capture.findings, name));
        self.hints.extend(cited(capture.hints, name));
        self.note(name, "capture", holds, capture.grasp);
    }

    fn dump(&mut self, name: &str, stream: Stream<'_>, mut also: impl FnMut(&str)) -> Result<()> {
        let mut text = String::new();
        input::lines(Box::new(stream.take(MAX_DUMP as u64 + 1)), |line| {
            also(line);
            text.extend([line, "\n"]);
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
        let open = latest.iter().filter(|it| it.1.is_none()).map(|it| it.0);
        let unjudged = judge::unjudged(open, detailed);
        unjudged.iter().for_each(|it| self.warn(name, it));
        let (unread, example) = &dump.unread;
        if *unread > 0 {
            self.warn(
                name,
                format!(
                    "skipped {} that could not be read, such as `{example}`",
                    count(*unread, "row")
                ),
            );
        }
        let mut findings = Vec::from_iter(latest.iter_mut().filter_map(|it| it.1.take()));
        let sockets = latest.iter().map(|it| it.0);
        let (pending, warning) = crowds::pending(sockets.clone());
        warning.iter().for_each(|it| self.warn(name, it));
        findings.extend(
            pending
                .into_iter()
                .chain(self.settings.judge(None).leaks(sockets.clone())),
        );
        self.ends.add(name, sockets);
        let grasp = match Grasp::of(dump.sockets.len() as u64, *unread) {
            // An empty table says that there are no connections.
            Grasp::Nothing if dump.titled || dump.counters.has_tcp() => Grasp::Judged,
            Grasp::Judged if unjudged.is_some() => Grasp::Doubtful,
            grasp => grasp,
        };
        if grasp == Grasp::Nothing {
            self.warn(name, "none of its counters is TCP's");
        }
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
            grasp,
        );
        let connecting = connections
            .iter()
            .filter(|it| it.0.state == State::SynSent)
            .count();
        if let Some(source) = self.report.sources.last_mut().filter(|_| connecting > 0) {
            source.holds += &format!("; {} in SYN-SENT", number(connecting as u64));
        }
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
