//! The thread that gives the [`Keeper`] its turns, and a backup on another core.
//!
//! A hypervisor, an interrupt storm or the firmware often stalls just one core. A timer that was set
//! there fires late, and a thread that is woken from elsewhere still queues there.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use anyhow::Result;
use safetimer_kernel::clock::{self, Alarm};
use safetimer_kernel::realtime::{self, Cores};
use safetimer_protocol::{Instant, Sender};

use super::handle::{Handle, Parking};
use super::keeper::Keeper;
use super::transport::Transport;
use super::{quorum, sent};
use crate::inbox::Inbox;
use crate::mailbox::Waker;
use crate::network::{Network, Programs};
use crate::threads::{lock, priority, spawn};

/// The backup steps in once a turn is late by one part in so many of a lease.
const GRACES_PER_LEASE: u32 = 16;

struct Shared {
    keeper: Mutex<Keeper>,
    proofs: OwnedFd,
    /// When the next turn is due, and the length of a lease, in nanoseconds.
    due: AtomicU64,
    lease: AtomicU64,
    /// How many turns the first thread has had, and the core of the latest.
    turns: AtomicU64,
    core: AtomicUsize,
}

/// Also returns whether the threads became real-time.
pub fn start(
    network: &Arc<Network>,
    parking: &Arc<Parking>,
    engine: Inbox,
) -> Result<(Handle, Result<()>)> {
    let transport: Box<dyn Transport> = match &network.programs {
        Programs::Sent(hooks) => Box::new(sent::Frames::new(network, hooks, engine)?),
        Programs::Quorum(voter) => Box::new(quorum::Datagrams::new(network, voter)?),
    };
    let proofs = transport.proofs().try_clone_to_owned()?;
    let sender = Sender::new(network.setup.cluster.clone(), network.setup.session);
    let lease = AtomicU64::new(sender.lease().as_nanos() as u64);
    let (keeper, handle) = Keeper::new(sender, transport, parking)?;
    let shared = Arc::new(Shared {
        keeper: Mutex::new(keeper),
        proofs,
        due: AtomicU64::new(Instant::NEVER.as_nanos()),
        lease,
        turns: AtomicU64::new(0),
        core: AtomicUsize::new(0),
    });
    let (first, ordered, alarm) = (
        Arc::clone(&shared),
        Arc::clone(&handle.ordered),
        Alarm::new()?,
    );
    let (started, outcome) = mpsc::channel();
    spawn("heartbeat", move || {
        realtime::touch_stack();
        drop(started.send(realtime::raise_thread(priority::HEARTBEAT)));
        first.lead(&ordered, &alarm);
    })?;
    if let Some(cores) = Cores::several() {
        let alarm = Alarm::new()?;
        spawn("heartbeat-2", move || {
            realtime::touch_stack();
            let _as_for_the_first = realtime::raise_thread(priority::HEARTBEAT);
            shared.back_up(&cores, &alarm);
        })?;
    }
    Ok((handle, outcome.recv()?))
}

impl Shared {
    fn turn(&self, keeper: &mut Keeper) -> Option<Instant> {
        let due = keeper.turn();
        (self.due).store(due.unwrap_or(Instant::NEVER).as_nanos(), SeqCst);
        (self.lease).store(keeper.sender.lease().as_nanos() as u64, SeqCst);
        due
    }

    fn lead(&self, ordered: &Waker, alarm: &Alarm) -> ! {
        loop {
            let due = self.turn(&mut lock(&self.keeper));
            self.turns.fetch_add(1, SeqCst);
            self.core.store(realtime::present_core(), SeqCst);
            let is_ordered = match due {
                None => clock::wait([ordered.as_fd()], Instant::NEVER)[0],
                Some(due) => {
                    alarm.set(due);
                    let sources = [ordered.as_fd(), self.proofs.as_fd(), alarm.as_fd()];
                    clock::wait(sources, Instant::NEVER)[0]
                }
            };
            if is_ordered {
                ordered.clear();
            }
        }
    }

    fn back_up(&self, cores: &Cores, alarm: &Alarm) -> ! {
        loop {
            cores.avoid(self.core.load(SeqCst));
            let lease = Duration::from_nanos(self.lease.load(SeqCst));
            let late = Instant::from_nanos(self.due.load(SeqCst)) + lease / GRACES_PER_LEASE;
            if clock::now() < late {
                // Nothing says when a keeper that was parked goes on.
                alarm.set(late.min(clock::now() + lease / 2));
                clock::wait([alarm.as_fd()], Instant::NEVER);
            } else {
                self.stand_in(alarm, lease / GRACES_PER_LEASE);
            }
        }
    }

    /// Returns once the first thread is back, or after a `pause` if there is nothing to do for it.
    fn stand_in(&self, alarm: &Alarm, pause: Duration) {
        let turns = self.turns.load(SeqCst);
        while self.turns.load(SeqCst) == turns {
            let due = (self.keeper.try_lock().ok()).and_then(|mut keeper| self.turn(&mut keeper));
            let Some(due) = due else {
                alarm.set(clock::now() + pause);
                clock::wait([alarm.as_fd()], Instant::NEVER);
                return;
            };
            alarm.set(due);
            clock::wait([self.proofs.as_fd(), alarm.as_fd()], Instant::NEVER);
        }
    }
}
