//! Drives the protocol's [`Sender`], one turn at a time.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::Result;
use rtrb::{Consumer, Producer, RingBuffer};
use safetimer_kernel::clock;
use safetimer_protocol::{Action, Instant, MAX_MEMBERS, Report, Sender};

use super::handle::{Handle, Order, Parking};
use super::transport::Transport;
use crate::delays::{Delay, SPREADS};
use crate::lease::Lease;
use crate::mailbox::Waker;

const MAX_ORDERS: usize = 512;

pub struct Keeper {
    pub sender: Sender,
    transport: Box<dyn Transport>,
    /// Indexed by the sender's slots.
    leases: Vec<Option<Arc<Lease>>>,
    parking: Arc<Parking>,
    /// The ticket of the order to park that is in force, or zero.
    ticket: u64,
    /// When the next turn is due.
    due: Instant,
    /// This host's own delays since its latest timer, and at the one before: under `sent`, a late
    /// heartbeat shortens the next lease too.
    own_delays: [Delay; 2],
    orders: Consumer<Order>,
    reports: Producer<Report>,
    reported: Arc<Waker>,
}

impl Keeper {
    pub fn new(
        sender: Sender,
        transport: Box<dyn Transport>,
        parking: &Arc<Parking>,
    ) -> Result<(Self, Handle)> {
        let (orders, orders_in) = RingBuffer::new(MAX_ORDERS);
        // A member has at most its opening, one claim's outcome, two answers for its application, one
        // mute and its end unread, and counts against the limit until the last is read.
        let (reports_out, reports) = RingBuffer::new(6 * MAX_MEMBERS);
        let handle = Handle {
            orders,
            backlog: Default::default(),
            ordered: Arc::new(Waker::new()?),
            parking: Arc::clone(parking),
            reports,
            reported: Arc::new(Waker::new()?),
        };
        let keeper = Self {
            sender,
            transport,
            leases: vec![None; MAX_MEMBERS],
            ticket: parking.ticket(),
            parking: Arc::clone(parking),
            due: Instant::NEVER,
            own_delays: Default::default(),
            orders: orders_in,
            reports: reports_out,
            reported: Arc::clone(&handle.reported),
        };
        Ok((keeper, handle))
    }

    /// Does all that is due. Returns when more is, or `None` while it is parked and heeds only orders.
    pub fn turn(&mut self) -> Option<Instant> {
        let waking = clock::now().since(std::mem::replace(&mut self.due, Instant::NEVER));
        if !waking.is_zero() {
            SPREADS.waking.note(waking);
            let latest = Delay {
                waking,
                ..Delay::default()
            };
            self.own_delays = [latest, self.own_delays[0]];
        }
        self.take_orders();
        if self.ticket != 0 && self.ticket == self.parking.ticket() {
            return None;
        }
        self.transport.collect(&mut self.sender);
        while self.act() {
            self.transport.collect(&mut self.sender);
        }
        if self.ticket != 0 {
            self.parking.0.store(self.ticket, SeqCst);
            self.reported.wake();
            return None;
        }
        // An agent with no members learns what its host is like, too.
        SPREADS.worst.note(self.own_delays[0]);
        self.due = self.sender.poll_timeout(clock::now());
        Some(self.due)
    }

    /// Only those that are waiting now, so that a stream of orders cannot starve a lease.
    fn take_orders(&mut self) {
        for _ in 0..self.orders.slots() {
            match self.orders.pop().expect("this is the only consumer") {
                Order::Admit(birth, lease) => self.leases[self.sender.admit(birth)] = Some(lease),
                Order::Restore(saved, lease) => {
                    let gate = (lease.gate.valid_until(), lease.gate.own_clock());
                    let slot = self.sender.restore(saved, gate, lease.tokens());
                    self.leases[slot] = Some(lease);
                }
                Order::Command(command) => self.sender.handle_command(clock::now(), command),
                Order::Park(ticket) => self.ticket = ticket,
                Order::Resume => {
                    self.ticket = 0;
                    self.parking.0.store(0, SeqCst);
                }
            }
        }
    }

    /// Carries out the sender's next action, if it has one.
    fn act(&mut self) -> bool {
        let lease = |slot: usize| self.leases[slot].as_ref().expect("the slot is in use");
        let own = || {
            let [latest, earlier] = self.own_delays;
            Delay {
                waking: latest.waking + earlier.waking,
                sending: latest.sending + earlier.sending,
                proving: Duration::ZERO,
            }
        };
        match self.sender.poll(clock::now()) {
            None => return false,
            Some(Action::Extend { slot, until, left }) => {
                lease(slot).gate.extend(until);
                lease(slot).note_tokens(self.sender.tokens(slot));
                // A lapse is counted apart, since it may have been an outage and not a delay.
                if let Some(left) = left.filter(|it| !it.is_zero()) {
                    lease(slot).note_slack(left);
                    let delay = own().explaining(self.sender.slack().saturating_sub(left));
                    SPREADS.note_proof(delay, self.sender.slack());
                    lease(slot).delays.note(delay);
                }
            }
            Some(Action::Shut { slot }) => lease(slot).gate.shut(),
            Some(Action::ProveDepartures(on)) => self.transport.prove_departures(on),
            Some(Action::Send { kind, packet }) => {
                let began = clock::now();
                self.transport.send(kind, packet);
                SPREADS.sending.note(clock::now().since(began));
                self.own_delays[0].sending += clock::now().since(began);
            }
            Some(Action::Report { slot, report }) => {
                // One that was muted first has its record already.
                let is_first = || lease(slot).last_lapse.worst().total().is_zero();
                if matches!(report, Report::Muted(..))
                    || (matches!(report, Report::Ended(..)) && is_first())
                {
                    let late = own().total().max(self.sender.slack());
                    lease(slot).last_lapse.set(own().explaining(late));
                }
                if matches!(report, Report::Ended(..)) {
                    self.leases[slot] = None;
                }
                self.reports.push(report).expect("the queue has room");
                self.reported.wake();
            }
        }
        true
    }
}
