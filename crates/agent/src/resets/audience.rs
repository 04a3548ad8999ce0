//! Who gets a copy of each role's list.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use safetimer_protocol::{HostIndex, Instant, Name};

use crate::candidates::Candidate;

/// A member that has ended may be running its hook and backing off, and still be the next holder.
const ABSENCE: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Audience {
    /// Each with when it stops counting, which is never while it has a member.
    peers: BTreeMap<(Name, HostIndex), Instant>,
    /// The other hosts that hold this one's roles.
    holders: BTreeSet<HostIndex>,
}

impl Audience {
    /// Returns the holders that are new to this host.
    pub fn follow(&mut self, now: Instant, candidates: &[Candidate]) -> Vec<HostIndex> {
        self.peers
            .values_mut()
            .for_each(|it| *it = (*it).min(now + ABSENCE));
        self.peers.retain(|_, until| now < *until);
        for Candidate { role, peers, .. } in candidates {
            self.peers
                .extend(peers.iter().map(|it| ((*role, *it), Instant::NEVER)));
        }
        let holders = candidates
            .iter()
            .filter_map(|it| it.holder.filter(|host| it.peers.contains(host)));
        let earlier = std::mem::replace(&mut self.holders, holders.collect());
        self.holders.difference(&earlier).copied().collect()
    }

    pub fn of(&self, now: Instant, role: Name) -> impl Iterator<Item = HostIndex> + Clone {
        let all = self
            .peers
            .range((role, HostIndex(0))..=(role, HostIndex(usize::MAX)));
        all.filter(move |(_, until)| now < **until)
            .map(|((_, host), _)| *host)
    }
}
