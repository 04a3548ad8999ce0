//! What passes between the election's thread and the main one.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use safetimer_protocol::Instant;

pub enum Event {
    /// For the operator.
    Note(String),
    /// Why a request failed.
    Trouble(String),
    /// No other member's gate is open as the holder's for `usable` from `before`.
    Proven {
        /// Read before the request was sent.
        before: Instant,
        /// The part of the term that a holder may count on.
        usable: Duration,
        epoch: u64,
    },
    /// How the lease was taken away, after it had been proven.
    Lost(&'static str),
    Lapsed,
}

/// The campaign's side.
pub struct Channel {
    pub events: mpsc::Sender<Event>,
    pub waker: UnixStream,
    pub fit: Arc<AtomicBool>,
}

impl Channel {
    pub fn post(&self, event: Event) {
        self.events.send(event).ok();
        (&self.waker).write_all(&[0]).ok();
    }

    pub fn is_fit(&self) -> bool {
        self.fit.load(SeqCst)
    }
}
