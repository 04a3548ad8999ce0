//! How members stand for roles, as hosts tell each other and their operators.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::{Addresses, ClaimId, HostIndex, Incarnation, Name};

/// How one of this host's members wants a role.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Candidacy {
    pub role: Name,
    pub priority: u8,
    /// After being ready for this long, it asks a holder of lower priority to hand over.
    pub preempt_after: Option<Duration>,
    pub ready: bool,
    /// Why not, if it is not.
    #[serde(default)]
    pub rest: Rest,
    /// Whether it has a hook to run, or to finish, before it serves the role.
    #[serde(default)]
    pub promoting: bool,
    /// It holds the role only together with these. A snapshot has them in the member's terms.
    #[serde(skip)]
    pub addresses: Addresses,
}

impl Candidacy {
    pub fn new(role: Name) -> Self {
        Self {
            role,
            priority: 100,
            preempt_after: None,
            ready: true,
            rest: Rest::default(),
            promoting: false,
            addresses: Addresses::NONE,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Stance {
    /// Not ready, on a host that is in maintenance or cut off, or waiting for another role's address.
    Resting = 0,
    /// Its host has just lost the role or is cut off, so it comes after every other standby.
    Deferring = 1,
    Ready = 2,
    Holding = 3,
}

/// Why a standby is not in line. It is only for the operator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Rest {
    #[default]
    Starting = 0,
    CheckFailing = 1,
    BackingOff = 2,
    Stopping = 3,
    Maintenance = 4,
    AddressTaken = 5,
    CutOff = 6,
}

impl Rest {
    pub const ALL: [Self; 7] = [
        Self::Starting,
        Self::CheckFailing,
        Self::BackingOff,
        Self::Stopping,
        Self::Maintenance,
        Self::AddressTaken,
        Self::CutOff,
    ];

    pub fn key(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::CheckFailing => "check-failing",
            Self::BackingOff => "backing-off",
            Self::Stopping => "stopping",
            Self::Maintenance => "maintenance",
            Self::AddressTaken => "address-taken",
            Self::CutOff => "cut-off",
        }
    }

    pub fn from_key(key: &str) -> Self {
        let found = Self::ALL.into_iter().find(|it| it.key() == key);
        found.unwrap_or_default()
    }
}

/// The roles that an operator is working on, so that nothing but a lease may move them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pauses {
    pub all: bool,
    /// Those for which the opposite of `all` holds.
    pub exceptions: BTreeSet<Name>,
}

impl Pauses {
    /// A member with no role is paused only with all the rest.
    pub fn covers(&self, role: Option<Name>) -> bool {
        self.all != role.is_some_and(|it| self.exceptions.contains(&it))
    }
}

/// What a member with a role tells the other hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Stand {
    pub role: Name,
    /// Grows at each change, so that an old packet undoes nothing.
    pub version: u32,
    pub priority: u8,
    pub stance: Stance,
    pub preempts: bool,
    /// Whether it would, as a standby that had been ready for long enough.
    #[serde(default)]
    pub may_preempt: bool,
    /// It counts for one that is resting, and for a holder whose check fails in a pause.
    #[serde(default)]
    pub rest: Rest,
    /// As in [`Candidacy`].
    #[serde(default)]
    pub promoting: bool,
    /// Whether another member is better connected on the network of one of the role's addresses.
    #[serde(default)]
    pub cut_off: bool,
    /// A digest of its service addresses, or zero if it gave none.
    #[serde(default)]
    pub addresses: u16,
    /// A holder's epoch under `quorum`, and otherwise zero.
    pub epoch: u64,
    /// The fingerprint of the host that a holder is handing over to, or zero.
    pub successor: u64,
}

impl Stand {
    pub(crate) fn is_standby(&self) -> bool {
        matches!(self.stance, Stance::Deferring | Stance::Ready)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RoleView {
    pub role: Name,
    pub holder: Option<(HostIndex, Incarnation)>,
    pub epoch: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Claim {
    pub role: Name,
    pub id: ClaimId,
    pub holding: bool,
    /// For a holder under `sent`, more than that of any holder which its host knew of. Else zero.
    #[serde(default)]
    pub term: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SwitchoverReason {
    Switchover,
    Maintenance,
    Preempted,
    CutOff,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Switchover {
    pub from: HostIndex,
    pub holder: Incarnation,
    pub to: HostIndex,
    /// Whether the holder has agreed, and is stopping its service.
    pub begun: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SwitchoverRefusal {
    Vacant,
    AlreadyThere,
    NoStandby,
}
