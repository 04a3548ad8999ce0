//! The thread that keeps leases. After it starts it takes no lock, allocates nothing and writes no
//! log; its only system calls are its wait, its bells and sends that cannot block.

mod delays;
mod quorum;
mod sent;

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{
    AtomicU64,
    Ordering::{Relaxed, SeqCst},
};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Result;
use rtrb::{Consumer, Producer, RingBuffer};
use safetimer_kernel::gate::Gate;
use safetimer_kernel::{clock, realtime};
use safetimer_protocol::wire::Kind;
use safetimer_protocol::{Action, Birth, Command, Instant, Legacy, MAX_MEMBERS, Report, Sender};

use crate::mailbox::Bell;
use crate::start::{Programs, Shared};
pub use delays::{Delay, Delays, SPREADS};

/// Level with threaded interrupts, which it needs in order to send.
const PRIORITY: i32 = 50;
const MAX_ORDERS: usize = 512;

/// A gate, and how close its lease has come to lapsing.
pub struct Lease {
    pub gate: Arc<Gate>,
    least_slack: AtomicU64,
    pub delays: Delays,
}

impl Lease {
    pub fn new(gate: Arc<Gate>) -> Self {
        let least_slack = AtomicU64::new(u64::MAX);
        Self {
            gate,
            least_slack,
            delays: Delays::default(),
        }
    }

    pub fn least_slack(&self) -> Duration {
        Duration::from_nanos(self.least_slack.load(Relaxed))
    }
}

pub enum Order {
    /// The engine keeps its own reference until the member ends, so none is freed on this thread.
    Admit(Birth, Arc<Lease>),
    /// Only once the earlier agent can no longer extend the gate.
    Inherit(Legacy, Arc<Lease>),
    Command(Command),
    /// Finish what is due, show this number as [`Parking::ticket`], and then touch no gate.
    Park(u64),
    Resume,
}

/// Whether the thread has let go of the gates. An agent that takes over starts so.
pub struct Parking(AtomicU64);

impl Parking {
    pub fn new(parked: bool) -> Self {
        Self(AtomicU64::new(parked.into()))
    }

    /// Zero while the thread runs.
    pub fn ticket(&self) -> u64 {
        self.0.load(SeqCst)
    }
}

/// The engine's ends of two wait-free queues.
pub struct Handle {
    pub orders: Producer<Order>,
    pub bell: Arc<Bell>,
    pub reports: Consumer<Report>,
}

/// Also returns whether the thread became real-time.
pub fn start(shared: Arc<Shared>) -> Result<(Handle, Result<()>)> {
    let (orders, orders_in) = RingBuffer::new(MAX_ORDERS);
    // A member has at most its opening, one bid's outcome, two answers for its application and its
    // end unread, and counts against the limit until the last is read.
    let (reports_out, reports) = RingBuffer::new(5 * MAX_MEMBERS);
    let bell = Arc::new(Bell::new()?);
    let mut thread = Heartbeat {
        sender: Sender::new(shared.cluster.clone(), shared.session),
        leases: vec![None; MAX_MEMBERS],
        parking: shared.parking.ticket(),
        shared,
        alarm: clock::Alarm::new()?,
        own_delays: Default::default(),
        orders: orders_in,
        bell: Arc::clone(&bell),
        reports: reports_out,
    };
    let (started, outcome) = mpsc::channel();
    crate::spawn("heartbeat", move || match transport(&thread.shared) {
        Err(error) => drop(started.send(Err(error))),
        Ok(transport) => {
            realtime::touch_stack();
            drop(started.send(Ok(realtime::raise_thread(PRIORITY))));
            thread.run(&*transport);
        }
    })?;
    let handle = Handle {
        orders,
        bell,
        reports,
    };
    Ok((handle, outcome.recv()??))
}

