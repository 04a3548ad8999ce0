//! The handle through which every thread reaches the gate on the links.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, Mutex, mpsc};

use anyhow::Result;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use safetimer_kernel::fence::Owner;
use safetimer_kernel::process::Process;
use safetimer_protocol::MAX_MEMBERS;

use super::host;
use super::state::{Restored, State};
use crate::lease::Lease;
use crate::mailbox::{Mailbox, Waker};
use crate::threads::lock;

pub struct Fences {
    state: Mutex<State>,
    /// A copy, under a lock that nobody holds for long.
    status: Mutex<safetimer_client::Fences>,
    /// These two wake the `fence` thread.
    pub(super) changed: Waker,
    pub(super) exits: Epoll,
    /// For the `addresses` thread.
    pub(super) grants: Mailbox<(Arc<Lease>, mpsc::Sender<Result<()>>)>,
}

impl Fences {
    /// Changes nothing yet. `own` is this agent's address and port.
    pub fn new(run_dir: &Path, own: SocketAddr) -> Result<Self> {
        let owner = Owner {
            run_dir: run_dir.canonicalize()?,
            socket: own,
        };
        Ok(Self {
            state: Mutex::new(State::new(owner)?),
            status: Mutex::default(),
            changed: Waker::new()?,
            exits: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
            grants: Mailbox::new(MAX_MEMBERS)?,
        })
    }

    /// Called once every earlier gate is shut, before the first heartbeat or client.
    pub fn recover(&self) {
        self.change(State::recover);
    }

    /// The engine calls this, so it must not wait for netlink or a disk.
    pub fn status(&self) -> safetimer_client::Fences {
        lock(&self.status).clone()
    }

    /// The member has been granted its role. This does not wait either. Its session does, for the
    /// outcome, so there are never more grants than sessions.
    pub fn engage(&self, lease: &Arc<Lease>) -> mpsc::Receiver<Result<()>> {
        let (answer, outcome) = mpsc::channel();
        self.grants.post_anyway((Arc::clone(lease), answer));
        outcome
    }

    /// The member has resumed. Its neighbours may have given up on its addresses meanwhile.
    pub fn announce_again(&self, lease: &Lease) {
        self.change(|state| state.services.announce_again(lease.gate.token()));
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

    /// The link of each of the member's addresses.
    pub fn links_of(&self, lease: &Arc<Lease>) -> Vec<u32> {
        self.with(|state| {
            let member = state.member_with(lease).into_iter();
            (member.flat_map(|(_, it)| &it.holdings).map(|it| it.link)).collect()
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
