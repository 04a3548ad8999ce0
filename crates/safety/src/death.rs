//! The evidence that declaring an incarnation dead takes.

use crate::{Authentic, Cause, Incarnation};

/// Proof that an incarnation's gate will pass no packet again.
///
/// It comes from silence, by [`Sightings`](crate::quorum::Sightings) or
/// [`Drained`](crate::sent::Drained); from shutting the gate, by [`Lease::end`](crate::Lease::end)
/// or [`Death::by_shutting`]; or from an agent that had one of those.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Death {
    id: Incarnation,
    cause: Cause,
}

/// A member's gate in the kernel.
pub trait Gate {
    /// From its return on, the gate passes nothing, whatever is written to it.
    fn shut(&self);
    /// `None` if it was never given to one.
    fn incarnation(&self) -> Option<Incarnation>;
}

impl Death {
    pub(crate) fn new(id: Incarnation, cause: Cause) -> Self {
        Self { id, cause }
    }

    /// For a gate that an earlier agent has left.
    pub fn by_shutting(gate: &impl Gate) -> Option<Self> {
        gate.shut();
        Some(Self::new(gate.incarnation()?, Cause::AgentRestarted))
    }

    /// A goodbye or a verdict in another host's packet. An agent sends one only if it has a `Death`.
    pub fn reported(_: Authentic, id: Incarnation, cause: Cause) -> Self {
        Self::new(id, cause)
    }

    /// A verdict that an earlier agent of this host has stored, or passed on in an upgrade.
    pub fn recalled(id: Incarnation, cause: Cause) -> Self {
        Self::new(id, cause)
    }

    pub fn id(self) -> Incarnation {
        self.id
    }

    pub fn cause(self) -> Cause {
        self.cause
    }
}
