//! One JSON object a line, each way. Readers ignore keys and replies that they do not know.

use std::fmt;

use serde::{Deserialize, Serialize};

pub const VERSION: u32 = 1;
/// The longest request, in bytes.
pub const MAX_REQUEST: usize = 4096;
/// The longest deadline that `extend` sets: a day.
pub const MAX_EXTENSION_MS: u64 = 24 * 60 * 60 * 1000;

/// A message and its newline.
pub fn line(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("messages have only string keys");
    line.push(b'\n');
    line
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Versioned {
    pub version: u32,
    #[serde(flatten)]
    pub request: Request,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "request", rename_all = "snake_case")]
pub enum Request {
    Status,
    Watch,
    IsDead {
        member: String,
        incarnation: Option<String>,
    },
    /// Makes a child of the caller a member, for as long as this connection is open. The requests
    /// below name no member: they act on the connection's own, so nobody can touch another's.
    Join {
        member: Option<String>,
        role: Option<String>,
        pid: i32,
        #[serde(flatten)]
        terms: Terms,
    },
    /// The member, which joined as `unready`, may now be given its role.
    Ready,
    /// The member's gate closes after this long, with this cause, unless it beats again.
    Beat {
        millis: u64,
        cause: String,
    },
    Leave {
        cause: String,
    },
    /// This request and the next three act on the member whose cgroup the caller is in.
    Attach,
    Heartbeat,
    /// The gate closes `millis` after `from_us`, which is on the agent's clock.
    Extend {
        from_us: u64,
        millis: u64,
    },
    /// Stands for the role, and then holds it, until `leave` or the end of this connection.
    Acquire {
        role: String,
        priority: Option<u8>,
    },
    /// Only root may make the requests from here on. Each is answered with `done`.
    Switchover {
        role: String,
        to: Option<String>,
    },
    Maintenance {
        on: bool,
    },
    Unfence,
    /// Has the agent start its binary again, and hand over to that.
    Reload,
}

/// How a member stands for its role, and what its gate covers besides its processes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Terms {
    pub priority: Option<u8>,
    /// After standing by for this long, it asks a holder of lower priority to hand over.
    pub preempt_ms: Option<u64>,
    /// It is not given the role until it sends `ready`.
    pub unready: bool,
    /// Service addresses, each with its prefix length. They need root.
    pub addresses: Vec<String>,
    /// The interface for them, if not the one whose subnet they are in.
    pub interface: Option<String>,
    /// Asks for host scope, with these exemptions. It needs root.
    pub host_scope: Option<Vec<String>>,
    /// How long it is left to exit once its gate is shut, if one of its processes has attached.
    pub linger_ms: Option<u64>,
    /// How long it may take to leave once it is told `stop`. With none, it is ended at once.
    pub stop_ms: Option<u64>,
    /// It sends `ready` again once it has started the service for its role, or else loses that.
    pub reports_start: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "reply", rename_all = "snake_case")]
