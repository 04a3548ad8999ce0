//! All the evidence of one diagnosis.

mod foreign;
mod reading;

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, SystemTime};

use crate::endpoint::Index;
use crate::finding::Grasp;
use crate::sockets::{Counters, Judge};
use crate::words::{count, printable};
use crate::{Connection, Finding, Report, Source, join, logs, spark};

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
    ends: join::Ends,
    /// Some source was judged, and some source was not understood.
    judged: bool,
    doubtful: bool,
    applications: BTreeMap<String, spark::Application>,
    log: logs::Log,
    baseline: Option<logs::Log>,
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

    /// Leaves out a file that cannot be read. If it was evidence, nothing is said to be well.
    pub fn skip(&mut self, source: &str, error: &anyhow::Error) {
        self.doubtful |= !error.is::<Unrecognised>();
        self.warn(source, format!("skipped, because {error:#}"));
    }

    pub fn is_empty(&self) -> bool {
        self.report.sources.iter().all(|it| it.kind == "baseline")
    }

    fn note(&mut self, name: &str, kind: &'static str, holds: String, grasp: Grasp) {
        self.judged |= grasp == Grasp::Judged;
        self.doubtful |= grasp == Grasp::Doubtful;
        self.report.sources.push(Source {
            name: name.into(),
            kind,
            holds,
        });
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

    #[cfg(feature = "live")]
    pub fn add_live(&mut self, name: &str, survey: &crate::live::Survey) {
        let period = format!(" in {}", crate::words::span(survey.period.as_secs_f64()));
        let stalls = survey.stalls.iter().map(|it| &it.finding);
        let findings = stalls.chain(&survey.leaks).cloned().collect();
        self.report.connections += survey.connections;
        self.add(
            name,
            [survey.connections, survey.listeners],
            findings,
            (&survey.counters, &period),
            Grasp::Judged,
        );
    }

    fn add(
        &mut self,
        name: &str,
        [connections, listeners]: [usize; 2],
        findings: Vec<Finding>,
        (counters, period): (&Counters, &str),
        grasp: Grasp,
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
        self.note(name, kind, holds.unwrap_or("no TCP sockets".into()), grasp);
    }

    pub fn finish(mut self) -> Report {
        self.from_sockets.append(&mut self.from_captures);
        let mut findings =
            join::connections(self.from_sockets, self.hints, &mut self.report.warnings);
        self.ends.weigh(&mut findings);
        join::counters(&mut findings, self.from_counters);
        findings.sort_by_key(|it| it.cause);
        let mut symptoms = Vec::new();
        for application in self.applications.values() {
            symptoms.extend(application.judge(self.settings.plots, &mut self.report.warnings));
        }
        symptoms
            .iter_mut()
            .for_each(|task| join::task(task, &findings));
        for (mut finding, peers) in self.log.judge(self.baseline.as_ref()) {
            join::log(&mut finding, peers, &findings);
            symptoms.push(finding);
        }
        findings.append(&mut symptoms);
        self.report.conclusive = !findings.is_empty() || self.judged && !self.doubtful;
        self.report.findings = findings;
        self.report
            .warnings
            .iter_mut()
            .for_each(|it| *it = printable(it));
        self.report
    }
}
