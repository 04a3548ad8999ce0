//! What all hosts agree on.

use safetimer_safety::quorum::Quorum;
use siphasher::sip::SipHasher24;

use crate::{HostIndex, Incarnation, Key, Name, Rule, Timing};

pub const MAX_HOSTS: usize = 1024;

/// One agent's view of the configuration.
#[derive(Clone, Debug)]
pub struct Cluster {
    pub timing: Timing,
    pub generation: u32,
    pub key: Key,
    /// Also accepted, while the key is being changed. Nothing is sealed with it.
    pub second_key: Option<Key>,
    /// The watchers come first, in the order in which they yield roles: later to earlier.
    pub hosts: Vec<Name>,
    pub watchers: usize,
    pub me: HostIndex,
}

impl Cluster {
    /// Covers every setting on which a difference between two hosts would break the promise.
    pub fn digest(&self) -> u64 {
        let timing = &self.timing;
        let mut text = format!(
            "{} {} {} {} {}",
            timing.rule,
            timing.timeout.as_nanos(),
            timing.drift.as_nanos(),
            timing.network_delay.as_nanos(),
            timing.max_lost
        );
        for watcher in &self.hosts[..self.watchers] {
            text.push(' ');
            text.push_str(watcher.as_str());
        }
        SipHasher24::new().hash(text.as_bytes())
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        std::iter::once(&self.key).chain(&self.second_key)
    }

    /// Whether a host with one of this cluster's keys could have given a member of this name this id.
    pub fn could_mint(&self, id: Incarnation, name: Name) -> bool {
        self.keys().any(|key| id.belongs_to(key, name))
    }

    pub fn name(&self, host: HostIndex) -> Name {
        self.hosts[host.0]
    }

    pub fn find(&self, name: &str) -> Option<HostIndex> {
        let place = self.hosts.iter().position(|host| host.as_str() == name);
        place.map(HostIndex)
    }

    pub fn is_watcher(&self, host: HostIndex) -> bool {
        host.0 < self.watchers
    }

    pub fn is_quorum(&self) -> bool {
        self.timing.rule == Rule::Quorum
    }

    pub fn majority(&self) -> usize {
        self.quorum().majority()
    }

    pub(crate) fn quorum(&self) -> Quorum {
        let (timing, watchers) = (self.timing, self.watchers);
        Quorum { timing, watchers }
    }

    /// Whether this host can prove a member dead, and so can take a role.
    pub(crate) fn can_judge(&self) -> bool {
        self.is_quorum() || self.i_watch()
    }

    pub(crate) fn i_watch(&self) -> bool {
        self.is_watcher(self.me)
    }

    pub fn all_watchers(&self) -> impl Iterator<Item = HostIndex> + use<> {
        (0..self.watchers).map(HostIndex)
    }

    /// Every watcher but this host.
    pub fn other_watchers(&self) -> impl Iterator<Item = HostIndex> + use<> {
        let me = self.me;
        self.all_watchers().filter(move |host| *host != me)
    }

    /// Under `sent`, the hosts that a heartbeat must leave for. A sole watcher sends to the next
    /// host, whose own file may list more watchers, so that no lease runs on a dead link.
    pub fn listeners(&self) -> impl Iterator<Item = HostIndex> + use<> {
        let is_alone = self.watchers == 1 && self.is_watcher(self.me);
        (self.other_watchers()).chain(is_alone.then_some(HostIndex(1)))
    }
}
