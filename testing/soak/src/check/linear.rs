//! Linearizability of a register whose writes are unique.
//!
//! A value's write and its reads must be adjacent in any order that explains the history. So there
//! is such an order unless a read returns a value before it is written, or two values must each
//! come before the other, because each has an operation that ended before one of the other's began.

use std::collections::HashMap;
use std::time::Duration;

use super::{Kind, Violation};
use crate::register::Value;

/// A reply that takes longer counts as lost, so that old values can be forgotten.
const HORIZON: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// Recorded before the write is sent. With no reply, it may take effect or not.
    Offered { value: Value, invoked: Duration },
    Returned {
        value: Value,
        wrote: bool,
        invoked: Duration,
        returned: Duration,
    },
}

/// All the operations on one value.
struct Group {
    offered: Duration,
    first_return: Option<Duration>,
    last_invocation: Duration,
    reported: bool,
}

impl Group {
    fn new(offered: Duration, first_return: Option<Duration>) -> Self {
        Self {
            offered,
            first_return,
            last_invocation: offered,
            reported: false,
        }
    }
}

pub struct Linear {
    groups: HashMap<Value, Group>,
    found: Vec<Violation>,
    pub reads: u64,
    pub writes: u64,
}

impl Linear {
    pub fn new() -> Self {
        let initial = Group::new(Duration::ZERO, Some(Duration::ZERO));
        Self {
            groups: HashMap::from([(0, initial)]),
            found: Vec::new(),
            reads: 0,
            writes: 0,
        }
    }

    pub fn record(&mut self, step: Step) {
        match step {
            Step::Offered { value, invoked } => {
                self.groups.insert(value, Group::new(invoked, None));
            }
            Step::Returned {
                invoked, returned, ..
            } if returned - invoked > HORIZON => {}
            Step::Returned {
                value,
                wrote,
                invoked,
                returned,
            } => {
                *(if wrote {
                    &mut self.writes
                } else {
                    &mut self.reads
                }) += 1;
                match self
                    .groups
                    .get_mut(&value)
                    .filter(|it| it.offered <= returned)
                {
                    Some(group) => {
                        group.first_return =
                            Some(returned.min(group.first_return.unwrap_or(returned)));
                        group.last_invocation = group.last_invocation.max(invoked);
                    }
                    None => self.report(format!(
                        "{value} was read at {returned:.4?}, but was unwritten or long replaced"
                    )),
                }
            }
        }
    }

    /// Returns what is new, once for each stale value. More steps never excuse a violation, so it
    /// may be called at any time.
    pub fn check(&mut self) -> Vec<Violation> {
        let seen = self.groups.iter();
        let mut seen = Vec::from_iter(
            seen.filter_map(|(value, it)| Some((it.first_return?, it.last_invocation, *value))),
        );
        seen.sort_unstable();
        // For each prefix of `seen`, the value that was in use the latest.
        let mut latest = Vec::<(Duration, Value)>::new();
        for (position, &(returned, invoked, value)) in seen.iter().enumerate() {
            let before = seen[..position].partition_point(|(earlier, ..)| *earlier < invoked);
            if let Some(&(used, stale)) = latest[..before].last()
                && used > returned
                && let Some(group) = self.groups.get_mut(&stale).filter(|it| !it.reported)
            {
                group.reported = true;
                self.report(format!(
                    "a read at {used:.4?} gave the stale value {stale}; {value} was current by {returned:.4?}"
                ));
            }
            latest.push((invoked, value).max(latest.last().copied().unwrap_or_default()));
        }
        self.forget(
            seen.last()
                .map_or(Duration::ZERO, |(returned, ..)| *returned),
        );
        std::mem::take(&mut self.found)
    }

    /// Drops the values that were replaced before any operation that can still return had begun.
    fn forget(&mut self, now: Duration) {
        let settled = |it: &&Group| it.first_return.is_some_and(|at| at + HORIZON * 2 < now);
        let replaced = self
            .groups
            .values()
            .filter(settled)
            .map(|it| it.offered)
            .max();
        if let Some(replaced) = replaced {
            let last_use = |it: &Group| it.last_invocation.max(it.first_return.unwrap_or_default());
            self.groups
                .retain(|_, it| last_use(it) + HORIZON >= replaced);
        }
    }

    fn report(&mut self, text: String) {
        self.found.push(Violation {
            kind: Kind::Linearizability,
            text,
        });
    }
}

#[cfg(test)]
mod tests;
