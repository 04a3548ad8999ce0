//! Who else stands for the roles of this host's service addresses, as the engine tells other threads.

use std::collections::BTreeSet;

use safetimer_protocol::{HostIndex, Name};

/// A local member that has addresses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    /// That of its gate.
    pub token: u64,
    pub role: Name,
    pub holds: bool,
    pub holder: Option<HostIndex>,
    /// The other hosts whose members want or hold the role.
    pub peers: BTreeSet<HostIndex>,
}
