//! The evidence that giving a member its role takes.

use crate::Instant;

/// Proof that no earlier holder's gate passes a packet, and that no later holder has been granted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    pub(crate) epoch: Option<u64>,
}

impl Grant {
    /// `valid_until` is read from the member's gate. Once that has closed, a successor may have won.
    pub(crate) fn under_lease(
        now: Instant,
        valid_until: Instant,
        epoch: Option<u64>,
    ) -> Option<Self> {
        (now <= valid_until).then_some(Self { epoch })
    }

    /// Under `quorum`, greater than that of every earlier holder.
    pub fn epoch(self) -> Option<u64> {
        self.epoch
    }
}
