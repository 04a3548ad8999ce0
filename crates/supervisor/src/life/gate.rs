//! What the member's gate shows. It is read directly, so that a frozen agent does not keep a muted
//! command running.

use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use safetimer_kernel::cgroup::Freezer;
use safetimer_kernel::{clock, gate};
use safetimer_protocol::{Instant, Millis, OwnClock};

use crate::notices::say;

/// The agent thaws a member that resumes, so this only bounds how late its checks begin again.
const LOOK_GAP: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Running,
    /// A check that ran across the last look says nothing of the service.
    Interrupted,
    /// Its lease has lapsed for good.
    Over,
}

pub struct Gate {
    record: OwnedFd,
    /// If the gate has not opened by then, it never will.
    birth_deadline: Instant,
    /// With how long the member may be muted, if it can resume.
    freezer: Option<(Freezer, Duration)>,
    /// These are as of the last look.
    clock: OwnClock,
    end: Instant,
    is_muted: bool,
    /// Whether it is muted, and not by a deadline of its own.
    awaits_resuming: bool,
    /// The gate may have changed just before, and the agent acted first.
    has_acted: bool,
    /// How long it had been muted in all when it was last seen to run.
    muted_before: Duration,
}

impl Gate {
    pub fn new(
        record: OwnedFd,
        birth_deadline: Instant,
        freezer: Option<(Freezer, Duration)>,
    ) -> Self {
        Self {
            record,
            birth_deadline,
            freezer,
            clock: OwnClock::default(),
            end: birth_deadline,
            is_muted: false,
            awaits_resuming: false,
            has_acted: false,
            muted_before: Duration::ZERO,
        }
    }

    /// When the lease ends, unless it is extended. `NEVER` if the record cannot be read.
    pub fn lease_end(&self) -> Instant {
        match gate::peek(self.record.as_fd()).map(|it| it.valid_until) {
            Some(Instant::ZERO) => self.birth_deadline,
            end => end.unwrap_or(Instant::NEVER),
        }
    }

    /// Freezes or thaws the member, as the gate calls for. `now` is read before the call.
    pub fn look(&mut self, now: Instant) -> State {
        self.has_acted = false;
        let Some(seen) = gate::peek(self.record.as_fd()) else {
            self.end = Instant::NEVER;
            return State::Running;
        };
        let has_opened = seen.valid_until != Instant::ZERO;
        let moved = seen.valid_until != self.end;
        if has_opened {
            (self.end, self.clock) = (seen.valid_until, seen.clock);
        }
        let is_muted = now > self.end;
        let may_resume = |(_, most): &&(_, Duration)| {
            has_opened && now <= self.end + *most && !(is_muted && seen.is_shut)
        };
        let Some((freezer, _)) = self.freezer.as_ref().filter(may_resume) else {
            return if is_muted {
                State::Over
            } else {
                State::Running
            };
        };
        let changed = std::mem::replace(&mut self.is_muted, is_muted) != is_muted;
        self.has_acted = changed || (is_muted && moved);
        if self.has_acted {
            freezer.set(is_muted);
        }
        if is_muted {
            // A deadline of its own is about to end it.
            let is_final = self.end < self.clock.stops_at + self.clock.muted;
            if changed && !is_final {
                self.awaits_resuming = true;
                say!(
                    "muted and frozen: its lease has lapsed, and `safetimer status` says why; it \
                     resumes unless it has been declared dead or replaced"
                );
            }
            return State::Interrupted;
        }
        self.awaits_resuming = false;
        let before = std::mem::replace(&mut self.muted_before, self.clock.muted);
        if self.clock.muted == before {
            return State::Running;
        }
        say!("resumed after {}", Millis(self.clock.muted - before));
        State::Interrupted
    }

    /// For a member that has ended: why, if it was last seen muted.
    pub fn why_it_stayed_muted(&self, now: Instant) -> Option<&'static str> {
        let (_, most) = self.freezer.as_ref().filter(|_| self.awaits_resuming)?;
        Some(match now > self.end + *most {
            true => "it stayed muted for longer than --max-mute",
            false => "it was declared dead or replaced meanwhile, or too many watchers restarted",
        })
    }

    /// Whether the lease had lapsed by then, at the last look.
    pub fn had_lapsed(&self, now: Instant) -> bool {
        now > self.end
    }

    /// The member's own clock stands still while it is muted.
    pub fn own_time(&self, now: Instant) -> Instant {
        self.clock.at(now)
    }

    /// When to look again, given what is due on the member's own clock.
    pub fn next_look(&self, due: Instant) -> Instant {
        match self.is_muted {
            _ if self.has_acted => Instant::ZERO,
            true => clock::now() + LOOK_GAP,
            false => (due + self.clock.muted).min(self.end + Duration::from_micros(1)),
        }
    }

    /// For a member that has ended: returns until when it may run, to learn of that. As in the agent,
    /// the span counts from the lapse.
    pub fn let_linger(&self, ended_at: Instant, span: Duration) -> Instant {
        let Some((freezer, _)) = &self.freezer else {
            return ended_at + span;
        };
        let until = ended_at.min(self.end) + span;
        if clock::now() < until {
            freezer.set(false);
        }
        until
    }
}
