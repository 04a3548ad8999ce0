//! What all hosts agree on.

use std::net::IpAddr;

use safetimer_safety::quorum::{GenerationId, Label, Position, Quorum, Watchers};
use siphasher::sip::SipHasher24;

use crate::generation::{Generation, Rules, timing_text};
use crate::{HostIndex, Incarnation, Key, Name, Rule, Timing};

pub const MAX_HOSTS: usize = 1024;

/// One agent's view of the configuration.
#[derive(Clone, Debug)]
pub struct Cluster {
    /// These two are those of the [rules](Self::rules) that the host goes by.
    pub timing: Timing,
    pub generation: u32,
    pub key: Key,
    /// Also accepted, while the key is being changed. Nothing is sealed with it.
    pub second_key: Option<Key>,
    /// The file's watchers come first, in the order in which they yield roles: later to earlier. The
    /// watchers of any other generation follow them.
    pub hosts: Vec<Name>,
    /// How many watchers the file has.
    pub watchers: usize,
    pub me: HostIndex,
    /// The file's, and then any others that this host's ledger names.
    generations: Vec<(GenerationId, Generation)>,
    /// This machine's.
    addresses: Vec<IpAddr>,
    /// The watchers of other generations that the file does not have as hosts.
    unlisted: Watchers,
    rules: Rules,
}

/// Generations.
impl Cluster {
    /// It goes by the `file` alone, whose watchers are among the `hosts`.
    pub fn new(file: Generation, key: Key, hosts: Vec<Name>, me: HostIndex) -> Self {
        let own = file.watchers.iter().find(|(name, _)| *name == hosts[me.0]);
        let mut cluster = Self {
            timing: file.timing,
            generation: file.number,
            key,
            second_key: None,
            watchers: file.watchers.len(),
            addresses: own.map(|(_, it)| it.clone()).unwrap_or_default(),
            unlisted: Watchers::default(),
            rules: Rules {
                generation: file.number,
                label: Label::default(),
                quorum: Quorum::new(file.timing, Watchers::default()),
                watchers: Watchers::default(),
            },
            generations: vec![(file.id(), file)],
            hosts,
            me,
        };
        cluster.adopt(cluster.rules_at(&Position::default()));
        cluster
    }

    /// The first generation of a cluster whose first hosts are its watchers, with no addresses.
    pub fn plain(timing: Timing, key: Key, hosts: Vec<Name>, watchers: usize, me: usize) -> Self {
        let file = Generation {
            number: 1,
            timing,
            watchers: (hosts[..watchers].iter().map(|it| (*it, Vec::new()))).collect(),
        };
        Self::new(file, key, hosts, HostIndex(me))
    }

    /// Adds the generations that a ledger at this position names, and goes by that. Their watchers
    /// are among the first [`MAX_WATCHERS`](crate::MAX_WATCHERS) hosts.
    pub fn resume(
        &mut self,
        (position, stored): (&Position, Vec<Generation>),
        own_addresses: Vec<IpAddr>,
        unlisted: Watchers,
    ) {
        for generation in stored {
            if self.generation_of(generation.id()).is_none() {
                self.generations.push((generation.id(), generation));
            }
        }
        (self.addresses, self.unlisted) = (own_addresses, unlisted);
        self.adopt(self.rules_at(position));
    }

    pub fn rules(&self) -> Rules {
        self.rules
    }

    /// It does not allocate.
    pub fn adopt(&mut self, rules: Rules) {
        (self.timing, self.generation) = (rules.quorum.timing, rules.generation);
        self.rules = rules;
    }

    pub fn rules_at(&self, position: &Position) -> Rules {
        let (base, old) = (self.base_at(position), self.old_quorum_at(position));
        let label = position.label(self.file_id());
        Rules {
            generation: base.number,
            label,
            watchers: self.quorum_of(base).watchers(),
            quorum: match position.next.and_then(|it| self.generation_of(it)) {
                Some(next) => self.joint_quorum(base, next),
                None if label.next != 0 => {
                    let full = self.quorum_of(base);
                    Quorum::joint(full, old, old.watchers())
                }
                None => old,
            },
        }
    }

    /// That of the base of its label.
    pub(crate) fn old_quorum_at(&self, position: &Position) -> Quorum {
        let full = self.quorum_of(self.base_at(position));
        let survives = |it| self.name(it).fingerprint() == position.force.survivor;
        match position.force.is_on() {
            true => Quorum::new(full.timing, full.watchers().those(survives)),
            false => full,
        }
    }

    pub(crate) fn quorum_of(&self, generation: &Generation) -> Quorum {
        let names = generation.watchers.iter().map(|(name, _)| *name);
        Quorum::new(generation.timing, self.places(names))
    }

    pub(crate) fn joint_quorum(&self, old: &Generation, new: &Generation) -> Quorum {
        let kept = self.places(old.kept_in(new));
        Quorum::joint(self.quorum_of(old), self.quorum_of(new), kept)
    }

    fn places(&self, names: impl Iterator<Item = Name>) -> Watchers {
        let place = |name| self.hosts.iter().position(|it| *it == name);
        names.filter_map(place).map(HostIndex).collect()
    }

