//! Application logs: socket and timeout errors, and whether a baseline has as many.

mod clock;
mod errors;

use std::collections::{BTreeMap, BTreeSet};

pub use errors::class_of;

use crate::endpoint::Host;
use crate::input::uncoloured;
use crate::words::{count, excerpt, number, span};
use crate::{Cause, Endpoint, Fault, Finding};

const MORE_FREQUENT: f64 = 5.0;
/// The rest of a longer line is not searched.
const MAX_SEARCHED: usize = 16 << 10;
const MAX_PEERS: usize = 64;

struct Tally {
    lines: u64,
    source: String,
    first_line: u64,
    example: String,
    peers: BTreeSet<Endpoint>,
}

/// Any number of files, as one log.
#[derive(Default)]
pub struct Log {
    lines: u64,
    seconds: i64,
    tallies: BTreeMap<&'static str, Tally>,
}

/// One file of a [`Log`], while it is read.
pub struct Reader<'a> {
    log: &'a mut Log,
    source: &'a str,
    pub lines: u64,
    pub errors: u64,
    last_time: Option<i64>,
}

/// A prompt's clock or a heading's date does not make a log, so a share of its lines must be entries.
pub fn is_log(head: &str) -> bool {
    let is_entry = |line: &str| {
        let line = uncoloured(line);
        let is_json = line.starts_with("{\"")
            && ["\"msg\"", "\"message\"", "\"log\""]
                .iter()
                .any(|it| line.contains(it));
        let uptime = line.strip_prefix('[').and_then(|it| it.split_once(']'));
        let is_kernel = uptime.is_some_and(|(it, _)| it.trim().parse::<f64>().is_ok());
        is_json || is_kernel || clock::time_of(&line).is_some() || errors::level(&line).is_some()
    };
    // Indented lines go on from the one before, as a stack trace's do.
    let starts = head
        .lines()
        .filter(|it| it.starts_with(|first: char| !first.is_whitespace()));
    let entries = head.lines().filter(|it| is_entry(it)).count();
    entries > 0 && entries * 4 >= starts.count()
        || head.lines().any(|it| class_of(&uncoloured(it)).is_some())
}

impl Reader<'_> {
    pub fn read(&mut self, line: &str) {
        self.lines += 1;
        let end = (0..=MAX_SEARCHED.min(line.len())).rfind(|it| line.is_char_boundary(*it));
        let mut line = uncoloured(&line[..end.unwrap_or(0)]);
        // A log that was copied from a web page has these for spaces.
        if line.contains('\u{a0}') {
            line = line.replace('\u{a0}', " ").into();
        }
        // A stack trace's frames would make one error look like a busy log.
        self.log.lines += u64::from(!line.is_empty() && !line.starts_with([' ', '\t']));
        if let Some(time) = clock::time_of(&line) {
            let step = time - self.last_time.replace(time).unwrap_or(time);
            // A longer step is a date inside a message, or the turn of the year.
            self.log.seconds += if step.abs() < 7 * 86_400 { step } else { 0 };
        }
        let Some(class) = class_of(&line) else {
            return;
        };
        self.errors += 1;
        let tally = self.log.tallies.entry(class).or_insert_with(|| Tally {
            lines: 0,
            source: self.source.into(),
            first_line: self.lines,
            example: excerpt(&line, 300),
            peers: BTreeSet::new(),
        });
        tally.lines += 1;
        let words =
            line.split(|letter: char| !letter.is_ascii_alphanumeric() && !".:[]".contains(letter));
        let peers = words.filter_map(|word| Endpoint::parse(word.trim_matches(['.', ':'])));
        let room = MAX_PEERS.saturating_sub(tally.peers.len());
        tally.peers.extend(
            peers
                .filter(|it| matches!(it.host, Host::Address(_)))
                .take(room),
        );
    }
}

impl Log {
    pub fn reader<'a>(&'a mut self, source: &'a str) -> Reader<'a> {
        Reader {
            log: self,
            source,
            lines: 0,
            errors: 0,
            last_time: None,
        }
    }

    fn extent(&self) -> String {
        let time = (self.seconds != 0).then(|| format!(" and {}", span(self.seconds.abs() as f64)));
        format!("{}{}", count(self.lines, "line"), time.unwrap_or_default())
    }

    /// How much more this log covers than the baseline. Its other lines measure the work done,
    /// unless it has hardly any, as a log of errors alone does.
    fn scale(&self, baseline: &Self) -> f64 {
        let other = |log: &Self| {
            log.lines
                .saturating_sub(log.tallies.values().map(|it| it.lines).sum())
        };
        let by_work = (other(baseline) * 2 >= baseline.lines && other(self) > 0)
            .then(|| other(self) as f64 / other(baseline).max(1) as f64);
        let by_time = (self.seconds != 0 && baseline.seconds != 0)
            .then(|| (self.seconds as f64 / baseline.seconds as f64).abs());
        match (by_work, by_time) {
            // A log that has merely gone quiet is not full of errors.
            (Some(work), Some(time)) => work.max(time.min(1.0) / 2.0),
            (work, time) => work.or(time).unwrap_or(1.0),
        }
    }

    /// Each finding comes with the addresses that its lines name.
    pub fn judge(&self, baseline: Option<&Self>) -> Vec<(Finding, &BTreeSet<Endpoint>)> {
        let mut findings = Vec::new();
        for (class, tally) in &self.tallies {
            let before = baseline
                .and_then(|it| it.tallies.get(class))
                .map_or(0, |it| it.lines);
            let expected = baseline.map_or(0.0, |it| before as f64 * self.scale(it));
            let seen = tally.lines as f64;
            // The second test keeps a handful of errors, which chance can bring, from counting.
            if before > 0
                && (seen < expected * MORE_FREQUENT
                    || seen < expected + 4.0 * expected.sqrt() + 4.0)
            {
                continue;
            }
            let (kind, summary, comparison) = match baseline {
                None => (
                    "present",
                    "The log has socket or timeout errors.",
                    "There is no `--baseline` to tell whether that is usual.".into(),
                ),
                Some(it) if before == 0 => (
                    "new",
                    "The log has an error that the baseline never has.",
                    format!("The baseline has none in {}.", it.extent()),
                ),
                Some(it) => (
                    "more-frequent",
                    "An error is far more frequent than in the baseline.",
                    format!(
                        "That is {:.0} times the rate of the baseline, which has {} in {}.",
                        seen / expected,
                        number(before),
                        it.extent()
                    ),
                ),
            };
            let mut finding = Finding::new(Cause::LogAnomaly, Fault::Unknown, summary)
                .kind(kind)
                .because(format!("It comes {} in {}.", count(tally.lines, "time"), self.extent()))
                .because(comparison)
                .because(format!("The first is on line {} of {}: {}", tally.first_line, tally.source, tally.example))
                .figure("count", tally.lines)
                .advise("Run `safetimer diagnose --watch` on that host to catch the connection behind it, and check what changed just before the first one.");
            finding
                .figures
                .extend(baseline.map(|_| ("baseline_count", before.into())));
            finding.subject = (*class).into();
            finding.cite(&tally.source);
            findings.push((finding, &tally.peers));
        }
        findings
    }
}
