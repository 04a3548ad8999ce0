//! What a diagnosis says.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use crate::Connection;

/// In the order in which a report lists them: causes before their symptoms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cause {
    Muted,
    NotLeavingHost,
    MtuBlackHole,
    PeerSilent,
    AcceptQueueFull,
    ConnectFailing,
    CloseWaitLeak,
    Unread,
    ZeroWindow,
    Loss,
    SendQueueStuck,
    SlowServer,
    Straggler,
    LogAnomaly,
}

impl Cause {
    pub fn name(self) -> &'static str {
        match self {
            Self::Muted => "muted",
            Self::NotLeavingHost => "not-leaving-host",
            Self::MtuBlackHole => "mtu-black-hole",
            Self::CloseWaitLeak => "close-wait-leak",
            Self::SlowServer => "slow-server",
            Self::PeerSilent => "peer-silent",
            Self::AcceptQueueFull => "accept-queue-full",
            Self::ConnectFailing => "connect-failing",
            Self::Unread => "unread",
            Self::ZeroWindow => "zero-window",
            Self::Loss => "loss",
            Self::SendQueueStuck => "send-queue-stuck",
            Self::Straggler => "straggler",
            Self::LogAnomaly => "log-anomaly",
        }
    }
}

impl Serialize for Cause {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// Whose fault it is, as seen from the first address of the subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fault {
    ThisHost,
    Network,
    Peer,
    Application,
    Unknown,
}

impl Fault {
    pub fn phrase(self) -> &'static str {
        match self {
            Self::ThisHost => "this host",
            Self::Network => "the network",
            Self::Peer => "the peer",
            Self::Application => "the application",
            Self::Unknown => "not shown by this evidence",
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub cause: Cause,
    pub subject: String,
    pub fault: Fault,
    /// Narrows the cause down.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<&'static str>,
    pub summary: String,
    pub evidence: Vec<String>,
    pub advice: String,
    /// The numbers of the evidence, for scripts.
    pub figures: BTreeMap<&'static str, serde_json::Number>,
    pub sources: Vec<String>,
    /// Where a task ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub process: Option<String>,
    #[serde(skip)]
    pub connection: Option<Connection>,
    /// Nothing is getting through, and waiting is not likely to help.
    #[serde(skip)]
    pub stuck: bool,
    /// The stall had ended when the evidence was taken.
    #[serde(skip)]
    pub is_over: bool,
    #[serde(skip)]
    pub plot: Option<Plot>,
    /// The findings of one stage share it.
    #[serde(skip)]
    pub timeline: Option<Arc<Timeline>>,
}

impl Finding {
    pub(crate) fn new(cause: Cause, fault: Fault, summary: impl Into<String>) -> Self {
        Self {
            cause,
            subject: String::new(),
            fault,
            kind: None,
            summary: summary.into(),
            evidence: Vec::new(),
            advice: String::new(),
            figures: BTreeMap::new(),
            sources: Vec::new(),
            host: None,
            process: None,
            connection: None,
            stuck: false,
            is_over: false,
            plot: None,
            timeline: None,
        }
    }

    pub(crate) fn about(mut self, connection: Connection) -> Self {
        self.subject = connection.to_string();
        self.connection = Some(connection);
        self
    }

    pub(crate) fn kind(mut self, kind: &'static str) -> Self {
        self.kind = Some(kind);
        self
    }

    pub(crate) fn because(mut self, evidence: impl Into<String>) -> Self {
        self.evidence.push(evidence.into());
        self
    }

    pub(crate) fn maybe(mut self, evidence: Option<String>) -> Self {
        self.evidence.extend(evidence);
        self
    }

    pub(crate) fn advise(mut self, advice: impl Into<String>) -> Self {
        self.advice = advice.into();
        self
    }

    pub(crate) fn figure(mut self, name: &'static str, value: u64) -> Self {
        self.figures.insert(name, value.into());
        self
    }

    pub(crate) fn seconds(mut self, name: &'static str, value: f64) -> Self {
        let rounded = serde_json::Number::from_f64((value * 1e3).round() / 1e3);
        self.figures.extend(rounded.map(|value| (name, value)));
        self
    }

    /// Other evidence has shown another cause for the same facts.
    pub(crate) fn revise(
        &mut self,
        cause: Cause,
        fault: Fault,
        kind: &'static str,
        summary: &str,
        advice: &str,
    ) {
        (self.cause, self.fault, self.kind) = (cause, fault, Some(kind));
        (self.summary, self.advice) = (summary.into(), advice.into());
    }

    pub(crate) fn get(&self, figure: &str) -> Option<u64> {
        self.figures.get(figure)?.as_u64()
    }

    pub(crate) fn cite(&mut self, source: &str) {
        if !self.sources.iter().any(|it| it == source) {
            self.sources.push(source.into());
        }
    }
}

/// One direction of a connection, in seconds and bytes from its start.
#[derive(Clone, Debug, Default)]
pub struct Plot {
    pub points: Vec<Point>,
    pub stalls: Vec<(f64, f64)>,
    /// Worked out from a socket's timers, because no capture shows the connection.
    pub estimated: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub time: f64,
    pub mark: Mark,
    pub from: i64,
    pub to: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    Sent,
    Resent,
    Acked,
    Sacked,
    ZeroWindow,
}

/// The tasks of a Spark stage, or a sample of them.
#[derive(Clone, Debug)]
pub struct Timeline {
    pub stage: u32,
    pub tasks: usize,
    pub bars: Vec<Bar>,
}

/// One task, in seconds from its stage's start.
#[derive(Clone, Copy, Debug)]
pub struct Bar {
    /// Its place in the order of launch.
    pub row: usize,
    pub from: f64,
    pub to: f64,
    pub is_slow: bool,
}

/// How far a source was understood.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grasp {
    Judged,
    /// It holds nothing that could show a stall.
    Nothing,
    /// So much could not be read that a stall may hide there.
    Doubtful,
}

impl Grasp {
    pub(crate) fn of(understood: u64, unread: u64) -> Self {
        match (understood, unread) {
            (0, 0) => Self::Nothing,
            _ if unread >= understood => Self::Doubtful,
            _ => Self::Judged,
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Source {
    pub name: String,
    pub kind: &'static str,
    pub holds: String,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    /// False if nothing was found, and too little was understood to say that nothing is there.
    pub conclusive: bool,
    pub connections: usize,
    pub findings: Vec<Finding>,
    pub sources: Vec<Source>,
    /// What could not be read, or could not be judged.
    pub warnings: Vec<String>,
}
