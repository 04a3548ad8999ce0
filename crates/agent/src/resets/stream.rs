//! Keeps one standby's copy of a list up to date, over datagrams.
//!
//! An update says what some places hold now, so one that is lost is made up for by sending the same
//! places again, whatever they hold by then.

use std::collections::VecDeque;
use std::time::Duration;

use safetimer_protocol::wire::MAX_BODY;
use safetimer_protocol::{Instant, MAX_NAME};

use super::list::List;
use super::places::{LONGEST, Packer};
use crate::asides::Receipt;

/// The updates that may be on their way. They fit in any NIC's ring, and in the standby's own.
const WINDOW: usize = 64;
/// An empty update finds out whether the standby still has its copy.
const LONGEST_SILENCE: Duration = Duration::from_secs(1);
/// What is left of a packet for places, beside the role, two numbers and their lengths.
const ROOM: usize = MAX_BODY - MAX_NAME - 24;

/// Places in the order in which they changed, each at most once.
#[derive(Default)]
struct Changed {
    order: VecDeque<u32>,
    is_queued: Vec<bool>,
}

impl Changed {
    fn extend(&mut self, places: &[u32]) {
        for &place in places {
            self.is_queued
                .resize(self.is_queued.len().max(place as usize + 1), false);
            if !std::mem::replace(&mut self.is_queued[place as usize], true) {
                self.order.push_back(place);
            }
        }
    }

    fn pop(&mut self) -> Option<u32> {
        (self.order.pop_front()).inspect(|it| self.is_queued[*it as usize] = false)
    }
}

#[derive(Default)]
pub struct Stream {
    changed: Changed,
    /// Every place from here on has yet to be sent too. That must not hold up the changes.
    unsent: u32,
    /// The end of those places, once it is known.
    extent: Option<u32>,
    /// Each update that has no receipt yet, with when it counts as lost.
    on_the_way: VecDeque<(u64, Instant, Vec<u32>)>,
    copy: Option<u64>,
    silent_until: Instant,
    /// Whether an update has timed out since the last receipt.
    is_unanswered: bool,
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
        self.is_unanswered = false;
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
    ) -> Option<Vec<u8>> {
        self.is_unanswered |= self.give_up(|_, lost_at| lost_at <= now);
        let extent = *self.extent.get_or_insert(list.extent());
        // Half of the window is kept for changes.
        let end = if self.on_the_way.len() < WINDOW / 2 {
            extent
        } else {
            self.unsent
        };
        let is_due =
            !self.changed.order.is_empty() || self.unsent < end || now >= self.silent_until;
        if !is_due || self.is_full() {
            return None;
        }
        let (mut packer, mut sent, mut unsent) = (Packer::default(), Vec::new(), self.unsent..end);
        while packer.bytes.len() + LONGEST <= ROOM
            && let Some(place) = self.changed.pop().or_else(|| unsent.next())
        {
            packer.push(place, list.get(place));
            sent.push(place);
        }
        self.on_the_way.push_back((sequence, now + patience, sent));
        (self.unsent, self.silent_until) = (unsent.start, now + LONGEST_SILENCE);
        Some(packer.bytes)
    }

    /// When to poll again, once that has given nothing and if no receipt comes.
    pub fn next_poll(&self) -> Instant {
        let lost_at = self
            .on_the_way
            .front()
            .map_or(Instant::NEVER, |(_, at, _)| *at);
        if self.is_full() {
            lost_at
        } else {
            lost_at.min(self.silent_until)
        }
    }

    /// A standby that may have gone gets one update at a time.
    fn is_full(&self) -> bool {
        self.on_the_way.len() >= if self.is_unanswered { 1 } else { WINDOW }
    }

    /// Returns whether any was lost.
    fn give_up(&mut self, is_lost: impl Fn(u64, Instant) -> bool) -> bool {
        let lost = self
            .on_the_way
            .iter()
            .take_while(|(it, at, _)| is_lost(*it, *at))
            .count();
        (self.on_the_way.drain(..lost)).for_each(|(.., it)| self.changed.extend(&it));
        lost > 0
    }
}

#[cfg(test)]
mod tests;
