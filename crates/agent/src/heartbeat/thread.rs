//! The loop that drives the protocol's [`Sender`].

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Result;
use rtrb::{Consumer, Producer, RingBuffer};
use safetimer_kernel::{clock, realtime};
use safetimer_protocol::{Action, Instant, MAX_MEMBERS, Report, Sender};

use super::handle::{Handle, Order, Parking};
use super::transport::Transport;
use super::{quorum, sent};
use crate::delays::{Delay, SPREADS};
use crate::lease::Lease;
use crate::mailbox::Waker;
use crate::network::{Network, Programs};
use crate::threads::{priority, spawn};

const MAX_ORDERS: usize = 512;

/// Also returns whether the thread became real-time.
pub fn start(network: &Arc<Network>, parking: &Arc<Parking>) -> Result<(Handle, Result<()>)> {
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
    let mut thread = Heartbeat {
        sender: Sender::new(network.setup.cluster.clone(), network.setup.session),
        leases: vec![None; MAX_MEMBERS],
        ticket: parking.ticket(),
        parking: Arc::clone(parking),
        alarm: clock::Alarm::new()?,
        own_delays: Default::default(),
        orders: orders_in,
        ordered: Arc::clone(&handle.ordered),
        reports: reports_out,
        reported: Arc::clone(&handle.reported),
    };
    let (network, (started, outcome)) = (Arc::clone(network), mpsc::channel());
    spawn("heartbeat", move || match transport(&network) {
        Err(error) => drop(started.send(Err(error))),
        Ok(transport) => {
            realtime::touch_stack();
            drop(started.send(Ok(realtime::raise_thread(priority::HEARTBEAT))));
            thread.run(&*transport);
        }
    })?;
    Ok((handle, outcome.recv()??))
}

fn transport(network: &Arc<Network>) -> Result<Box<dyn Transport>> {
    Ok(match &network.programs {
        Programs::Sent(hooks) => Box::new(sent::Frames::new(network, hooks)?),
        Programs::Quorum(voter) => Box::new(quorum::Datagrams::new(network, voter)?),
    })
}

struct Heartbeat {
    sender: Sender,
    /// Indexed by the sender's slots.
    leases: Vec<Option<Arc<Lease>>>,
    parking: Arc<Parking>,
    /// The ticket of the order to park that is in force, or zero.
    ticket: u64,
    /// This thread's own delays since its latest timer, and at the one before: under `sent`, a late
    /// heartbeat shortens the next lease too.
    own_delays: [Delay; 2],
    alarm: clock::Alarm,
    orders: Consumer<Order>,
    ordered: Arc<Waker>,
    reports: Producer<Report>,
    reported: Arc<Waker>,
}

impl Heartbeat {
    fn run(&mut self, transport: &dyn Transport) -> ! {
        loop {
            // Only those that are waiting now, so that a stream of orders cannot starve a lease.
            for _ in 0..self.orders.slots() {
                match self.orders.pop().expect("this is the only consumer") {
                    Order::Admit(birth, lease) => {
                        self.leases[self.sender.admit(birth)] = Some(lease)
                    }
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
            if self.ticket != 0 && self.ticket == self.parking.ticket() {
                clock::wait([self.ordered.as_fd()], Instant::NEVER);
                self.ordered.clear();
                continue;
            }
            transport.collect(&mut self.sender);
            while self.act(transport) {
                transport.collect(&mut self.sender);
            }
            if self.ticket != 0 {
                self.parking.0.store(self.ticket, SeqCst);
                self.reported.wake();
                continue;
            }
            // An agent with no members learns what its host is like, too.
            SPREADS.worst.note(self.own_delays[0]);
            let deadline = self.sender.poll_timeout(clock::now());
            self.alarm.set(deadline);
            let sources = [self.ordered.as_fd(), transport.proofs(), self.alarm.as_fd()];
            let [woken, ..] = clock::wait(sources, Instant::NEVER);
            let waking = clock::now().since(deadline);
            if !waking.is_zero() {
                SPREADS.waking.note(waking);
                let latest = Delay {
                    waking,
                    ..Delay::default()
                };
                self.own_delays = [latest, self.own_delays[0]];
            }
            if woken {
                self.ordered.clear();
            }
        }
    }

    /// Carries out the sender's next action, if it has one.
    fn act(&mut self, transport: &dyn Transport) -> bool {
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
            Some(Action::Send { kind, packet }) => {
                let began = clock::now();
                transport.send(kind, packet);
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