    pub fn file(&self) -> &Generation {
        &self.generations[0].1
    }

    pub fn file_id(&self) -> GenerationId {
        self.generations[0].0
    }

    pub fn generations(&self) -> impl Iterator<Item = &Generation> {
        self.generations.iter().map(|(_, it)| it)
    }

    pub fn generation_of(&self, id: GenerationId) -> Option<&Generation> {
        (self.generations.iter().find(|(its, _)| *its == id)).map(|(_, it)| it)
    }

    /// Those that a ledger at this position must be stored with.
    pub fn named_by(&self, position: &Position) -> Vec<Generation> {
        let ids = position.base.into_iter().chain(position.next);
        ids.filter_map(|it| self.generation_of(it).cloned())
            .collect()
    }

    pub fn has_all_of(&self, position: &Position) -> bool {
        (position.base.into_iter().chain(position.next)).all(|it| self.generation_of(it).is_some())
    }

    /// A host that knows of none in force tries its file.
    pub fn base_at(&self, position: &Position) -> &Generation {
        let known = position.base.and_then(|it| self.generation_of(it));
        known.unwrap_or(self.file())
    }

    /// The generation that a host at this position is on its way to.
    pub fn successor_at(&self, position: &Position) -> Option<GenerationId> {
        let (base, file) = (position.base?, self.file_id());
        position
            .next
            .or((file.number > base.number).then_some(file))
    }

    /// Whether this machine is one of its watchers.
    pub fn is_seated(&self, generation: &Generation) -> bool {
        generation.seats(self.name(self.me), &self.addresses)
    }

    /// Whether the file has this host.
    pub fn is_listed(&self, host: HostIndex) -> bool {
        !self.unlisted.has(host)
    }

    /// Whether a watcher is the same machine in both. Any is, if this host does not have `new`.
    pub(crate) fn stays(&self, old: &Generation, new: Option<&Generation>, it: HostIndex) -> bool {
        new.is_none_or(|new| old.kept_in(new).any(|name| name == self.name(it)))
    }

    /// Whether the file has a watcher of `old` as another machine, or as none.
    pub(crate) fn is_replaced(&self, old: &Generation, host: HostIndex) -> bool {
        self.quorum_of(old).watchers().has(host) && !self.stays(old, Some(self.file()), host)
    }
}

impl Cluster {
    /// Covers every setting on which a difference between two hosts would break the promise.
    pub fn digest(&self) -> u64 {
        if self.is_quorum() {
            return self.rules.label.base;
        }
        let mut text = timing_text(&self.timing);
        for watcher in &self.hosts[..self.watchers] {
            text.push(' ');
            text.push_str(watcher.as_str());
        }
        SipHasher24::new().hash(text.as_bytes())
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        std::iter::once(&self.key).chain(&self.second_key)
    }

    /// Whether a host with one of this cluster's keys could have given a member of this name this id.
    pub fn could_mint(&self, id: Incarnation, name: Name) -> bool {
        self.keys().any(|key| id.belongs_to(key, name))
    }

    pub fn name(&self, host: HostIndex) -> Name {
        self.hosts[host.0]
    }

    pub fn find(&self, name: &str) -> Option<HostIndex> {
        let place = self.hosts.iter().position(|host| host.as_str() == name);
        place.map(HostIndex)
    }

    pub fn is_watcher(&self, host: HostIndex) -> bool {
        self.rules.watchers.has(host)
    }

    pub fn is_quorum(&self) -> bool {
        self.timing.rule == Rule::Quorum
    }

    pub fn majority(&self) -> usize {
        self.quorum().majority()
    }

    pub fn quorum(&self) -> Quorum {
        self.rules.quorum
    }

    /// Whether this host can prove a member dead, and so can take a role.
    pub(crate) fn can_judge(&self) -> bool {
        self.is_quorum() || self.i_watch()
    }

    pub(crate) fn i_watch(&self) -> bool {
        self.is_watcher(self.me)
    }

    pub fn all_watchers(&self) -> impl Iterator<Item = HostIndex> + use<> {
        self.rules.watchers.iter()
    }

    /// Among standbys of equal merit, the least goes first. It is the same on all hosts with one file.
    pub(crate) fn precedence(&self, host: HostIndex) -> (usize, Name) {
        (host.0.min(self.watchers), self.name(host))
    }

    /// Every watcher but this host.
    pub fn other_watchers(&self) -> impl Iterator<Item = HostIndex> + use<> {
        let me = self.me;
        self.all_watchers().filter(move |host| *host != me)
    }

    /// Under `sent`, the hosts that a heartbeat must leave for. A sole watcher sends to the next
    /// host, whose own file may list more watchers, so that no lease runs on a dead link.
    pub fn listeners(&self) -> impl Iterator<Item = HostIndex> + use<> {
        let is_alone = self.watchers == 1 && self.is_watcher(self.me);
        (self.other_watchers()).chain(is_alone.then_some(HostIndex(1)))
    }
}
