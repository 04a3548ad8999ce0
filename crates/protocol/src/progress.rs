//! How far a change of the configuration has come, as one host sees it.

use crate::HostIndex;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// The generation in force. `None` until a host that has no state has heard from the watchers.
    pub in_force: Option<u32>,
    /// The generation of this host's file.
    pub file: u32,
    /// The file differs from what is in force, but its generation is no greater.
    pub file_is_void: bool,
    pub change: Option<ChangeView>,
    /// The survivor, and the hosts that the end of the forced quorum waits for.
    pub forced: Option<(Option<HostIndex>, Vec<HostIndex>)>,
    /// A host at which a generation is in force that this one does not have.
    pub in_force_elsewhere: Option<(HostIndex, u32)>,
    /// Hosts whose files have the same generation as this host's, and other settings.
    pub other_files: Vec<HostIndex>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChangeView {
    pub generation: u32,
    /// Whether this host needs the majorities of both generations.
    pub joint: bool,
    pub waits_for: Vec<HostIndex>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ForceRefusal {
    #[error("the `sent` rule has no quorum to force")]
    NoQuorum,
    #[error("this host is not a watcher, so it has no votes to serve by; run it on a watcher")]
    NotAWatcher,
    #[error("this host reaches a majority of the watchers, so there is nothing to force")]
    HasMajority,
    #[error(
        "the file shortens the timeout of a quorum that is forced already, and leases of the longer \
         one may still run; keep the timeout and the drift for now, and shorten them in a later generation"
    )]
    ShorterTimeout,
}
