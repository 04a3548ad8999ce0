//! Rounds of questions to the watchers' kernels.

use std::collections::BTreeMap;

use safetimer_safety::quorum::Sightings;

use crate::view::View;
use crate::wire::{Builder, Entry, Kind, Op, Record, SlotKey};
use crate::{Death, HostIndex, Instant, Name, Output};

#[derive(Clone, Copy, Debug)]
pub(super) enum Subject {
    Member(Name),
    /// The same, to prove its occupant dead.
    Seal(Name),
    Role(Name),
    Address(SlotKey),
    Host(HostIndex),
}

#[derive(Clone, Debug)]
struct Round {
    started: Instant,
    slots: BTreeMap<SlotKey, (Subject, Sightings)>,
}

/// The rounds by their nonces.
#[derive(Clone, Debug, Default)]
pub(super) struct Questions(BTreeMap<u64, Round>);

impl Questions {
    pub fn ask(
        &mut self,
        view: &mut View,
        now: Instant,
        subjects: impl IntoIterator<Item = Subject>,
    ) {
        let cluster = &view.cluster;
        let key = |subject| match subject {
            Subject::Member(name) | Subject::Seal(name) => SlotKey::member(name),
            Subject::Role(role) => SlotKey::role(role),
            Subject::Address(key) => key,
            Subject::Host(host) => SlotKey::host(cluster.name(host)),
        };
        let begin = |it| (key(it), (it, Sightings::new(cluster.quorum(), now)));
        // Of two for one slot, the later stays.
        let mut subjects = Vec::from_iter(subjects);
        subjects.sort_by_key(|it| matches!(it, Subject::Seal(_)));
        let slots = BTreeMap::from_iter(subjects.into_iter().map(begin));
        (self.0).retain(|_, round| now <= round.started + cluster.timing.timeout);
        if slots.is_empty() {
            return;
        }
        let (nonce, mut builder) = (view.out.nonce(), Builder::default());
        for (key, (subject, _)) in &slots {
            let seals = matches!(subject, Subject::Seal(_));
            let entry = [Entry::ask(if seals { Op::Seal } else { Op::Peek }, *key, 0)];
            if !builder.push_entries(&entry, &[]) {
                send(view, nonce, &mut builder);
                assert!(builder.push_entries(&entry, &[]));
            }
        }
        send(view, nonce, &mut builder);
        self.0.insert(
            nonce,
            Round {
                started: now,
                slots,
            },
        );
    }

    /// Returns the answers so far about its slot, if this one counts.
    pub fn handle_answer(
        &mut self,
        now: Instant,
        (watcher, nonce): (HostIndex, u64),
        answer: &Entry,
    ) -> Option<(Subject, &Sightings)> {
        let (subject, sightings) = self.0.get_mut(&nonce)?.slots.get_mut(&answer.key)?;
        (sightings.add(now, watcher, answer.reading())).then_some((*subject, sightings))
    }
}

/// Frees the name of an earlier agent's incarnation.
pub(super) fn release(view: &mut View, death: Death, name: Name) {
    let (id, cause, mut builder) = (death.id(), death.cause(), Builder::default());
    let entry = Entry::release(SlotKey::member(name), id.0, cause);
    assert!(builder.push_entries(&[entry], &[Record::Goodbye { id, cause, name }]));
    let nonce = view.out.nonce();
    send(view, nonce, &mut builder);
}

fn send(view: &mut View, nonce: u64, builder: &mut Builder) {
    let packet = view.out.seal(Kind::Question, nonce, builder);
    for to in view.cluster.all_watchers() {
        let packet = packet.clone();
        view.out.push(Output::Send { to, packet });
    }
}
