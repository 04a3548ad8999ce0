//! What a diagnosis says.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::Connection;

/// In the order in which a report lists them: causes before their symptoms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cause {
    Muted,
    NotLeavingHost,
    PeerSilent,
    AcceptQueueFull,
    ConnectFailing,
    Unread,
    ZeroWindow,
    Loss,
    SendQueueStuck,
    Straggler,
    LogAnomaly,
}

impl Cause {
    pub fn name(self) -> &'static str {
        match self {
            Self::Muted => "muted",
            Self::NotLeavingHost => "not-leaving-host",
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
    #[serde(skip)]
    pub plot: Option<Plot>,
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
            plot: None,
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

#[derive(Clone, Debug, Serialize)]
pub struct Source {
    pub name: String,
    pub kind: &'static str,
    pub holds: String,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub connections: usize,
    pub findings: Vec<Finding>,
    pub sources: Vec<Source>,
    /// What could not be read, or could not be judged.
    pub warnings: Vec<String>,
}
