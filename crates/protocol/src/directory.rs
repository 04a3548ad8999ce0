//! The incarnations that a host knows of, and their verdicts.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::{Cause, Doubt, HostIndex, Incarnation, Instant, Name};

/// Past this many, the oldest tombstone is forgotten, and its incarnation is unknown again.
const MAX_TOMBSTONES: usize = 8192;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Verdict {
    Alive,
    Suspect(#[serde(skip)] Doubt),
    Dead(Cause),
}

impl Verdict {
    pub fn is_dead(self) -> bool {
        matches!(self, Self::Dead(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Member {
    pub id: Incarnation,
    pub name: Name,
    /// Unknown for an id that was first met in a question.
    pub host: Option<HostIndex>,
    pub verdict: Verdict,
    /// When it was last heard, or first known.
    pub heard: Instant,
}

/// Ordered maps keep a simulation the same from one run to the next.
#[derive(Clone, Debug, Default)]
pub(crate) struct Directory {
    undecided: BTreeMap<Incarnation, Member>,
    dead: BTreeMap<Incarnation, Member>,
    /// The tombstones, oldest first.
    buried: VecDeque<Incarnation>,
    by_name: BTreeSet<(Name, Incarnation)>,
}

impl Directory {
    pub fn get(&self, id: Incarnation) -> Option<&Member> {
        self.undecided.get(&id).or_else(|| self.dead.get(&id))
    }

    pub fn undecided(&self) -> impl ExactSizeIterator<Item = &Member> {
        self.undecided.values()
    }

    /// Moves `heard` on, if that is all that a heartbeat changes. Returns whether it was.
    pub fn refresh(&mut self, id: Incarnation, name: Name, host: HostIndex, at: Instant) -> bool {
        let unchanged = |known: &&mut Member| {
            known.verdict == Verdict::Alive && known.host == Some(host) && known.name == name
        };
        let known = self.undecided.get_mut(&id).filter(unchanged);
        known.map(|it| it.heard = it.heard.max(at)).is_some()
    }

    pub fn put(&mut self, member: Member) {
        let id = member.id;
        // Only a faulty peer renames an id, but the old entry would never be removed.
        if let Some(old) = self.get(id).map(|known| known.name)
            && old != member.name
        {
            self.by_name.remove(&(old, id));
        }
        self.by_name.insert((member.name, id));
        if !member.verdict.is_dead() {
            self.undecided.insert(id, member);
            return;
        }
        self.undecided.remove(&id);
        if self.dead.insert(id, member).is_none() {
            self.buried.push_back(id);
        }
        if self.buried.len() > MAX_TOMBSTONES {
            let oldest = self.buried.pop_front();
            if let Some(gone) = oldest.and_then(|id| self.dead.remove(&id)) {
                self.by_name.remove(&(gone.name, gone.id));
            }
        }
    }

    /// The incarnation that speaks for a name. Any that may be alive outranks the dead, so a name
    /// is dead only when all its incarnations are, whatever order they were heard in.
    pub fn newest(&self, name: Name) -> Option<&Member> {
        let rank = |member: &&Member| {
            let alive = member.verdict == Verdict::Alive;
            (alive, !member.verdict.is_dead(), member.heard)
        };
        self.named(name).max_by_key(rank)
    }

    pub fn named(&self, name: Name) -> impl Iterator<Item = &Member> {
        let range = (name, Incarnation(0))..=(name, Incarnation(u64::MAX));
        (self.by_name.range(range)).filter_map(|(_, id)| self.get(*id))
    }

    /// The latest tombstones that `present` leaves out, oldest first.
    pub fn superseded(&self, most: usize) -> impl Iterator<Item = &Member> {
        let latest = self
            .buried
            .iter()
            .skip(self.buried.len().saturating_sub(most));
        (latest.filter_map(|id| self.dead.get(id)))
            .filter(|member| self.newest(member.name) != Some(*member))
    }

    /// Every undecided incarnation, and the last of each name that has none, ordered by name.
    pub fn present(&self) -> Vec<Member> {
        let mut present: Vec<Member> = self.undecided().copied().collect();
        let mut names: Vec<Name> = self.by_name.iter().map(|(name, _)| *name).collect();
        names.dedup();
        let newest = names.into_iter().filter_map(|name| self.newest(name));
        present.extend(newest.filter(|member| member.verdict.is_dead()));
        present.sort_by_key(|member| member.name);
        present
    }
}
