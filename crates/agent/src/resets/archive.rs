//! The connections that this host would reset: other holders' lists, and its own earlier ones.

use std::time::Duration;

use safetimer_kernel::connections::Connection;
use safetimer_protocol::{HostIndex, Instant, Name};

use super::list::MAX_CONNECTIONS;
use super::places::unpack;
use crate::asides::{Receipt, Update};

/// A role that moves faster than its holders can finish keeps only so many lists.
const LISTS_PER_ROLE: usize = 4;
/// A holder's [rounds](super::rounds) are over by then.
const SUPERSEDED_AFTER: Duration = Duration::from_secs(40);
/// TCP's usual keepalive has woken any client by then.
const KEPT_FOR: Duration = Duration::from_secs(3 * 60 * 60);
/// A live holder is never silent for so long.
const SILENT: Duration = Duration::from_secs(5);
/// So many fit in a packet.
const RECEIPTS: usize = 64;

struct Copy {
    /// The holder's host and its id for the list, unless that was this host.
    origin: Option<(HostIndex, u64)>,
    id: u64,
    role: Option<Name>,
    places: Vec<Option<Connection>>,
    len: usize,
    sequence: u64,
    unconfirmed: Vec<u64>,
    began: Instant,
    heard: Instant,
}

/// The oldest list comes first.
#[derive(Default)]
pub struct Archive(Vec<Copy>);

impl Archive {
    pub fn len(&self) -> usize {
        self.0.iter().map(|it| it.len).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Those of the latest holder come last.
    pub fn connections(&self) -> impl Iterator<Item = Connection> {
        self.0
            .iter()
            .flat_map(|it| it.places.iter().flatten().copied())
    }

    /// Takes a list of this host's own.
    pub fn keep(&mut self, now: Instant, role: Option<Name>, connections: Vec<Connection>) {
        if !connections.is_empty() {
            let copy = self.add(now, None, role);
            copy.len = connections.len();
            copy.places = connections.into_iter().map(Some).collect();
        }
    }

    pub fn update(&mut self, now: Instant, from: HostIndex, update: &Update) {
        let origin = Some((from, update.list));
        let copy = match self.0.iter().position(|it| it.origin == origin) {
            Some(found) => &mut self.0[found],
            None => self.add(now, origin, Some(update.role)),
        };
        if update.sequence <= copy.sequence {
            return;
        }
        (copy.sequence, copy.heard) = (update.sequence, now);
        copy.unconfirmed.push(update.sequence);
        for (place, connection) in
            unpack(&update.places).filter(|(it, _)| (*it as usize) < MAX_CONNECTIONS)
        {
            let place = place as usize;
            copy.places.resize(copy.places.len().max(place + 1), None);
            let old = std::mem::replace(&mut copy.places[place], connection);
            copy.len = copy.len + usize::from(connection.is_some()) - usize::from(old.is_some());
        }
    }

    pub fn take_receipts(&mut self) -> Vec<(HostIndex, Receipt)> {
        let mut receipts = Vec::new();
        for copy in &mut self.0 {
            for sequences in std::mem::take(&mut copy.unconfirmed).chunks(RECEIPTS) {
                let receipt = |list| Receipt {
                    list,
                    copy: copy.id,
                    sequences: sequences.into(),
                };
                receipts.extend(copy.origin.map(|(host, list)| (host, receipt(list))));
            }
        }
        receipts
    }

    /// These clients have had all their chances.
    pub fn forget(&mut self, is_done: impl Fn(&Connection) -> bool) {
        for copy in &mut self.0 {
            copy.len -= (copy.places.iter_mut())
                .filter_map(|it| it.take_if(|it| is_done(it)))
                .count();
        }
    }

    /// Lets go of the lists that are empty, or that a later holder has dealt with.
    pub fn prune(&mut self, now: Instant) {
        for at in (0..self.0.len()).rev() {
            let (copy, later) = (&self.0[at], &self.0[at + 1..]);
            let supersedes =
                |it: &Copy| it.role == copy.role && it.heard >= it.began + SUPERSEDED_AFTER;
            let is_over =
                copy.len == 0 || later.iter().any(supersedes) || now >= copy.heard + KEPT_FOR;
            if is_over && now >= copy.heard + SILENT {
                self.0.remove(at);
            }
        }
    }

    fn add(
        &mut self,
        now: Instant,
        origin: Option<(HostIndex, u64)>,
        role: Option<Name>,
    ) -> &mut Copy {
        let same = Vec::from_iter((0..self.0.len()).filter(|it| self.0[*it].role == role));
        if same.len() >= LISTS_PER_ROLE {
            let worth = |it: &usize| (self.0[*it].len > 0, self.0[*it].heard);
            self.0
                .remove(same.into_iter().min_by_key(worth).expect("there are some"));
        }
        self.0.push(Copy {
            origin,
            id: fastrand::u64(..),
            role,
            places: Vec::new(),
            len: 0,
            sequence: 0,
            unconfirmed: Vec::new(),
            began: now,
            heard: now,
        });
        self.0.last_mut().expect("it has just been added")
    }
}
