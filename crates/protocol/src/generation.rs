//! The part of the configuration that can change under `quorum` only by agreement.

use std::fmt::Write;
use std::net::IpAddr;

use safetimer_safety::quorum::{Ballot, GenerationId, Label, Quorum, Watchers};
use siphasher::sip::SipHasher24;

use crate::{Name, Timing};

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Generation {
    pub number: u32,
    pub timing: Timing,
    /// With their addresses, since a name may pass to another machine while the first still runs.
    pub watchers: Vec<(Name, Vec<IpAddr>)>,
}

impl Generation {
    pub fn id(&self) -> GenerationId {
        let mut text = format!("{} {}", self.number, timing_text(&self.timing));
        for (name, addresses) in &self.watchers {
            let mut addresses = addresses.clone();
            addresses.sort();
            let _infallible = write!(text, " {name}");
            (addresses.iter()).for_each(|it| _ = write!(text, ",{it}"));
        }
        let (number, digest) = (self.number, SipHasher24::new().hash(text.as_bytes()));
        GenerationId { number, digest }
    }

    /// Whether the machine with this name and these addresses is one of its watchers.
    pub fn seats(&self, name: Name, addresses: &[IpAddr]) -> bool {
        let overlap = |its: &[_]| its == addresses || its.iter().any(|it| addresses.contains(it));
        (self.watchers.iter()).any(|(listed, its)| *listed == name && overlap(its))
    }

    /// The watchers that are the same machines in both.
    pub fn kept_in<'a>(&'a self, next: &'a Self) -> impl Iterator<Item = Name> + 'a {
        let kept = (self.watchers.iter()).filter(|(name, its)| next.seats(*name, its));
        kept.map(|(name, _)| *name)
    }

    /// Whether leases can run throughout a change to `next`. Its new watchers vote only afterwards.
    pub fn can_change_live(&self, next: &Self) -> bool {
        self.kept_in(next).count() > next.watchers.len() / 2
    }
}

pub(crate) fn timing_text(timing: &Timing) -> String {
    format!(
        "{} {} {} {} {}",
        timing.rule,
        timing.timeout.as_nanos(),
        timing.drift.as_nanos(),
        timing.network_delay.as_nanos(),
        timing.max_lost
    )
}

/// What a host goes by when it asks the watchers for anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rules {
    pub generation: u32,
    pub label: Label,
    pub quorum: Quorum,
    /// Those that it asks. Under a forced quorum they are more than those that count.
    pub watchers: Watchers,
}

/// What a host's kernel goes by when it is asked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Admission {
    pub ballot: Ballot,
    /// That of the generation in force, whose hold is the slots'.
    pub timing: Option<Timing>,
    /// The marks of the generations that this host has, and of a forced quorum. Any other sender has
    /// the wrong configuration.
    pub known: [u64; 4],
}

impl Admission {
    pub fn knows(&self, label: Label) -> bool {
        let is_half = |&mark: &u64| label.base == mark || label.next == mark & Label::NEXT_BITS;
        self.ballot.admits(label) || self.known.iter().filter(|it| **it != 0).any(is_half)
    }
}
