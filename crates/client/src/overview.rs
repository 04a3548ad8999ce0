//! What an agent makes of the whole cluster, and what has happened to its roles.

use serde::{Deserialize, Serialize};

use crate::delay::Delay;

/// How one role stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Overview {
    pub role: String,
    /// `held`, `starting`, `muted`, `suspect` or `vacant`.
    pub state: String,
    /// Its holder's, or else its last holder's.
    pub host: Option<String>,
    /// Since when it has been held, or else since when it has not been served.
    pub since: Option<String>,
    pub paused: bool,
    /// Whether it is held, and would fail over if its holder's service or host failed now.
    pub can_fail_over: bool,
    /// The hosts that could take it.
    pub successors: Vec<String>,
    /// What keeps it from failing over, or from being taken.
    pub obstacles: Vec<String>,
    /// Those of the last ten minutes.
    pub recent_failovers: usize,
    /// The latest that was no switchover.
    pub last_failover: Option<Failover>,
    /// The latest of any kind.
    pub last_move: Option<Failover>,
}

/// The end of one tenure of a role, and what followed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Failover {
    pub role: String,
    /// `failover`, or `switchover` if somebody asked for the end.
    pub kind: String,
    /// When the outage began, or else when it ended.
    pub time: String,
    pub from: Option<String>,
    /// Null while the role is vacant.
    pub to: Option<String>,
    pub epoch: Option<u64>,
    pub cause: String,
    pub reason: String,
    /// How the command ended, or why it was asked to.
    pub detail: Option<String>,
    /// How the last check failed, and what it wrote. Only root is told.
    pub check_output: Option<String>,
    /// Of the heartbeat that was too late for the lease, or else of the slowest.
    pub heartbeat_delay: Option<Delay>,
    pub phases: Phases,
    /// Whether the next holder's service has become healthy.
    pub served: bool,
    /// The sum of those phases that are known, once it has.
    pub outage_ms: Option<f64>,
    /// Under `sent`: for how long both held the role, by the two hosts' clocks.
    pub overlap_ms: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Phases {
    /// From the first failed check, or the start of an orderly stop, until the gate was shut.
    pub stopping_ms: Option<f64>,
    /// From the holder's last heartbeat until it was proven dead.
    pub detecting_ms: Option<f64>,
    /// From then until the next was granted the role.
    pub electing_ms: Option<f64>,
    /// From then until its hook had run, and its check passed.
    pub starting_ms: Option<f64>,
}

/// What a host says of itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Condition {
    pub maintenance: bool,
    /// Why this watcher cannot help a standby to take a role.
    pub obstacle: Option<String>,
    /// The latest few.
    pub warnings: Vec<String>,
}
