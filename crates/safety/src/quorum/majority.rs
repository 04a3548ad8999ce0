//! What counts as a majority.

use std::cmp::Reverse;

use crate::{HostIndex, MAX_WATCHERS, Timing};

/// Some watchers. Each has one of the first [`MAX_WATCHERS`] places among the hosts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Watchers(u16);

impl Watchers {
    pub fn has(self, host: HostIndex) -> bool {
        host.0 < MAX_WATCHERS && self.0 & 1 << host.0 != 0
    }

    pub fn count(self) -> usize {
        self.0.count_ones() as usize
    }

    pub fn iter(self) -> impl Iterator<Item = HostIndex> + Clone {
        let end = (u16::BITS - self.0.leading_zeros()) as usize;
        (0..end).map(HostIndex).filter(move |it| self.has(*it))
    }

    pub fn those(self, mut agrees: impl FnMut(HostIndex) -> bool) -> Self {
        self.iter().filter(|it| agrees(*it)).collect()
    }
}

impl FromIterator<HostIndex> for Watchers {
    fn from_iter<I: IntoIterator<Item = HostIndex>>(hosts: I) -> Self {
        let places = hosts.into_iter().filter(|it| it.0 < MAX_WATCHERS);
        Self(places.fold(0, |bits, it| bits | 1 << it.0))
    }
}

/// So many of these watchers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Need(usize, Watchers);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quorum {
    pub timing: Timing,
    /// They are the same, except during a change.
    needs: [Need; 2],
}

impl Quorum {
    pub fn new(timing: Timing, watchers: Watchers) -> Self {
        let needs = [Need(watchers.count() / 2 + 1, watchers); 2];
        Self { timing, needs }
    }

    /// Whatever meets it meets both. A watcher that is not `kept` on both lists has no vote until the
    /// new one stands alone, so it counts only towards that list's length.
    pub fn joint(old: Self, new: Self, kept: Watchers) -> Self {
        let needs = [old.needs[0], Need(new.majority(), kept)];
        let timing = old.timing.joint(&new.timing);
        Self { timing, needs }
    }

    /// During a change, those of the old list.
    pub fn watchers(&self) -> Watchers {
        self.needs[0].1
    }

    pub fn majority(&self) -> usize {
        self.needs[0].0
    }

    pub fn is_met(&self, by: Watchers) -> bool {
        let has = |&Need(count, of): &Need| Watchers(by.0 & of.0).count() >= count;
        self.needs.iter().all(has)
    }

    /// Whether every majority includes one of these.
    pub fn is_covered(&self, by: Watchers) -> bool {
        !self.is_met(Watchers(!by.0))
    }

    /// The least value that a majority is at or under. It does not allocate.
    pub fn least<T: Ord + Copy>(&self, value: impl Fn(HostIndex) -> Option<T>) -> Option<T> {
        let mut each = [None; MAX_WATCHERS];
        (self.watchers().iter()).for_each(|it| each[it.0] = value(it));
        let under = |most: T| (self.watchers()).those(|it| each[it.0].is_some_and(|it| it <= most));
        let values = each.iter().flatten().copied();
        values.filter(|it| self.is_met(under(*it))).min()
    }

    /// The greatest value that a majority is at or over.
    pub fn greatest<T: Ord + Copy>(&self, value: impl Fn(HostIndex) -> Option<T>) -> Option<T> {
        self.least(|it| value(it).map(Reverse)).map(|it| it.0)
    }
}