/// How heartbeats leave and proof comes back, which is all that differs between the rules.
trait Transport {
    fn send(&self, kind: Kind, packet: &[u8]);
    /// Gives the sender the proofs that have come.
    fn collect(&self, sender: &mut Sender);
    /// Readable when there are some.
    fn proofs(&self) -> BorrowedFd<'_>;
}

fn transport(shared: &Arc<Shared>) -> Result<Box<dyn Transport>> {
    Ok(match &shared.programs {
        Programs::Sent(hooks) => Box::new(sent::Frames::new(shared, hooks)?),
        Programs::Quorum(voter) => Box::new(quorum::Renewals::new(shared, voter)?),
    })
}

struct Heartbeat {
    sender: Sender,
    /// Indexed by the sender's slots.
    leases: Vec<Option<Arc<Lease>>>,
    shared: Arc<Shared>,
    /// The ticket of the order to park that is in force, or zero.
    parking: u64,
    /// This thread's own delays since its latest timer, and at the one before: under `sent`, a late
    /// heartbeat shortens the next lease too.
    own_delays: [Delay; 2],
    alarm: clock::Alarm,
    orders: Consumer<Order>,
    bell: Arc<Bell>,
    reports: Producer<Report>,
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
                    Order::Inherit(legacy, lease) => {
                        let slot = self.sender.inherit(legacy, lease.gate.valid_until());
                        self.leases[slot] = Some(lease);
                    }
                    Order::Command(command) => self.sender.handle_command(clock::now(), command),
                    Order::Park(ticket) => self.parking = ticket,
                    Order::Resume => {
                        self.parking = 0;
                        self.shared.parking.0.store(0, SeqCst);
                    }
                }
            }
            if self.parking != 0 && self.parking == self.shared.parking.ticket() {
                clock::wait([self.bell.as_fd()], Instant::NEVER);
                self.bell.silence();
                continue;
            }
            transport.collect(&mut self.sender);
            while self.act(transport) {
                transport.collect(&mut self.sender);
            }
            if self.parking != 0 {
                self.shared.parking.0.store(self.parking, SeqCst);
                self.shared.engine.bell.ring();
                continue;
            }
            // An agent with no members learns what its host is like, too.
            self.shared.delays.note(self.own_delays[0]);
            let deadline = self.sender.poll_timeout(clock::now());
            self.alarm.set(deadline);
            let sources = [self.bell.as_fd(), transport.proofs(), self.alarm.as_fd()];
            let [rung, ..] = clock::wait(sources, Instant::NEVER);
            let waking = clock::now().since(deadline);
            if !waking.is_zero() {
                SPREADS.waking.note(waking);
                let latest = Delay {
                    waking,
                    ..Delay::default()
                };
                self.own_delays = [latest, self.own_delays[0]];
            }
            if rung {
                self.bell.silence();
            }
        }
    }

    /// Carries out the sender's next action, if it has one.
    fn act(&mut self, transport: &dyn Transport) -> bool {
        let lease = |slot: usize| self.leases[slot].as_ref().expect("the slot is in use");
        match self.sender.poll(clock::now()) {
            None => return false,
            Some(Action::Extend { slot, until, left }) => {
                lease(slot).gate.extend(until);
                if let Some(left) = left {
                    (lease(slot).least_slack).fetch_min(left.as_nanos() as u64, Relaxed);
                    let [latest, earlier] = self.own_delays;
                    let own = Delay {
                        waking: latest.waking + earlier.waking,
                        sending: latest.sending + earlier.sending,
                        proving: Duration::ZERO,
                    };
                    let delay = own.explaining(self.sender.slack().saturating_sub(left));
                    SPREADS.note_renewal(delay, self.sender.slack());
                    lease(slot).delays.note(delay);
                    self.shared.delays.note(delay);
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
                if matches!(report, Report::Ended(..)) {
                    self.leases[slot] = None;
                }
                self.reports.push(report).expect("the queue has room");
                self.shared.engine.bell.ring();
            }
        }
        true
    }
}
