//! What all hosts agree on, and the times that follow from it.

use std::fmt;
use std::time::Duration;

use siphasher::sip::SipHasher24;

use crate::wire::Packet;
use crate::{Incarnation, Key, Millis, Name, Rejection, Safeguard, Safeguards};

pub const MAX_HOSTS: usize = 1024;
pub const MAX_WATCHERS: usize = 16;

const MIN_TIMEOUT: Duration = Duration::from_millis(3);
const MAX_TIMEOUT: Duration = Duration::from_secs(600);
pub(crate) const MAX_LOST: u8 = 7;
/// Below this, an ordinary wake-up delay would fence a healthy member.
const MIN_SLACK: Duration = Duration::from_millis(1);

/// What counts as proof, for a lease and for a verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// A heartbeat has left the NIC; a watcher's barriers have found no heartbeat waiting.
    Sent,
    /// A majority has acknowledged a heartbeat; a majority has heard nothing.
    Quorum,
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Sent => "sent",
            Self::Quorum => "quorum",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    pub rule: Rule,
    /// T: the silence after which a watcher may report `dead`.
    pub timeout: Duration,
    /// Assumes that two hosts' clocks differ by no more than this over one timeout.
    pub drift: Duration,
    /// `sent` assumes that a heartbeat which arrives does so within this, NIC to NIC.
    pub network_delay: Duration,
    /// L: `sent` assumes that the network loses no more heartbeats than this in a row.
    pub max_lost: u8,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TimingError {
    #[error("timeout must be between {} and {} s", Millis(MIN_TIMEOUT), MAX_TIMEOUT.as_secs())]
    Timeout,
    #[error(
        "max_lost must be between 1 and {MAX_LOST}; 0 is unsafe, because a driver can report a \
         frame as sent when it flushes its ring"
    )]
    MaxLost,
    #[error("{0} must be greater than zero, or a member could outlive its verdict")]
    NoAllowance(&'static str),
    #[error(
        "the allowances leave a heartbeat only {} of slack, too thin to hold a lease (the least \
         is {}): raise timeout, or lower drift or network_delay",
        Millis(*.0), Millis(MIN_SLACK)
    )]
    Slack(Duration),
}

impl Timing {
    /// The default allowances for a timeout. Drift is T/5 because chrony alone may slew each
    /// host's clock by 8%.
    pub fn with_defaults(rule: Rule, timeout: Duration) -> Self {
        Self {
            rule,
            timeout,
            drift: timeout / 5,
            network_delay: timeout / 10,
            max_lost: 1,
        }
    }

    pub fn validate(&self) -> Result<(), TimingError> {
        if !(MIN_TIMEOUT..=MAX_TIMEOUT).contains(&self.timeout) {
            Err(TimingError::Timeout)
        } else if !(1..=MAX_LOST).contains(&self.max_lost) {
            Err(TimingError::MaxLost)
        } else if self.drift.is_zero() {
            Err(TimingError::NoAllowance("drift"))
        } else if self.network_delay.is_zero() {
            Err(TimingError::NoAllowance("network_delay"))
        } else if self.slack() < MIN_SLACK {
            Err(TimingError::Slack(self.slack()))
        } else {
            Ok(())
        }
    }

    /// How far past `before` a proof carries the lease.
    pub fn lease(&self) -> Duration {
        let in_flight = match self.rule {
            Rule::Sent => self.network_delay,
            Rule::Quorum => Duration::ZERO,
        };
        self.timeout
            .saturating_sub(self.drift)
            .saturating_sub(in_flight)
    }

    /// How many heartbeats before the proven one the lease counts from.
    pub fn lag(&self) -> u8 {
        match self.rule {
            Rule::Sent => self.max_lost,
            Rule::Quorum => 0,
        }
    }

    /// The time between heartbeats. Those that a lease lags by use up two fifths of it.
    pub fn interval(&self) -> Duration {
        (self.lease() - self.slack()) / (u32::from(self.lag()) + 1)
    }

    /// How late a heartbeat can be before the lease lapses.
    pub fn slack(&self) -> Duration {
        self.lease() * 3 / 5
    }

    /// `network_delay` as a clock that runs fast may measure it.
    pub(crate) fn longest_flight(&self) -> Duration {
        let true_timeout = self.timeout.saturating_sub(self.drift).as_nanos().max(1);
        let nanos =
            (self.network_delay.as_nanos() * self.timeout.as_nanos()).div_ceil(true_timeout);
        Duration::from_nanos(u64::try_from(nanos).unwrap_or(u64::MAX))
    }

    /// Under `quorum`, the silence after which a slot is free.
    pub fn hold(&self) -> Duration {
        self.timeout + self.drift
    }

    /// Under `quorum`, answers that take longer are discarded. It lasts at most a timeout on any
    /// host's clock, which is all that the allowance for drift covers.
    pub fn longest_trip(&self) -> Duration {
        self.timeout.saturating_sub(self.drift)
    }

    /// The silence after which a member is `suspect`.
    pub fn overdue(&self) -> Duration {
        self.timeout / 2
    }
}

/// A host's place in [`Cluster::hosts`]. It is local to one agent, and never sent.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct HostIndex(pub usize);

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
    pub safeguards: Safeguards,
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

    pub(crate) fn decode<'a>(&self, bytes: &'a [u8]) -> Result<Packet<'a>, Rejection> {
        match (Packet::decode(bytes, &self.key), &self.second_key) {
            (Err(Rejection::Unauthentic), Some(key)) => Packet::decode(bytes, key),
            (outcome, _) => outcome,
        }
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
        self.watchers / 2 + 1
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

    pub(crate) fn keeps(&self, safeguard: Safeguard) -> bool {
        self.safeguards.keep(safeguard)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ms(millis: u64) -> Duration {
        Duration::from_millis(millis)
    }

    #[test]
    fn the_lease_leaves_room_for_each_rules_allowances() {
        let sent = Timing::with_defaults(Rule::Sent, ms(200));
        assert_eq!((sent.lease(), sent.interval()), (ms(140), ms(28)));
        let quorum = Timing::with_defaults(Rule::Quorum, ms(200));
        assert_eq!((quorum.lease(), quorum.interval()), (ms(160), ms(64)));
    }

    #[test]
    fn allowances_that_eat_the_timeout_are_refused() {
        let mut timing = Timing::with_defaults(Rule::Sent, ms(20));
        assert_eq!(timing.validate(), Ok(()));
        timing.network_delay = ms(30);
        assert_eq!(timing.validate(), Err(TimingError::Slack(Duration::ZERO)));
    }
}
