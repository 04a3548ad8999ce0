//! The timeout, its allowances, and the spans that follow from them.

use std::fmt;
use std::time::Duration;

use crate::Millis;

const MIN_TIMEOUT: Duration = Duration::from_millis(2);
const MAX_TIMEOUT: Duration = Duration::from_secs(600);
pub(crate) const MAX_LOST: u8 = 7;
/// Below this, an ordinary wake-up delay would fence a healthy member.
const MIN_SLACK: Duration = Duration::from_micros(800);
/// Attaching a tracepoint takes under a millisecond, unless it has to wait for an RCU grace period.
const SLACK_TO_ATTACH: Duration = Duration::from_millis(60);

/// What counts as proof, for a lease and for a verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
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
    pub fn longest_flight(&self) -> Duration {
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

    /// Under `quorum`, the timing that has the shorter lease of the two, and the longer hold.
    pub fn joint(&self, other: &Self) -> Self {
        let (lease, hold) = (
            self.lease().min(other.lease()),
            self.hold().max(other.hold()),
        );
        let drift = (hold - lease + Duration::from_nanos(1)) / 2;
        Self {
            timeout: lease + drift,
            drift,
            ..*self
        }
    }

    /// Under `sent`, how long the tracepoints stay attached after they were last needed. `None` is
    /// for ever, where the slack leaves too little time to attach them again.
    pub fn tracepoints_linger(&self) -> Option<Duration> {
        (self.slack() >= SLACK_TO_ATTACH).then_some(self.timeout * 10)
    }

    /// The silence after which a member is `suspect`.
    pub fn overdue(&self) -> Duration {
        self.timeout / 2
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
