//! Proof of a silence: barriers that have come back through every receive queue.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{Cause, Death, Incarnation, Instant};

/// A round stands on its own. It is complete when its barriers have come back through as many
/// distinct queues as the NIC has now.
#[derive(Clone, Debug)]
pub struct Round {
    nonce: u64,
    started: Instant,
    /// The port that reached each queue.
    reached: BTreeMap<u32, u16>,
    queues: u32,
}

pub enum Coverage {
    /// The barrier is another round's.
    Stale,
    Partial,
    Full(Drained),
}

impl Round {
    /// `nonce` is new, and `started` is read before any barrier is sent.
    pub fn new(nonce: u64, started: Instant) -> Self {
        let (reached, queues) = (BTreeMap::new(), 0);
        Self {
            nonce,
            started,
            reached,
            queues,
        }
    }

    /// A barrier has come back through one of so many `queues`.
    pub fn add(&mut self, nonce: u64, port: u16, (queue, queues): (u32, u32)) -> Coverage {
        if nonce != self.nonce {
            return Coverage::Stale;
        }
        if std::mem::replace(&mut self.queues, queues) != queues {
            self.reached.clear();
        }
        self.reached.insert(queue, port);
        if self.reached.len() >= queues as usize {
            Coverage::Full(Drained(self.started))
        } else {
            Coverage::Partial
        }
    }

    pub fn started(&self) -> Instant {
        self.started
    }

    pub fn reached(&self) -> &BTreeMap<u32, u16> {
        &self.reached
    }

    pub fn queues(&self) -> u32 {
        self.queues
    }
}

/// Whether the hooks that see each frame leave its ring have been attached without a break. What
/// came in while they were off may have been lost with no sign.
#[derive(Clone, Debug, Default)]
pub struct Watch {
    /// The kernel numbers each time for which they are attached, from 1.
    number: u32,
    is_broken: bool,
}

impl Watch {
    /// A barrier has come back. Returns whether the hooks saw it, without which it shows nothing.
    pub fn note(&mut self, number: u32) -> bool {
        self.is_broken |= std::mem::replace(&mut self.number, number) != number;
        number != 0
    }

    /// At the end of a round: whether there was a break since the last. It is a possible loss.
    pub fn take_break(&mut self) -> bool {
        std::mem::take(&mut self.is_broken)
    }
}

/// Whatever the NIC took in before this time has been stamped, or shows as a possible loss.
///
/// The stamps and losses that are held against it must be read after it is made.
#[derive(Clone, Copy, Debug)]
pub struct Drained(pub(crate) Instant);

impl Drained {
    /// Whether nothing that is not known has come in by then.
    pub fn reaches(self, time: Instant) -> bool {
        time <= self.0
    }

    /// When a round has to start to prove a member dead. `heard` is its stamp, or when its id was
    /// learned if that is later. A possible loss counts as a heartbeat.
    pub fn due(heard: Instant, last_loss: Instant, timeout: Duration) -> Instant {
        heard.max(last_loss) + timeout
    }

    pub fn silence_of(
        self,
        id: Incarnation,
        (heard, last_loss): (Instant, Instant),
        timeout: Duration,
    ) -> Option<Death> {
        let silent = self.reaches(Self::due(heard, last_loss, timeout));
        silent.then(|| Death::new(id, Cause::Silent))
    }
}
