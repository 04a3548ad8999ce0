//! The incarnations that a host knows of, and their verdicts.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::{Cause, Death, HostIndex, Incarnation, Instant, Member, Name, Verdict};

/// Past this many, the oldest tombstone is forgotten, and its incarnation is unknown again.
const MAX_TOMBSTONES: usize = 8192;

/// Ordered maps keep a simulation the same from one run to the next.
#[derive(Clone, Debug, Default)]
pub(crate) struct Directory {
    undecided: BTreeMap<Incarnation, Member>,
    dead: BTreeMap<Incarnation, Member>,
    /// Oldest first.
    tombstones: VecDeque<Incarnation>,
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

    pub fn is_dead(&self, id: Incarnation) -> bool {
        self.get(id).is_some_and(|member| member.verdict.is_dead())
    }

    pub fn may_live(&self, id: Incarnation) -> bool {
        self.get(id).is_some_and(|member| !member.verdict.is_dead())
    }

    pub fn put(&mut self, member: Member) {
        assert!(!member.verdict.is_dead(), "a death takes evidence");
        self.index(&member);
        self.undecided.insert(member.id, member);
    }

    fn index(&mut self, member: &Member) {
        // Only a faulty peer renames an id, but the old entry would never be removed.
        if let Some(old) = self.get(member.id).map(|known| known.name)
            && old != member.name
        {
            self.by_name.remove(&(old, member.id));
        }
        self.by_name.insert((member.name, member.id));
    }

    /// The only way to the verdict `dead`.
    pub fn put_dead(
        &mut self,
        death: Death,
        (name, host): (Name, Option<HostIndex>),
        heard: Instant,
    ) -> Member {
        let (id, verdict) = (death.id(), Verdict::Dead(death.cause()));
        let member = Member {
            id,
            name,
            host,
            verdict,
            heard,
        };
        self.index(&member);
        self.undecided.remove(&id);
        if self.dead.insert(id, member).is_none() {
            self.tombstones.push_back(id);
        }
        if self.tombstones.len() > MAX_TOMBSTONES {
            let oldest = self.tombstones.pop_front();
            if let Some(gone) = oldest.and_then(|id| self.dead.remove(&id)) {
                self.by_name.remove(&(gone.name, gone.id));
            }
        }
        member
    }

    /// Forgets one that was declared dead for its silence under `sent`.
    pub fn take_silent(&mut self, id: Incarnation) -> Option<Member> {
        (self.dead.get(&id)).filter(|it| it.verdict == Verdict::Dead(Cause::Silent))?;
        self.tombstones.retain(|it| *it != id);
        self.dead.remove(&id)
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
            .tombstones
            .iter()
            .skip(self.tombstones.len().saturating_sub(most));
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
