//! Keeps one other host's board up to date with this one's, a packet at a time.

use std::time::Duration;

use safetimer_protocol::{Cluster, Instant};

use super::notes::{MAX_LENGTH, Notes, json};
use crate::asides::Batch;
use crate::secrecy::Secret;

/// A packet with no notes shows that the agent runs.
pub const PULSE: Duration = Duration::from_secs(1);
const SILENCE: Duration = Duration::from_millis(2500);
const RETRY: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Link {
    their_session: u64,
    received: u64,
    pub acknowledged: u64,
    /// The end of the last batch.
    sent: u64,
    sent_at: Instant,
    owes_receipt: bool,
    heard: Option<Instant>,
}

impl Link {
    pub fn is_up(&self, now: Instant) -> bool {
        self.heard.is_some_and(|it| now < it + SILENCE)
    }

    /// `sessions` are this agent's and the sender's.
    pub fn handle(
        &mut self,
        (now, cluster): (Instant, &Cluster),
        (ours, theirs): (u64, u64),
        batch: Batch,
        notes: &mut Notes,
    ) {
        let Some(text) = batch.notes.reveal(cluster) else {
            return;
        };
        if std::mem::replace(&mut self.their_session, theirs) != theirs {
            (self.received, self.owes_receipt) = (0, true);
        }
        let (session, serial) = batch.receipt;
        self.acknowledged = if session == ours {
            serial.min(notes.serial)
        } else {
            0
        };
        self.heard = Some(now);
        self.owes_receipt |= batch.to > batch.from || session != ours;
        if batch.from <= self.received {
            self.received = self.received.max(batch.to);
            let known = text.lines().filter_map(|it| serde_json::from_str(it).ok());
            known.for_each(|it| notes.merge(it, true));
        }
    }

    pub fn due(&self, now: Instant, notes: &Notes) -> Instant {
        let is_behind = self.acknowledged < notes.serial && self.is_up(now);
        match is_behind {
            _ if self.owes_receipt => now,
            true if self.sent <= self.acknowledged => now,
            true => self.sent_at + RETRY,
            false => self.sent_at + PULSE,
        }
    }

    /// Only a watcher `relays` the notes of others.
    pub fn poll(
        &mut self,
        (now, cluster): (Instant, &Cluster),
        notes: &Notes,
        relays: bool,
    ) -> Option<Batch> {
        if now < self.due(now, notes) {
            return None;
        }
        let (from, mut to, mut text) = (self.acknowledged, notes.serial, String::new());
        for (serial, entry) in notes.after(from).filter(|(_, it)| relays || !it.is_foreign) {
            let line = json(&entry.note) + "\n";
            if text.len() + line.len() <= MAX_LENGTH + 1 {
                text += &line;
            } else if !text.is_empty() {
                to = serial - 1;
                break;
            }
        }
        (self.sent, self.sent_at, self.owes_receipt) = (to, now, false);
        Some(Batch {
            from,
            to,
            receipt: (self.their_session, self.received),
            notes: Secret::new(cluster, text)?,
        })
    }
}