pub enum Reply {
    Status(Box<Status>),
    Event(Event),
    /// The next reply may take this long, or with no limit.
    Wait {
        millis: Option<u64>,
    },
    Answer {
        about: Option<Member>,
    },
    /// Comes with a read-only descriptor of the gate's record.
    Joined {
        member: String,
        incarnation: String,
        timeout_ms: f64,
    },
    /// `clock_us`, here and below, is the agent's `CLOCK_BOOTTIME`.
    Attached {
        member: String,
        host: String,
        incarnation: String,
        timeout_ms: u64,
        clock_us: u64,
    },
    Proven {
        clock_us: u64,
    },
    Extended {
        clock_us: u64,
    },
    /// The caller is in no member's cgroup.
    Ungated {
        message: String,
    },
    /// The gate is open.
    Opened,
    /// The member holds its role and its addresses until it ends.
    Granted {
        role: String,
        epoch: Option<u64>,
    },
    /// The holder should stop its service, then leave with the cause `handed-over`.
    Yield {
        reason: String,
    },
    /// The agent is stopping. The member should stop its service, then leave with the cause
    /// `agent-stopped`.
    Stop {
        reason: String,
    },
    /// Something that the operator should be told.
    Note {
        message: String,
    },
    Done {
        message: String,
    },
    /// The gate is shut. The agent closes the connection once the member's processes are gone.
    Ended {
        cause: String,
        reason: String,
    },
    Refused(Refusal),
    #[serde(other)]
    Other,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    pub message: String,
    /// Set if the same request may succeed after about this long.
    pub retry_ms: Option<u64>,
    /// Whether the cause is an outage, which a standby should wait out however long it lasts.
    #[serde(default)]
    pub lasting: bool,
}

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
pub struct Member {
    #[serde(flatten)]
    pub subject: Subject,
    pub verdict: Verdict,
    /// Only for this host's running members.
    pub lease: Option<Lease>,
    /// Only for a member with a role, until it is dead.
    pub candidacy: Option<Candidacy>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Candidacy {
    pub role: String,
    pub priority: u8,
    /// `unready`, `standby`, `holder` or `handing-over`.
    pub state: String,
}

impl From<Member> for Change {
    fn from(member: Member) -> Self {
        match member.verdict {
            Verdict::Alive => Self::Alive(member.subject),
            Verdict::Suspect => Self::Suspect(member.subject),
            Verdict::Dead => Self::Dead(member.subject),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub left_ms: f64,
    /// The closest that the lease has come to lapsing.
    pub least_slack_ms: f64,
    pub muted_packets: u64,
    /// What took up the slack then.
    pub worst_delay: Delay,
}

/// How late a heartbeat was, by layer.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delay {
    /// The agent's thread woke late.
    pub waking_ms: f64,
    /// It was inside the kernel's network stack.
    pub sending_ms: f64,
    /// Queues and the NIC, and under `quorum` the network and the watchers.
    pub proving_ms: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Role {
    pub role: String,
    pub host: Option<String>,
    pub incarnation: Option<String>,
    pub epoch: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Host {
    pub host: String,
    pub address: String,
    pub watcher: bool,
    /// Null for this host, and for one that has never been heard.
    pub heard_ms_ago: Option<f64>,
    /// Under `quorum`, the watchers that hear it, of those that answer this host.
    pub heard_by: Option<Vec<String>>,
    /// Under `quorum`, whether this watcher answers this host.
    pub answers: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Barriers {
    pub working: bool,
    /// The way that they take, or what is wrong.
    pub detail: String,
    pub queues: Option<u32>,
    pub round_trip_ms: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Warning {
    pub message: String,
    /// When it last happened.
    pub time: String,
}

/// The gates of this host that cover more than a member's processes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fences {
    /// The service addresses that this host holds.
    pub addresses: Vec<String>,
    /// The member that has host scope.
    pub host_scope: Option<String>,
    /// Whether the host is muted, until `safetimer unfence`.
    pub host_fenced: bool,
}

/// What `safetimer status --json` prints.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub version: u32,
    pub host: String,
    pub rule: String,
    pub timeout_ms: f64,
    /// The slack of a heartbeat that is on time.
    pub slack_ms: f64,
    pub uptime_s: u64,
    /// Of any heartbeat since the agent started.
    pub worst_delay: Delay,
    /// Whether the heartbeat thread is real-time and the agent locked in memory.
    pub realtime: bool,
    pub maintenance: bool,
    /// Only on a watcher under `sent`.
    pub barriers: Option<Barriers>,
    pub hosts: Vec<Host>,
    pub members: Vec<Member>,
    pub roles: Vec<Role>,
    pub fences: Fences,
    pub warnings: Vec<Warning>,
    /// Null from an older agent.
    pub totals: Option<crate::Totals>,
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

    #[test]
    fn what_a_later_agent_adds_is_skipped() {
        let reply = |text: &str| serde_json::from_str::<Reply>(text).unwrap();
        assert_eq!(reply(r#"{"reply":"new","x":1}"#), Reply::Other);
        assert_eq!(reply(r#"{"reply":"opened","x":1}"#), Reply::Opened);
        let event = reply(r#"{"reply":"event","event":"new","time":"t"}"#);
        assert!(matches!(event, Reply::Event(event) if event.change == Change::Other));
    }
}
