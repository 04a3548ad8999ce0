//! The thread that attaches the tracepoints which prove departures, when a watcher stops
//! acknowledging. Leases wait for it, so it is real-time and does nothing else.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use anyhow::Result;
use safetimer_kernel::hooks::Hooks;
use safetimer_kernel::{clock, realtime};
use safetimer_protocol::{Command, Instant};

use crate::inbox::{Inbox, Message};
use crate::mailbox::Waker;
use crate::threads::{priority, spawn};

const RETRY: Duration = Duration::from_millis(10);

pub struct Switch {
    wanted: AtomicBool,
    waker: Waker,
}

impl Switch {
    pub fn start(hooks: &Arc<Hooks>, engine: Inbox) -> Result<Arc<Self>> {
        let switch = Arc::new(Self {
            wanted: AtomicBool::new(true),
            waker: Waker::new()?,
        });
        let (this, hooks) = (Arc::clone(&switch), Arc::clone(hooks));
        spawn("departures", move || this.obey(&hooks, &engine))?;
        Ok(switch)
    }

    /// It does not wait.
    pub fn set(&self, on: bool) {
        self.wanted.store(on, SeqCst);
        self.waker.wake();
    }

    fn obey(&self, hooks: &Hooks, engine: &Inbox) {
        let _warned_of_elsewhere = realtime::raise_thread(priority::DEPARTURES);
        let mut again = Instant::NEVER;
        loop {
            clock::wait([self.waker.as_fd()], again);
            self.waker.clear();
            let on = self.wanted.load(SeqCst);
            again = Instant::NEVER;
            match hooks.departures.set(on) {
                // If the engine is busy, the next heartbeat comes within an interval anyway.
                Ok(true) if on => drop(engine.mailbox().try_post(Message::Command(Command::Beat))),
                Ok(_) => {}
                Err(error) => {
                    engine.warn(format!("{error:#}; this host's members may be fenced"));
                    again = clock::now() + RETRY;
                }
            }
        }
    }
}
