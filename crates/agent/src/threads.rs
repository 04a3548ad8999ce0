//! Starting threads, ranking them and locking.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Real-time priorities. A thread that is not listed is an ordinary one.
pub mod priority {
    /// Level with threaded interrupts, which it needs in order to send.
    pub const HEARTBEAT: i32 = 50;
    pub const DEPARTURES: i32 = 48;
    pub const RELAY: i32 = 45;
    pub const ENGINE: i32 = 40;
    /// The other threads wait for it while they are quiesced.
    pub const UPGRADE: i32 = 35;
    /// The last steps of a failover: adding the addresses, and passing the grant on.
    pub const FAILOVER: i32 = 30;
    /// While hooks are attached, which takes a lock that `DEPARTURES` needs too.
    pub const ARRIVALS: i32 = 30;
    /// Passes verdicts on to a `watch` of root's.
    pub const WATCH: i32 = 25;
    /// A connection that is not copied before a crash is not reset after it.
    pub const RESETS: i32 = 20;
}

/// Starts a named thread with a stack that is cheap to lock in memory.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    let builder = std::thread::Builder::new().name(name.into());
    builder.stack_size(256 * 1024).spawn(work).map(drop)
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
