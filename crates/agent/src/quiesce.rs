//! Brings the threads that change anything to rest, so that an upgrade finds nothing half done.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::threads::lock;

#[derive(Default)]
pub struct Activity {
    state: Mutex<State>,
    reopened: Condvar,
    rested: Condvar,
}

#[derive(Default)]
struct State {
    closed: bool,
    busy: usize,
}

/// Threads cannot be quiesced while one exists, unless it is in [`rest`](Self::rest).
pub struct Busy(Arc<Activity>);

/// No thread is busy while it exists.
pub struct Quiesced<'a>(&'a Activity);

impl Activity {
    /// Waits while threads are quiesced.
    pub fn begin(self: &Arc<Self>) -> Busy {
        self.enter();
        Busy(Arc::clone(self))
    }

    /// Stops each thread at its next rest. If one is still busy after `patience`, all go on.
    pub fn quiesce(&self, patience: Duration) -> Option<Quiesced<'_>> {
        let quiesced = Quiesced(self);
        let mut state = lock(&self.state);
        state.closed = true;
        let waited = self
            .rested
            .wait_timeout_while(state, patience, |it| it.busy > 0);
        let busy = waited.unwrap_or_else(PoisonError::into_inner).0.busy;
        (busy == 0).then_some(quiesced)
    }

    fn enter(&self) {
        let waited = self.reopened.wait_while(lock(&self.state), |it| it.closed);
        waited.unwrap_or_else(PoisonError::into_inner).busy += 1;
    }

    fn leave(&self) {
        let mut state = lock(&self.state);
        state.busy -= 1;
        if state.closed && state.busy == 0 {
            self.rested.notify_all();
        }
    }
}

impl Busy {
    /// If the agent is replaced during `wait`, this never returns.
    pub fn rest<T>(&self, wait: impl FnOnce() -> T) -> T {
        self.0.leave();
        let outcome = wait();
        self.0.enter();
        outcome
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.leave();
    }
}

impl Drop for Quiesced<'_> {
    fn drop(&mut self) {
        lock(&self.0.state).closed = false;
        self.0.reopened.notify_all();
    }
}
