//! Keeps one standby's copy of a list up to date, over datagrams.
//!
//! An update says what some places hold now, so one that is lost is made up for by sending the same
//! places again, whatever they hold by then.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use safetimer_kernel::connections::Connection;
use safetimer_protocol::wire::MAX_BODY;
use safetimer_protocol::{Instant, MAX_NAME};

use super::list::List;
use crate::asides::Receipt;

/// The updates that may be on their way. They fit in any NIC's ring, and in the standby's own.
const WINDOW: usize = 32;
/// An empty update finds out whether the standby still has its copy.
const LONGEST_SILENCE: Duration = Duration::from_secs(1);
/// What is left of a packet for places, beside the role, two numbers and their lengths.
const ROOM: usize = MAX_BODY - MAX_NAME - 24;

pub type Places = Vec<(u32, Option<Connection>)>;

#[derive(Default)]
pub struct Stream {
    changed: BTreeSet<u32>,
    /// Every place from here on has yet to be sent too. That must not hold up the changes.
    unsent: u32,
    /// The end of those places, once it is known.
    extent: Option<u32>,
    /// Each update that has no receipt yet, with when it counts as lost.
    on_the_way: VecDeque<(u64, Instant, Vec<u32>)>,
    copy: Option<u64>,
    silent_until: Instant,
}

impl Stream {
    pub fn note_changes(&mut self, places: &[u32]) {
        self.changed.extend(places);
    }

    /// The standby may be a new agent.
    pub fn ask_soon(&mut self) {
        self.silent_until = Instant::ZERO;
    }

    pub fn handle_receipt(&mut self, receipt: &Receipt) {
        if self
            .copy
            .replace(receipt.copy)
            .is_some_and(|it| it != receipt.copy)
        {
            (self.unsent, self.extent) = (0, None);
        }
        self.on_the_way
            .retain(|(it, ..)| !receipt.sequences.contains(it));
        // A copy takes no update that a later one has overtaken.
        let latest = receipt.sequences.iter().copied().max();
        self.give_up(|sequence, _| Some(sequence) < latest);
    }

    /// The next update, if one is due. It gets this `sequence`, and counts as lost after `patience`.
    pub fn poll(
        &mut self,
        now: Instant,
        list: &List,
        (sequence, patience): (u64, Duration),
    ) -> Option<Places> {
        self.give_up(|_, lost_at| lost_at <= now);
        let extent = *self.extent.get_or_insert(list.extent());
        let is_due = !self.changed.is_empty() || self.unsent < extent || now >= self.silent_until;
        if !is_due || self.on_the_way.len() >= WINDOW {
            return None;
        }
        let (mut places, mut room) = (Places::new(), ROOM);
        while room >= size(None) + 40 {
            let place = match self.changed.pop_first() {
                Some(place) => place,
                None if self.unsent == extent => break,
                None => {
                    self.unsent += 1;
                    self.unsent - 1
                }
            };
            places.push((place, list.get(place)));
            room -= size(list.get(place));
        }
        let sent = places.iter().map(|(it, _)| *it).collect();
        self.on_the_way.push_back((sequence, now + patience, sent));
        self.silent_until = now + LONGEST_SILENCE;
        Some(places)
    }

    /// When to poll again, once that has given nothing and if no receipt comes.
    pub fn next_poll(&self) -> Instant {
        let lost_at = self.on_the_way.front().map(|(_, at, _)| *at);
        match lost_at {
            Some(at) if self.on_the_way.len() >= WINDOW => at,
            _ => lost_at.unwrap_or(Instant::NEVER).min(self.silent_until),
        }
    }

    fn give_up(&mut self, is_lost: impl Fn(u64, Instant) -> bool) {
        while (self.on_the_way.front()).is_some_and(|(it, at, _)| is_lost(*it, *at)) {
            self.changed.extend(
                self.on_the_way
                    .pop_front()
                    .into_iter()
                    .flat_map(|(.., it)| it),
            );
        }
    }
}

/// The most bytes that a place takes in an update.
fn size(connection: Option<Connection>) -> usize {
    4 + connection.map_or(0, |it| {
        if it.local.is_ipv4() && it.remote.is_ipv4() {
            16
        } else {
            40
        }
    })
}

#[cfg(test)]
mod tests;
