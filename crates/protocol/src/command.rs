//! What passes between the [`Sender`](crate::Sender) and the rest of the agent.

use std::time::Duration;

use crate::wire::Kind;
use crate::{
    Addresses, Cause, Claim, ClaimId, Deadline, Death, Incarnation, Instant, Name, Rules, Stand,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Birth {
    pub id: Incarnation,
    pub name: Name,
    /// Read before anyone could know the id.
    pub born: Instant,
    /// Under `quorum`, how long it may be muted and still resume.
    pub patience: Duration,
    /// Each of its claims covers these. A snapshot has them in the member's terms.
    #[serde(skip)]
    pub addresses: Addresses,
}

/// A member whose gate an earlier agent has opened and handed over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SenderSnapshot {
    pub birth: Birth,
    pub stand: Option<Stand>,
    /// The claim by which it holds its role.
    pub claim: Option<Claim>,
    /// As in the latest [`Command::Deadline`].
    pub deadline: (Instant, Cause),
    /// As in the latest [`Command::Limit`].
    pub limit: Instant,
}

/// From the rest of the agent to the sender. One about an incarnation that has ended is ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    /// Carry this in the member's heartbeats.
    Stand(Incarnation, Stand),
    /// Under `sent`: carry this claim in the member's heartbeats, in place of any other.
    Claim(Incarnation, Option<Claim>),
    /// Under `quorum`: try to take the slots of the role and of the member's addresses. The member
    /// has no other claim.
    ClaimSlots(Incarnation, Name, ClaimId),
    /// Release a claim that has won, and report `Lost`. The role must never have been granted for it.
    Concede(Incarnation),
    /// Set the member's own deadline, on [its own clock](crate::OwnClock), and the cause to give if it passes.
    Deadline(Incarnation, Instant, Cause),
    /// Set the application's deadline, which holds beside that one, and report `Limited`.
    Limit(Incarnation, Instant),
    /// Report `Proven` once a heartbeat that was built after this time is.
    Prove(Incarnation, Instant),
    End(Incarnation, Cause),
    /// Answers `Muted` or `Resumed`. The next waits for this, so that they cannot pile up.
    Noted(Incarnation),
    /// Under `quorum`: go by these from now on.
    Rules(Rules),
    /// Send a heartbeat without waiting for the interval.
    Beat,
}

/// From the sender to the [`Node`](crate::Node).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Report {
    /// The first proof has opened the gate.
    Opened(Incarnation),
    /// The member's claim has a majority. Its gate now closes when either lease lapses.
    Won(Incarnation),
    /// With the place of an address and the claim that has it, if only that was in the way.
    Lost(Incarnation, Option<(usize, ClaimId)>),
    /// The gate obeys the application's latest deadline.
    Limited(Incarnation),
    /// The heartbeat that the application asked for was proven within the lease.
    Proven(Incarnation),
    /// Its lease has lapsed for this cause, but it may resume.
    Muted(Incarnation, Cause),
    Resumed(Incarnation),
    /// The gate is shut.
    Ended(Death),
}

/// The caller finishes each action before it asks for the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action<'a> {
    /// Write `valid_until`. `left` is how much of the lease remained, if a proof extended it.
    Extend {
        slot: usize,
        until: Deadline,
        left: Option<Duration>,
    },
    Shut {
        slot: usize,
    },
    /// Send this packet to every watcher under `quorum`, and to the cluster's listeners under `sent`.
    Send {
        kind: Kind,
        packet: &'a [u8],
    },
    /// Under `sent`: attach the hooks that prove departures and then order a `Beat`, or detach them.
    /// The caller need not wait for either.
    ProveDepartures(bool),
    /// After [`Report::Ended`] the slot is free.
    Report {
        slot: usize,
        report: Report,
    },
}
