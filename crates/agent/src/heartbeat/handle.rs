//! The engine's end of the heartbeat thread: two wait-free queues, and a backlog for one of them.

use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use rtrb::{Consumer, Producer};
use safetimer_kernel::clock;
use safetimer_protocol::{Birth, Cause, Command, Incarnation, Instant, Report, SenderSnapshot};

use crate::lease::Lease;
use crate::mailbox::Waker;

/// Past this many orders, the engine takes no requests, which in turn holds their senders back.
const MAX_BACKLOG: usize = 4096;

pub enum Order {
    /// The engine keeps its own reference until the member ends, so none is freed on this thread.
    Admit(Birth, Arc<Lease>),
    /// Only once the earlier agent can no longer extend the gate.
    Restore(SenderSnapshot, Arc<Lease>),
    Command(Command),
    /// Finish what is due, show this number as [`Parking::ticket`], and then touch no gate.
    Park(u64),
    Resume,
}

/// Whether the thread has let go of the gates. An agent that replaces another starts so.
pub struct Parking(pub(super) AtomicU64);

impl Parking {
    pub fn new(parked: bool) -> Self {
        Self(AtomicU64::new(parked.into()))
    }

    /// Zero while the thread runs.
    pub fn ticket(&self) -> u64 {
        self.0.load(SeqCst)
    }
}

pub struct Handle {
    pub(super) orders: Producer<Order>,
    /// Orders that the thread has not been sent yet. None is ever dropped.
    pub(super) backlog: VecDeque<Order>,
    pub(super) ordered: Arc<Waker>,
    pub(super) parking: Arc<Parking>,
    pub reports: Consumer<Report>,
    /// Woken for each report, and when the thread parks.
    pub reported: Arc<Waker>,
}

impl Handle {
    /// It goes out with the next [`flush`](Self::flush).
    pub fn queue(&mut self, order: Order) {
        self.backlog.push_back(order);
    }

    /// The engine repeats an end until it is reported, which must not fill the backlog.
    pub fn queue_end(&mut self, id: Incarnation, cause: Cause) {
        let end = Command::End(id, cause);
        if !(self.backlog.iter()).any(|it| matches!(it, Order::Command(it) if *it == end)) {
            self.queue(Order::Command(end));
        }
    }

    pub fn flush(&mut self) {
        let room = self.orders.slots().min(self.backlog.len());
        for order in self.backlog.drain(..room) {
            assert!(self.orders.push(order).is_ok());
        }
        if room > 0 {
            self.ordered.wake();
        }
    }

    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.backlog.len() >= MAX_BACKLOG
    }

    /// Returns whether the thread has let go of the gates in time. Either way, only
    /// [`resume`](Self::resume) undoes it.
    pub fn park(&mut self, until: Instant) -> bool {
        let ticket = clock::now().as_nanos();
        self.queue(Order::Park(ticket));
        self.flush();
        while self.parking.ticket() != ticket && clock::now() < until {
            clock::wait([self.reported.as_fd()], until);
            self.reported.clear();
        }
        // It may have been woken for a report as well.
        self.reported.wake();
        self.parking.ticket() == ticket
    }

    pub fn resume(&mut self) {
        self.queue(Order::Resume);
        self.flush();
    }
}
