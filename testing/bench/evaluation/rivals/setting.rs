//! What is compared: a tool, and how it is tuned.

use std::fmt;
use std::time::Duration;

use safetimer_protocol::{Rule, Timing};

#[derive(Clone, Copy, PartialEq)]
pub enum Setting {
    Ours(Rule, Duration, Service),
    /// With this `advert_int`.
    Keepalived(Duration),
    /// With this interval and multiplier.
    Bfd(Duration, u32),
    Etcd,
}

/// What SafeTimer is given to look after.
#[derive(Clone, Copy, PartialEq)]
pub enum Service {
    AddressOnly,
    /// An address, and a command that starts on taking it.
    Cold,
    /// A member on `a` with no standby, which `b` watches.
    Watched,
}

impl Setting {
    /// The silence after which it acts.
    pub fn dead_time(self) -> Duration {
        match self {
            Self::Ours(Rule::Sent, timeout, _) => timeout,
            Self::Ours(rule, timeout, _) => Timing::with_defaults(rule, timeout).hold(),
            Self::Keepalived(advert) => advert * 3,
            Self::Bfd(interval, multiplier) => interval * multiplier,
            Self::Etcd => Duration::from_secs(1),
        }
    }

    /// Whether it reports a crash, and moves nothing.
    pub fn only_reports(self) -> bool {
        matches!(self, Self::Bfd(..) | Self::Ours(.., Service::Watched))
    }

    /// Whether it starts the service itself.
    pub fn is_cold(self) -> bool {
        matches!(self, Self::Etcd | Self::Ours(.., Service::Cold))
    }

    pub fn tool(self) -> String {
        match self {
            Self::Ours(rule, ..) => format!("SafeTimer `{rule}`"),
            Self::Keepalived(_) => "keepalived".into(),
            Self::Bfd(..) => "BIRD's BFD".into(),
            Self::Etcd => "etcd lock".into(),
        }
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, ", self.tool())?;
        match self {
            Self::Ours(_, timeout, _) => write!(f, "{} ms", timeout.as_millis()),
            Self::Keepalived(advert) => write!(f, "`advert_int {}`", advert.as_secs_f64()),
            Self::Bfd(interval, times) => write!(f, "{} ms × {times}", interval.as_millis()),
            Self::Etcd => write!(f, "{} s lease", self.dead_time().as_secs()),
        }
    }
}
