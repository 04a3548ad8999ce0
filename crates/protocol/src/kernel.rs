//! What the protocol learns from the host's kernel.

use crate::{Contact, HostIndex, Incarnation, Instant, Loss};

/// What the kernel holds at the moment of the call, however far behind the agent is.
pub trait Kernel {
    /// When a heartbeat last listed this incarnation.
    fn last_seen(&self, id: Incarnation) -> Instant;
    /// When a heartbeat last came from this host.
    fn host_last_seen(&self, host: HostIndex) -> Instant;
    /// The last rejected packet from this host's address, or from any address.
    fn last_rejected(&self, host: Option<HostIndex>) -> Option<Loss>;
    /// The last sign that a packet went unstamped, whoever sent it.
    fn last_loss(&self) -> Option<Loss>;
    /// Until when a host may hold any role although its claims do not count here, because the two
    /// configurations differ in the settings or in a watcher's address.
    fn stray_until(&self) -> Instant;
    /// What the gate of one of this host's incarnations obeys; zero if it is closed or shut.
    fn valid_until(&self, id: Incarnation) -> Instant;
    /// What the sender has last made known.
    fn contact(&self) -> Contact;
}

/// How the kernel took in a packet that it found authentic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arrival {
    /// The host whose address it came from.
    pub host: HostIndex,
    pub at: Instant,
    /// A heartbeat that has been seen before, or was overtaken by more than the rule allows.
    pub stale: bool,
}
