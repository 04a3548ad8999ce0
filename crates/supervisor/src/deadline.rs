//! The member's own deadline. The agent keeps it, so it holds while the supervisor is frozen.

use safetimer_client::Request;
use safetimer_protocol::{Cause, Instant};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Deadline {
    pub at: Instant,
    pub cause: Cause,
}

impl Deadline {
    /// Its cause is none that would announce a stop.
    pub const NONE: Self = Self::new(Instant::NEVER, Cause::Watchdog);

    pub const fn new(at: Instant, cause: Cause) -> Self {
        Self { at, cause }
    }

    pub fn earlier(self, other: Self) -> Self {
        if other.at < self.at { other } else { self }
    }

    pub fn request(self, now: Instant) -> Request {
        let cause = self.cause.key().into();
        if self.at <= now {
            return Request::Leave { cause, check: None };
        }
        let millis = self.at.since(now).as_millis() as u64 + 1;
        Request::Beat {
            millis,
            cause,
            unready: None,
        }
    }
}
