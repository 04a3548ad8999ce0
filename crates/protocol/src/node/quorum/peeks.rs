//! Rounds of questions to the watchers' kernels.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::node::{Node, Output};
use crate::wire::{Builder, Entry, Header, Kind, Op, Packet, Record, SlotKey};
use crate::{Cause, HostIndex, Incarnation, Instant, Name};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Subject {
    Member(Name),
    Role(Name),
    Address(SlotKey),
    Host(HostIndex),
}

/// One watcher's answer about one slot.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sighting {
    pub watcher: HostIndex,
    pub slot: Entry,
    /// From before the question was built until after the answer was in hand.
    pub trip: Duration,
}

#[derive(Clone, Debug)]
pub(super) struct Round {
    started: Instant,
    slots: BTreeMap<SlotKey, (Subject, Vec<Sighting>)>,
}

impl Node {
    pub(super) fn peek(&mut self, now: Instant, subjects: impl IntoIterator<Item = Subject>) {
        let key = |subject| match subject {
            Subject::Member(name) => SlotKey::member(name),
            Subject::Role(role) => SlotKey::role(role),
            Subject::Address(key) => key,
            Subject::Host(host) => SlotKey::host(self.cluster.name(host)),
        };
        let keyed = subjects.into_iter().map(|it| (key(it), (it, Vec::new())));
        let slots = BTreeMap::from_iter(keyed);
        let timeout = self.cluster.timing.timeout;
        (self.quorum.peeks).retain(|_, round| now <= round.started + timeout);
        if slots.is_empty() {
            return;
        }
        let (nonce, mut builder) = (self.quorum.nonce(), Builder::default());
        for key in slots.keys() {
            let entry = [Entry::ask(Op::Peek, *key, 0)];
            if !builder.push_entries(&entry, &[]) {
                self.question(nonce, &mut builder);
                assert!(builder.push_entries(&entry, &[]));
            }
        }
        self.question(nonce, &mut builder);
        self.quorum.peeks.insert(
            nonce,
            Round {
                started: now,
                slots,
            },
        );
    }

    /// Frees the name of an earlier agent's incarnation, whose gate is shut.
    pub(in crate::node) fn release(&mut self, id: Incarnation, name: Name, cause: Cause) {
        let (entry, mut builder) = (
            Entry::release(SlotKey::member(name), id.0, cause),
            Builder::default(),
        );
        assert!(builder.push_entries(&[entry], &[Record::Goodbye { id, cause, name }]));
        let nonce = self.quorum.nonce();
        self.question(nonce, &mut builder);
    }

    fn question(&mut self, sequence: u64, builder: &mut Builder) {
        let header = Header {
            kind: Kind::Question,
            sequence,
            ..self.header
        };
        let packet = builder.finish(&header, &self.cluster.key);
        for to in self.cluster.all_watchers() {
            let packet = packet.to_vec();
            self.outputs.push_back(Output::Send { to, packet });
        }
    }

    pub(in crate::node) fn handle_reply(
        &mut self,
        now: Instant,
        watcher: HostIndex,
        reply: &Packet<'_>,
    ) {
        if reply.header.session != self.header.session || !self.cluster.is_watcher(watcher) {
            return;
        }
        for slot in reply.entries() {
            let Some(round) = self.quorum.peeks.get_mut(&reply.header.sequence) else {
                return;
            };
            let (started, trip) = (round.started, now.since(round.started));
            let Some((subject, sightings)) = round.slots.get_mut(&slot.key) else {
                continue;
            };
            if trip > self.cluster.timing.longest_trip()
                || sightings.iter().any(|it| it.watcher == watcher)
            {
                continue;
            }
            sightings.push(Sighting {
                watcher,
                slot,
                trip,
            });
            match (*subject, sightings.clone()) {
                (Subject::Member(name), sightings) => self.judge(now, started, name, &sightings),
                (Subject::Role(role), sightings) => self.judge_vacancy(now, role, &sightings),
                (Subject::Address(key), sightings) => self.judge_address(now, key, &sightings),
                (Subject::Host(host), _) => self.note_hearing(now, watcher, host, slot),
            }
        }
    }
}
