//! After a partition each side has declared the other's members dead, and would fence them. The
//! latest holder is spared, so that one serves on.
//!
//! Its verdict is withdrawn only once its host has shown that the gate was open afterwards. While
//! the rule's assumptions hold, that cannot happen.

use std::collections::BTreeMap;
use std::time::Duration;

use super::claims::{Claims, holding_claim};
use crate::view::View;
use crate::wire::{Packet, Record};
use crate::{Arrival, Cause, HostIndex, Incarnation, Instant, Kernel, Output, Verdict};

/// Past this many, all are forgotten, and those that are still heard start again.
const MAX_OPEN: usize = 1024;
const WARNING_GAP: Duration = Duration::from_secs(60);

/// A holder that has been heard since its verdict.
#[derive(Clone, Debug)]
struct Case {
    /// That of its summonses.
    nonce: u64,
    /// By then it has answered or been stopped, unless this host's packets do not reach it.
    overdue: Instant,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Appeals(BTreeMap<Incarnation, Case>);

impl Appeals {
    /// Whether a member that this heartbeat lists is dead here, but is not to be told so.
    pub fn spares(
        &mut self,
        view: &mut View,
        (now, kernel): (Instant, &impl Kernel),
        claims: &Claims,
        (arrival, id): (Arrival, Incarnation),
        heartbeat: &Packet<'_>,
    ) -> bool {
        let known = view.directory.get(id).copied();
        let Some(member) = known.filter(|it| it.verdict == Verdict::Dead(Cause::Silent)) else {
            return false;
        };
        let Some(claim) = holding_claim(heartbeat, id) else {
            return false;
        };
        if self.0.len() >= MAX_OPEN {
            self.0.clear();
        }
        let case = self.0.entry(id).or_insert_with(|| Case {
            nonce: view.out.nonce(),
            overdue: now + view.cluster.timing.timeout,
        });
        if !arrival.stale && arrival.at > case.overdue {
            case.overdue = now + WARNING_GAP;
            view.out.push(Output::Unstoppable(member));
        }
        let is_open = |ours| now <= kernel.valid_until(ours);
        let (host, nonce) = (arrival.host, case.nonce);
        let is_spared = claims.is_latest(view.cluster.me, (host, claim), is_open);
        if is_spared {
            view.out.notify(host, &[Record::Summons { id, nonce }]);
        }
        is_spared
    }

    /// Its goodbye may have overtaken its appeal.
    pub fn close(&mut self, id: Incarnation) {
        self.0.remove(&id);
    }

    pub fn hear(&mut self, view: &mut View, now: Instant, (id, nonce): (Incarnation, u64)) {
        if self.0.get(&id).is_some_and(|it| it.nonce == nonce) {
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
