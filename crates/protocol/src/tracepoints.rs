//! When a set of the tracepoints of `sent` should be attached. Every packet on the machine pays for
//! them, and nothing but the speed of a proof rests on this.

use crate::{Instant, Timing};

/// They start attached.
#[derive(Clone, Debug, Default)]
pub(crate) struct Need {
    /// `None` until the first look.
    until: Option<Instant>,
    is_off: bool,
}

impl Need {
    /// Returns whether they should be attached, if that is a change.
    pub fn update(&mut self, timing: &Timing, now: Instant, in_doubt: bool) -> Option<bool> {
        if in_doubt || self.until.is_none() {
            let linger = timing.tracepoints_linger();
            self.until = Some(linger.map_or(Instant::NEVER, |it| now + it));
        }
        let on = self.until.is_some_and(|until| now < until);
        (std::mem::replace(&mut self.is_off, !on) == on).then_some(on)
    }

    /// When time alone changes that.
    pub fn next_change(&self) -> Instant {
        (self.until.filter(|_| !self.is_off)).unwrap_or(Instant::NEVER)
    }
}
