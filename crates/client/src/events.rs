//! Verdicts and holders of roles, as a watch reports them.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Alive,
    Dead,
    /// Also any word that this version does not know.
    #[serde(other)]
    Suspect,
}

impl Verdict {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Alive => "alive",
            Self::Suspect => "suspect",
            Self::Dead => "dead",
        }
    }
}

/// A line of `safetimer watch --json`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    #[serde(flatten)]
    pub change: Change,
    /// RFC 3339, in UTC.
    pub time: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Change {
    Alive(Subject),
    Suspect(Subject),
    Dead(Subject),
    Role(Role),
    #[serde(other)]
    Other,
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Alive(subject) => write!(f, "alive    {subject}"),
            Self::Suspect(subject) => write!(f, "suspect  {subject}"),
            Self::Dead(subject) => write!(f, "dead     {subject}"),
            Self::Role(Role {
                role, host, epoch, ..
            }) => match (host, epoch) {
                (Some(host), Some(epoch)) => {
                    write!(f, "role     {role} is held by {host}, with epoch {epoch}")
                }
                (Some(host), None) => write!(f, "role     {role} is held by {host}"),
                (None, _) => write!(f, "role     {role} is vacant"),
            },
            Self::Other => f.write_str("(an event that this version does not know)"),
        }
    }
}

/// An incarnation, and the reason for its verdict.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subject {
    pub member: String,
    /// Null for an incarnation that is known only from a question.
    pub host: Option<String>,
    pub incarnation: String,
    /// A stable word for the reason.
    pub cause: String,
    pub reason: String,
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (member, incarnation) = (&self.member, &self.incarnation);
        let host = self.host.as_deref().unwrap_or("an unknown host");
        write!(f, "{member} on {host} ({incarnation}): {}", self.reason)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Role {
    pub role: String,
    pub host: Option<String>,
    pub incarnation: Option<String>,
    pub epoch: Option<u64>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vacant_role_has_null_host_and_epoch() {
        let change = Change::Role(Role {
            role: "db".into(),
            host: None,
            incarnation: None,
            epoch: None,
        });
        let time = "2026-01-01T00:00:00Z".into();
        assert_eq!(
            serde_json::to_string(&Event { change, time }).unwrap(),
            r#"{"event":"role","role":"db","host":null,"incarnation":null,"epoch":null,"time":"2026-01-01T00:00:00Z"}"#
        );
    }
}
