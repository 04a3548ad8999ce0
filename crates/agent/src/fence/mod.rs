//! Service addresses and host scope.
//!
//! The kernel mutes both by itself. This module only points them at a member's record, and clears
//! up before they may speak again; any of that may be late.

mod claim;
mod heir;
mod host;
mod keeper;
mod plan;
mod preview;
mod services;
mod state;
pub mod teardown;
mod tenure;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use safetimer_kernel::changes::Changes;
use safetimer_kernel::fence::{Fence, Owner};

use crate::start::Shared;
use crate::{log, spawn};
pub use claim::Claim;
pub use heir::Heirloom;
use keeper::Alarms;
pub use plan::{Passing, Plan, claimed_addresses};
use state::State;

pub struct Fences {
    state: Mutex<State>,
    /// A copy, under a lock that nobody holds for long.
    status: Mutex<safetimer_client::Fences>,
    alarms: Alarms,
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
            alarms: Alarms::new()?,
        })
    }

    /// The engine calls this, so it must not wait for netlink or a disk.
    pub fn status(&self) -> safetimer_client::Fences {
        lock(&self.status).clone()
    }

    /// For when the pins in the run directory have been deleted.
    pub fn pin_again(&self) {
        self.with(|state| state.fence.iter_mut().for_each(Fence::settle));
    }

    /// Refuses any member while the host is fenced.
    pub fn check_unfenced(&self) -> Result<()> {
        anyhow::ensure!(!lock(&self.status).host_fenced, host::FENCED);
        Ok(())
    }

    fn with<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        let mut state = lock(&self.state);
        let outcome = work(&mut state);
        let status = state.status();
        *lock(&self.status) = status;
        outcome
    }

    /// Like `with`, for work that gives the keeper something to do.
    fn change<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        let outcome = self.with(work);
        self.alarms.bell.ring();
        outcome
    }
}

/// Called once every earlier gate is shut, before the first heartbeat or client.
pub fn start(shared: &Arc<Shared>) -> Result<()> {
    shared.fences.change(State::succeed);
    keep(shared)
}

/// Starts the keeper.
pub fn keep(shared: &Arc<Shared>) -> Result<()> {
    let changes = Changes::subscribe()?;
    let shared = Arc::clone(shared);
    spawn("fence", move || keeper::run(&shared, &changes))?;
    Ok(())
}

/// Called when a stopping agent has cleared its members away.
pub fn stop(shared: &Shared) {
    shared.fences.with(State::wind_up);
    if shared.fences.status().host_fenced {
        log!(
            "warning: this host stays fenced; to undo that, start the agent and run `safetimer unfence`"
        );
    }
}

pub fn unfence(shared: &Shared) -> Result<String> {
    shared.fences.change(State::unfence)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
