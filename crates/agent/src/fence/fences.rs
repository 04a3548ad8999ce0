//! The handle through which every thread reaches the gate on the links.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use anyhow::Result;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use safetimer_kernel::fence::{Egress, Holding, Owner};
use safetimer_kernel::process::Process;
use safetimer_kernel::routing::Mac;
use safetimer_protocol::{MAX_MEMBERS, Name};

use super::state::{Restored, State};
use super::{host, services};
use crate::lease::Lease;
use crate::mailbox::{Mailbox, Waker};
use crate::resets::{Order, Resets};
use crate::threads::lock;

/// The MAC address of a role's holder on one of this host's links.
pub type Directors = BTreeMap<(Name, u32), Mac>;

pub struct Fences {
    state: Mutex<State>,
    /// A copy, under a lock that nobody holds for long.
    status: Mutex<safetimer_client::Fences>,
    /// These two wake the `fence` thread.
    pub(super) changed: Waker,
    pub(super) exits: Epoll,
    /// For the `addresses` thread.
    pub(super) grants: Mailbox<(Arc<Lease>, mpsc::Sender<Result<()>>)>,
    /// Whether that thread is at work.
    pub(super) engaging: AtomicBool,
    pub(super) directors: Mutex<Directors>,
    /// The tokens of the holders whose addresses are to be announced again.
    pub(super) forgotten: Mutex<BTreeSet<u64>>,
    resets: Arc<Resets>,
}

impl Fences {
    /// Changes nothing yet. `own` is this agent's address and port, and `all` has its other addresses too.
    pub fn new(
        run_dir: &Path,
        (own, all): (SocketAddr, &[IpAddr]),
        resets: &Arc<Resets>,
    ) -> Result<Self> {
        let owner = Owner {
            run_dir: run_dir.canonicalize()?,
            socket: own,
            addresses: all.into(),
        };
        Ok(Self {
            state: Mutex::new(State::new(owner, Arc::clone(resets))?),
            status: Mutex::default(),
            changed: Waker::new()?,
            exits: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
            grants: Mailbox::new(MAX_MEMBERS)?,
            engaging: AtomicBool::new(false),
            directors: Mutex::default(),
            forgotten: Mutex::default(),
            resets: Arc::clone(resets),
        })
    }

    /// Called once every earlier gate is shut, before the first heartbeat or client.
    pub fn recover(&self) {
        self.change(State::recover);
    }

    /// The engine calls this, so it must not wait for netlink or a disk.
    pub fn status(&self) -> safetimer_client::Fences {
        safetimer_client::Fences {
            connections: self.resets.counts(),
            ..lock(&self.status).clone()
        }
    }

    /// The member has been granted its role. This does not wait either. Its session does, for the
    /// outcome, so there are never more grants than sessions.
    pub fn engage(&self, lease: &Arc<Lease>) -> mpsc::Receiver<Result<()>> {
        let (answer, outcome) = mpsc::channel();
        self.grants.post_anyway((Arc::clone(lease), answer));
        outcome
    }

    /// The member's neighbours may have given up on its addresses, or have learned another host for
    /// them. This does not wait.
    pub fn announce_again(&self, lease: &Lease) {
        lock(&self.forgotten).insert(lease.gate.token());
        self.changed.wake();
    }

    /// For when the pins in the run directory have been deleted.
    pub fn pin_again(&self) {
        self.with(State::pin);
    }

    /// Refuses any member while the host is fenced.
    pub fn check_unfenced(&self) -> Result<()> {
        anyhow::ensure!(!lock(&self.status).host_fenced, host::FENCED);
        Ok(())
    }

    pub fn unfence(&self) -> Result<String> {
        self.change(State::unfence)
    }

    /// Tells the present gate's maps from any others.
    pub fn id(&self) -> Result<Option<u32>> {
        self.with(|state| state.id())
    }

    /// The addresses of the member whose gate has this token, each with its link.
    pub fn holdings_of(&self, token: u64) -> Vec<Holding> {
        let has = |lease: &Arc<Lease>| lease.gate.token() == token;
        self.with(|state| {
            let member = state
                .members
                .values()
                .find(|it| it.lease.as_ref().is_some_and(has));
            member.map(|it| it.holdings.clone()).unwrap_or_default()
        })
    }

    pub fn set_directors(&self, directors: Directors) {
        if std::mem::replace(&mut *lock(&self.directors), directors.clone()) != directors {
            self.changed.wake();
        }
    }

    /// Destroys a holder's connections on links that are dead. Its successor resets their clients.
    pub fn hang_up(&self, token: u64, dead: &[Holding]) {
        self.resets.order(Order::Freeze(token));
        let _the_stop_then_takes_longer = services::destroy_connections(dead.iter());
    }

    /// Puts the gate on every link. Each that lacks it keeps the network lock for a while, so a
    /// failover goes first.
    pub(super) fn cover(&self, egress: &Egress) -> Result<()> {
        egress.cover(|| {
            while self.engaging.load(SeqCst) {
                std::thread::sleep(Duration::from_millis(1));
            }
        })
    }

    /// Loads this version's programs over the running agent's maps, which is slow.
    pub fn share(&self) -> Result<()> {
        self.with(State::share)
    }

    /// `id` is that of the old agent. The gate stays where it is, and this does not change it.
    pub fn restore(&self, id: Option<u32>, members: Vec<Restored>) -> Result<()> {
        self.with(|state| state.restore(id, members))
    }

    /// Called when a stopping agent has cleared its members away.
    pub fn stop(&self) {
        self.with(State::wind_up);
        if self.status().host_fenced {
            log::warn!(
                "this host stays fenced; to undo that, start the agent and run `safetimer unfence`"
            );
        }
    }

    pub(super) fn with<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        let mut state = lock(&self.state);
        let outcome = work(&mut state);
        let status = state.status();
        *lock(&self.status) = status;
        outcome
    }

    /// Like `with`, for work that gives the `fence` thread something to do.
    pub(super) fn change<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        let outcome = self.with(work);
        self.changed.wake();
        outcome
    }

    pub(super) fn wake_on_exit(&self, process: &Process) {
        let once = EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLONESHOT, 0);
        let _found_by_the_next_inspection = self.exits.add(process, once);
    }
}
