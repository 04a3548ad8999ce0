//! The pause before a member stands by again.

use std::time::Duration;

const FIRST_PENALTY: Duration = Duration::from_millis(100);
/// A hook that calls an API fails on every host while that is down, and each try costs two calls.
const FIRST_HOOK_PENALTY: Duration = Duration::from_secs(3);
/// A service that has been well for this long starts afresh.
const LONG_LIFE: Duration = Duration::from_secs(30);
/// For a command that never passed its check. What it depends on may come back at any moment.
const LONGEST_IDLENESS: Duration = Duration::from_secs(1);

pub const FIRST_RETRY: Duration = Duration::from_millis(50);
/// Leaves most of the two seconds that a host has to recover in.
const LONGEST_RETRY: Duration = Duration::from_millis(400);

/// How the service failed.
#[derive(Clone, Copy)]
pub enum Failure {
    /// Its command did, so to start it again at once could be a crash loop.
    Crash,
    /// Its `--on-promote` hook did.
    Hook,
    /// Its command ran, but never passed the check.
    NeverWell,
    /// Its command had passed the check, and then failed it.
    Relapse,
    /// It has no command, and failed the check.
    Outside,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Penalty {
    /// Nothing is started for this long.
    pub idle: Duration,
    /// For this long, the role is left to any other member that can serve.
    pub restrained: Duration,
}

pub struct Backoff {
    longest: Duration,
    penalty: Duration,
    /// Failed checks do not add to this one.
    crash_penalty: Duration,
    retry: Duration,
}

impl Backoff {
    pub fn new(longest: Duration) -> Self {
        Self {
            longest,
            penalty: FIRST_PENALTY,
            crash_penalty: FIRST_PENALTY,
            retry: FIRST_RETRY,
        }
    }

    pub fn credit(&mut self, open_for: Duration, well_for: Duration) {
        if open_for >= LONGEST_RETRY {
            self.retry = FIRST_RETRY;
        }
        if well_for >= LONG_LIFE {
            (self.penalty, self.crash_penalty) = (FIRST_PENALTY, FIRST_PENALTY);
        }
    }

    pub fn penalty(&mut self, failure: Failure) -> Penalty {
        let restrained = double(&mut self.penalty, self.longest);
        let idle = match failure {
            Failure::Crash => double(&mut self.crash_penalty, self.longest),
            Failure::Hook => {
                self.crash_penalty = self.crash_penalty.max(FIRST_HOOK_PENALTY);
                double(&mut self.crash_penalty, self.longest)
            }
            Failure::NeverWell => restrained.min(LONGEST_IDLENESS),
            Failure::Relapse => FIRST_PENALTY,
            Failure::Outside => Duration::ZERO,
        };
        Penalty { idle, restrained }
    }

    /// After trouble with the agent or the network.
    pub fn retry(&mut self) -> Duration {
        double(&mut self.retry, LONGEST_RETRY)
    }
}

fn double(pause: &mut Duration, longest: Duration) -> Duration {
    std::mem::replace(pause, (*pause * 2).min(longest)).min(longest)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONGEST_PENALTY: Duration = Duration::from_secs(30);

    #[test]
    fn no_pause_passes_the_longest_that_is_asked_for() {
        let longest = Duration::from_millis(250);
        let mut backoff = Backoff::new(longest);
        for failure in [Failure::Hook, Failure::Crash, Failure::Crash] {
            let penalty = backoff.penalty(failure);
            assert_eq!(penalty.idle.max(penalty.restrained), longest);
        }
    }

    #[test]
    fn penalties_double_until_a_long_healthy_life() {
        let mut backoff = Backoff::new(LONGEST_PENALTY);
        let mut fail_after = |seconds| {
            backoff.credit(Duration::MAX, Duration::from_secs(seconds));
            backoff.penalty(Failure::Crash).idle.as_millis()
        };
        let pauses = [29; 11].map(&mut fail_after);
        assert_eq!(pauses[..3], [100, 200, 400]);
        assert_eq!(pauses[8..], [25_600, 30_000, 30_000]);
        assert_eq!([30, 0].map(fail_after), [100, 200]);
    }

    #[test]
    fn retries_stay_frequent_and_cost_the_service_nothing() {
        let mut backoff = Backoff::new(LONGEST_PENALTY);
        assert!((0..100).all(|_| backoff.retry() < Duration::from_millis(500)));
        assert_eq!(backoff.penalty(Failure::Crash).restrained, FIRST_PENALTY);
    }

    #[test]
    fn failed_checks_keep_a_member_from_others_roles_but_not_idle() {
        let mut backoff = Backoff::new(LONGEST_PENALTY);
        for _ in 0..10 {
            backoff.penalty(Failure::Relapse);
        }
        for (failure, idle) in [
            (Failure::Outside, Duration::ZERO),
            (Failure::Relapse, FIRST_PENALTY),
            (Failure::NeverWell, LONGEST_IDLENESS),
            (Failure::Crash, FIRST_PENALTY),
        ] {
            let restrained = LONGEST_PENALTY;
            assert_eq!(backoff.penalty(failure), Penalty { idle, restrained });
        }
    }
}
