//! What any process can ask of its host's agent.

use std::path::PathBuf;
use std::time::Duration;

use crate::connection::{Connection, Endpoint};
use crate::error::Error;
use crate::events::{Change, Event, Subject, Verdict};
use crate::membership::Membership;
use crate::messages::{Reply, Request};
use crate::status::Member;

/// This host's agent. It holds no connection, so threads may share it, and it works across
/// restarts of the agent.
#[derive(Clone, Debug)]
pub struct Agent(Endpoint);

/// A verdict, and why it was given.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    pub verdict: Verdict,
    pub member: String,
    pub host: Option<String>,
    /// The life that the verdict is about, if one is known.
    pub incarnation: Option<String>,
    /// A stable word for the reason.
    pub cause: String,
    pub reason: String,
}

impl Change {
    /// The verdict, if that is what has changed.
    pub fn report(self) -> Option<Report> {
        match self {
            Self::Alive(subject) => Some(Report::on(subject, Verdict::Alive)),
            Self::Suspect(subject) => Some(Report::on(subject, Verdict::Suspect)),
            Self::Dead(subject) => Some(Report::on(subject, Verdict::Dead)),
            Self::Role(_) | Self::Other => None,
        }
    }
}

impl Report {
    fn on(subject: Subject, verdict: Verdict) -> Self {
        Self {
            verdict,
            member: subject.member,
            host: subject.host,
            incarnation: Some(subject.incarnation),
            cause: subject.cause,
            reason: subject.reason,
        }
    }

    /// Whether it is proven that the incarnation's gate will never pass another packet.
    pub fn is_dead(&self) -> bool {
        self.verdict == Verdict::Dead
    }
}

impl Agent {
    /// The agent in `SAFETIMER_RUN_DIR`, or else in `/run/safetimer`.
    pub fn local() -> Self {
        let set = std::env::var_os("SAFETIMER_RUN_DIR").filter(|dir| !dir.is_empty());
        Self::at(set.unwrap_or_else(|| "/run/safetimer".into()))
    }

    /// The agent that has this run directory.
    pub fn at(run_dir: impl Into<PathBuf>) -> Self {
        Self(Endpoint::new(run_dir))
    }

    /// Sets how long a call waits beyond the time that the agent announces. The default is 5 s.
    pub fn with_patience(mut self, patience: Duration) -> Self {
        self.0.patience = patience.max(Duration::from_millis(1));
        self
    }

    /// The member that this process belongs to. It must be running under `safetimer run`.
    pub fn attach(&self) -> Result<Membership, Error> {
        Membership::attach(self.0.clone())
    }

    /// The verdict on one incarnation, or on a name, which is dead only if all of its are.
    pub fn check(&self, member: &str, incarnation: Option<&str>) -> Result<Report, Error> {
        Ok(match self.ask(member, incarnation)? {
            Some(known) => Report::on(known.subject, known.verdict),
            None => Report {
                verdict: Verdict::Suspect,
                member: member.into(),
                host: None,
                incarnation: None,
                cause: "unknown-member".into(),
                reason: "this host knows no such member or incarnation".into(),
            },
        })
    }

    /// The present verdicts and holders, then each change.
    pub fn watch(&self) -> Result<Watch, Error> {
        self.0.stream(Request::Watch).map(Watch)
    }

    pub(crate) fn ask(&self, name: &str, id: Option<&str>) -> Result<Option<Member>, Error> {
        let request = Request::IsDead {
            member: name.into(),
            incarnation: id.map(Into::into),
        };
        self.0.call(request, |reply| match reply {
            Reply::Answer { about } => Some(about),
            _ => None,
        })
    }
}

/// The present verdicts and holders, then each change. After a failure, start a new one.
#[derive(Debug)]
pub struct Watch(Connection);

impl Watch {
    /// Blocks until the next event.
    pub fn next_event(&mut self) -> Result<Event, Error> {
        self.find(Duration::MAX)
    }

    /// The next event, if one comes within `limit`.
    pub fn next_event_within(&mut self, limit: Duration) -> Result<Option<Event>, Error> {
        match self.find(limit) {
            Err(Error::Slow) => Ok(None),
            found => found.map(Some),
        }
    }

    fn find(&mut self, limit: Duration) -> Result<Event, Error> {
        self.0.find(limit, |reply| match reply {
            Reply::Event(event) => Some(event),
            _ => None,
        })
    }
}
