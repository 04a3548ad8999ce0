//! After a partition each side has declared the other's members dead, and would fence them. The
//! latest holder is spared, so that one serves on.
//!
//! Its verdict is withdrawn only once its host has shown that the gate was open afterwards. While
//! the rule's assumptions hold, that cannot happen.

use std::collections::BTreeMap;

use super::claims::Claims;
use crate::view::View;
use crate::wire::{Packet, Record};
use crate::{Cause, HostIndex, Incarnation, Instant, Kernel, Output, Verdict};

/// Past this many, all are forgotten, and those that are still heard start again.
const MAX_OPEN: usize = 1024;

/// The nonce of each summons, which was made after the verdict.
#[derive(Clone, Debug, Default)]
pub(super) struct Appeals(BTreeMap<Incarnation, u64>);

impl Appeals {
    /// Whether a member that this heartbeat lists is dead here, but is not to be told so.
    pub fn spares(
        &mut self,
        view: &mut View,
        claims: &Claims,
        (host, id): (HostIndex, Incarnation),
        heartbeat: &Packet<'_>,
    ) -> bool {
        let is_latest = |record| match record {
            Record::Claim { id: of, claim } => of == id && claims.is_latest(host, claim),
            _ => false,
        };
        let verdict = view.directory.get(id).map(|it| it.verdict);
        if verdict != Some(Verdict::Dead(Cause::Silent)) || !heartbeat.records().any(is_latest) {
            return false;
        }
        if self.0.len() >= MAX_OPEN {
            self.0.clear();
        }
        let nonce = *self.0.entry(id).or_insert_with(|| view.out.nonce());
        view.out.notify(host, &[Record::Summons { id, nonce }]);
        true
    }

    pub fn hear(&mut self, view: &mut View, now: Instant, (id, nonce): (Incarnation, u64)) {
        if self.0.get(&id) == Some(&nonce) {
            self.0.remove(&id);
            let member = view.reinstate(now, id);
            view.out.outputs.extend(member.map(Output::Reinstated));
        }
    }
}

/// `now` is read after the summons is in hand.
pub(super) fn answer(
    view: &mut View,
    now: Instant,
    kernel: &impl Kernel,
    watcher: HostIndex,
    (id, nonce): (Incarnation, u64),
) {
    if view.locals.contains_key(&id) && now <= kernel.valid_until(id) {
        view.out.notify(watcher, &[Record::Appeal { id, nonce }]);
    }
}
