//! The thread that talks to the coordinator, as the main thread sees it.

mod campaign;

use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Result;
use safetimer_protocol::Instant;
use safetimer_supervisor::lease::PARTING;
use tokio::sync::oneshot;

use crate::store::Coordinator;
use crate::term::Term;
use campaign::Campaign;

pub enum Event {
    /// For the operator.
    Note(String),
    /// Why a request failed.
    Trouble(String),
    /// No other member's gate is open as the holder's before `until`.
    Proven {
        /// Read before the request was sent.
        before: Instant,
        /// The part of the term that a holder may count on.
        usable: std::time::Duration,
        epoch: u64,
    },
    /// How the lease was taken away, after it had been proven.
    Lost(&'static str),
    Lapsed,
}

/// The campaign's side.
struct Line {
    events: mpsc::Sender<Event>,
    bell: UnixStream,
    fit: Arc<AtomicBool>,
}

impl Line {
    fn post(&self, event: Event) {
        self.events.send(event).ok();
        (&self.bell).write_all(&[0]).ok();
    }

    fn is_fit(&self) -> bool {
        self.fit.load(SeqCst)
    }
}

pub struct Election {
    events: mpsc::Receiver<Event>,
    bell: UnixStream,
    fit: Arc<AtomicBool>,
    gate_is_shut: oneshot::Sender<()>,
}

impl Election {
    pub fn start(coordinator: Coordinator, term: Term, defers: bool) -> Result<Self> {
        let (sender, events) = mpsc::channel();
        let (ringer, bell) = UnixStream::pair()?;
        bell.set_nonblocking(true)?;
        let fit = Arc::new(AtomicBool::new(false));
        let line = Line {
            events: sender,
            bell: ringer,
            fit: Arc::clone(&fit),
        };
        let (gate_is_shut, shut) = oneshot::channel();
        let runtime = (tokio::runtime::Builder::new_current_thread().enable_all()).build()?;
        let work = async move {
            let mut campaign = Campaign::new(coordinator, term, line);
            let order = tokio::select! {
                order = shut => order,
                never = campaign.run(defers) => match never {},
            };
            // A sender that was merely dropped says nothing of the gate.
            if order.is_ok() {
                campaign.release().await;
            }
        };
        let thread = std::thread::Builder::new().name("election".into());
        thread.spawn(move || runtime.block_on(work))?;
        Ok(Self {
            events,
            bell,
            fit,
            gate_is_shut,
        })
    }

    /// An unfit member neither takes the lease nor renews it.
    pub fn set_fit(&self, fit: bool) {
        self.fit.store(fit, SeqCst);
    }

    pub fn events(&self) -> Vec<Event> {
        let ended = matches!((&self.bell).read(&mut [0; 256]), Ok(0));
        let lapse = ended.then_some(Event::Lapsed);
        self.events.try_iter().chain(lapse).collect()
    }

    /// Releases the lease. Call it only once the gate is shut.
    pub fn resign(self) -> Resignation {
        self.gate_is_shut.send(()).ok();
        Resignation {
            events: self.events,
            give_up: std::time::Instant::now() + RELEASING,
        }
    }
}

impl AsFd for Election {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}

/// A lease that could not be released in this time is left to expire.
const RELEASING: Duration = PARTING.saturating_sub(Duration::from_millis(500));

pub struct Resignation {
    events: mpsc::Receiver<Event>,
    give_up: std::time::Instant,
}

impl Resignation {
    pub fn wait(self) {
        let left = || (self.give_up).saturating_duration_since(std::time::Instant::now());
        while self.events.recv_timeout(left()).is_ok() {}
    }
}
