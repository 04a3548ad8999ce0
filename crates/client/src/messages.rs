//! One JSON object a line, each way. Readers ignore keys and replies that they do not know.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::events::Event;
use crate::overview::Failover;
use crate::status::{Member, Status};

pub const VERSION: u32 = 1;
/// The longest request, in bytes.
pub const MAX_REQUEST: usize = 16 << 10;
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
    History {
        role: Option<String>,
    },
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
    Ready {
        /// From a holder: its hook has succeeded.
        #[serde(default)]
        promoted: bool,
        /// From a holder: its check has passed too.
        #[serde(default)]
        serving: bool,
    },
    /// The member's gate closes after this long, with this cause, unless it beats again.
    Beat {
        millis: u64,
        cause: String,
        /// It is not ready, or as the holder not serving, for this reason, until it says so again.
        #[serde(default)]
        unready: Option<String>,
    },
    Leave {
        cause: String,
        #[serde(default)]
        check: Option<FailedCheck>,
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
    /// With no role, it is for all members.
    Pause {
        on: bool,
        role: Option<String>,
    },
    /// A role that has no members is no longer shown as vacant.
    Forget {
        role: String,
    },
    Unfence,
    /// The caller's word that the other watchers are off.
    ForceQuorum,
    /// Has the agent start its binary again, and upgrade to that.
    Reload,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailedCheck {
    /// How it ended, and what it wrote.
    pub output: String,
    /// Since the first of the series began.
    pub for_ms: u64,
}

/// How a member stands for its role, and what its gate covers besides its processes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Terms {
    pub priority: Option<u8>,
    /// After standing by for this long, it asks a holder of lower priority for a switchover.
    pub preempt_ms: Option<u64>,
    /// It is not given the role until it sends `ready`.
    pub unready: bool,
    /// Service addresses, as `run --address` takes them. They need root.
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
    /// It has a hook, and sends `ready` with `promoted` once that has succeeded.
    pub reports_promotion: bool,
    /// As the holder, it sends `ready` with `serving` once its service is healthy.
    pub reports_serving: bool,
    /// The clients of its addresses are not reset when those move.
    pub no_reset: bool,
    /// Under `quorum`, how long it may be muted and still resume. With none, a lapse ends it.
    pub mute_ms: Option<u64>,
    /// The path of a systemd slice, which is made afresh as its gated cgroup. It needs root.
    pub slice: Option<PathBuf>,
    /// Tells it from the host's other services, and is part of its name if it gives none.
    pub service: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "reply", rename_all = "snake_case")]
pub enum Reply {
    Status(Box<Status>),
    Event(Event),
    History {
        failovers: Vec<Failover>,
    },
    /// The next reply may take this long, or with no limit.
    Wait {
        millis: Option<u64>,
    },
    Answer {
        about: Option<Member>,
    },
    /// Comes with a read-only descriptor of the gate's record. If the member may resume, a
    /// descriptor of its `cgroup.freeze` follows that.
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
    /// While it is `on`, the member's checks must not end it.
    Paused {
        on: bool,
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::events::Change;

    #[test]
    fn what_a_later_agent_adds_is_skipped() {
        let reply = |text: &str| serde_json::from_str::<Reply>(text).unwrap();
        assert_eq!(reply(r#"{"reply":"new","x":1}"#), Reply::Other);
        assert_eq!(reply(r#"{"reply":"opened","x":1}"#), Reply::Opened);
        let event = reply(r#"{"reply":"event","event":"new","time":"t"}"#);
        assert!(matches!(event, Reply::Event(event) if event.change == Change::Other));
    }
}
