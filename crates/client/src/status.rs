//! What an agent says of its host and of the cluster.

use serde::{Deserialize, Serialize};

use crate::delay::Delay;
use crate::events::{Change, Role, Subject, Verdict};
use crate::overview::{Condition, Overview};
use crate::totals::Totals;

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
    /// Whether it holds the role, and its `--on-promote` hook has yet to succeed.
    #[serde(default)]
    pub promoting: bool,
    /// Whether the network of one of the role's addresses answers another member, and not this one.
    #[serde(default)]
    pub cut_off: bool,
    /// Why it is `unready`: `starting`, `check-failing`, `backing-off`, `stopping`, `maintenance`,
    /// `address-taken` or `cut-off`. A holder's can be `check-failing` in a pause.
    #[serde(default)]
    pub why_unready: Option<String>,
    #[serde(default)]
    pub preempts: bool,
    /// It differs between members that have different service addresses.
    #[serde(default)]
    pub addresses_digest: Option<u16>,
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Host {
    pub host: String,
    pub address: String,
    /// One for each of its addresses.
    #[serde(default)]
    pub paths: Vec<HostPath>,
    pub watcher: bool,
    /// Null for this host, and for one that has never been heard.
    pub heard_ms_ago: Option<f64>,
    /// Under `quorum`, the watchers that hear it, of those that answer this host.
    pub heard_by: Option<Vec<String>>,
    /// Under `quorum`, whether this watcher answers this host.
    pub answers: Option<bool>,
    /// Whether its agent has spoken lately, and not just its kernel. Null if neither is a watcher.
    #[serde(default)]
    pub agent_answers: Option<bool>,
    /// Null if it is not known to be current.
    #[serde(default)]
    pub condition: Option<Condition>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostPath {
    pub address: String,
    /// Whether packets come from it. Null where none are due, as between hosts that are no watchers.
    pub up: Option<bool>,
}

/// A change of the timeout or the watchers that is not in force yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reconfiguration {
    pub generation: u32,
    /// Whether this host needs the majorities of both generations.
    pub joint: bool,
    pub waits_for: Vec<String>,
}

/// What `force-quorum` has left.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Forced {
    pub survivor: Option<String>,
    /// It ends when enough of these are back.
    pub waits_for: Vec<String>,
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
    /// Whether it is known to hold now, and will go when its cause does.
    #[serde(default)]
    pub current: bool,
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
    #[serde(default)]
    pub connections: Connections,
}

/// TCP connections of service addresses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Connections {
    /// Those that this host has listed for its successors.
    pub listed: u64,
    /// Those of other holders, and of earlier ones here, that it would reset on taking their addresses.
    pub to_reset: u64,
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
    /// The one in force. Null until a host that has no state has heard from the watchers.
    #[serde(default)]
    pub generation: Option<u32>,
    #[serde(default)]
    pub file_generation: u32,
    #[serde(default)]
    pub change: Option<Reconfiguration>,
    #[serde(default)]
    pub forced: Option<Forced>,
    pub hosts: Vec<Host>,
    pub members: Vec<Member>,
    pub roles: Vec<Role>,
    #[serde(default)]
    pub overview: Vec<Overview>,
    /// Whether the members with no role are paused.
    #[serde(default)]
    pub paused: bool,
    pub fences: Fences,
    pub warnings: Vec<Warning>,
    pub totals: Totals,
}
