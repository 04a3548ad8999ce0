//! One incarnation's lease: extended only by proof, and never after it has lapsed.

use std::time::Duration;

use crate::cluster::MAX_LOST;
use crate::{Cause, Cluster, Instant, Safeguard};

#[derive(Clone, Debug)]
pub(super) struct Lease {
    /// While the gate has never opened, this is the deadline for the first proof.
    valid_until: Instant,
    /// The member's own deadline, and the cause to give if it passes.
    deadline: (Instant, Cause),
    /// The application's deadline. It is kept apart, so that neither can loosen the other.
    limit: Instant,
    /// The lease of the claim that the member has won, under `quorum`.
    claim_until: Instant,
    open: bool,
    /// `before` of the latest proven heartbeats, newest first.
    proven: [Instant; MAX_LOST as usize + 1],
    proven_count: usize,
    /// Heartbeats built since the last proof. It tells a late agent from a stuck NIC.
    unproven: u32,
}

impl Lease {
    pub fn new(cluster: &Cluster, born: Instant) -> Self {
        Self {
            valid_until: born + term(cluster),
            deadline: (Instant::NEVER, Cause::Watchdog),
            limit: Instant::NEVER,
            claim_until: Instant::NEVER,
            open: !cluster.keeps(Safeguard::BornClosed),
            proven: Default::default(),
            proven_count: 0,
            unproven: 0,
        }
    }

    /// The gate obeyed both the member's lease and its claim's, so neither ends earlier than it does.
    pub fn inherit(&mut self, valid_until: Instant, has_claim: bool) {
        (self.valid_until, self.open) = (valid_until, true);
        if has_claim {
            self.claim_until = valid_until;
        }
    }

    pub fn is_open(&self) -> bool {
        self.open
    }

    /// The earliest of the deadlines, which is the one that the gate obeys.
    pub fn end(&self, cluster: &Cluster) -> Instant {
        if cluster.keeps(Safeguard::OwnDeadline) {
            self.proven_until().min(self.deadline.0).min(self.limit)
        } else {
            self.proven_until()
        }
    }

    fn proven_until(&self) -> Instant {
        self.valid_until.min(self.claim_until)
    }

    pub fn lapsed(&self, cluster: &Cluster, now: Instant) -> Option<Cause> {
        if now <= self.end(cluster) {
            None
        } else if self.limit < self.proven_until().min(self.deadline.0) {
            Some(Cause::Deadline)
        } else if self.deadline.0 < self.proven_until() {
            Some(self.deadline.1)
        } else if !cluster.keeps(Safeguard::NoLateExtension) {
            None
        } else if cluster.is_quorum() && (self.unproven > 1 || self.claim_until < self.valid_until)
        {
            Some(Cause::NoMajority)
        } else if self.unproven > 1 {
            Some(Cause::NotSent)
        } else {
            Some(Cause::AgentLate)
        }
    }

    pub fn set_deadline(&mut self, until: Instant, cause: Cause) {
        self.deadline = (until, cause);
    }

    pub fn set_limit(&mut self, until: Instant) {
        self.limit = until;
    }

    /// Whether a heartbeat that was built later than this is proven.
    pub fn is_proven_after(&self, time: Instant) -> bool {
        self.proven[0] > time
    }

    pub fn note_heartbeat(&mut self) {
        self.unproven = self.unproven.saturating_add(1);
    }

    /// The heartbeats proven so far were not consecutive on the wire.
    pub fn restart_count(&mut self) {
        self.proven_count = 0;
    }

    pub fn prove_claim(&mut self, cluster: &Cluster, before: Instant) {
        if cluster.keeps(Safeguard::ClaimCapsLease) {
            self.claim_until = before + term(cluster);
        }
    }

    /// The claim has been given up without ever being used.
    pub fn drop_claim(&mut self) {
        self.claim_until = Instant::NEVER;
    }

    /// Counts a proven heartbeat. If that extends the lease, returns the time that was left.
    pub fn prove(&mut self, cluster: &Cluster, now: Instant, before: Instant) -> Option<Duration> {
        self.unproven = 0;
        self.proven.rotate_right(1);
        self.proven[0] = if cluster.keeps(Safeguard::CountFromBefore) {
            before
        } else {
            now
        };
        self.proven_count = (self.proven_count + 1).min(self.proven.len());
        let lag = if cluster.keeps(Safeguard::AllowForLoss) {
            usize::from(cluster.timing.lag())
        } else {
            0
        };
        let from = *self.proven[..self.proven_count].get(lag)?;
        let left = self.valid_until.since(now);
        self.valid_until = self.valid_until.max(from + term(cluster));
        self.open = true;
        Some(left)
    }
}

fn term(cluster: &Cluster) -> Duration {
    let mut timing = cluster.timing;
    if !cluster.keeps(Safeguard::AllowForDelay) {
        timing.network_delay = Duration::ZERO;
    }
    if !cluster.keeps(Safeguard::AllowForDrift) {
        timing.drift = Duration::ZERO;
    }
    timing.lease()
}
