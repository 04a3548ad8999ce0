//! Which hooks take packets in under `sent`: the tracepoints, or the program at tc that stands in.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use safetimer_kernel::hooks::Hooks;
use safetimer_kernel::port::Port;
use safetimer_kernel::routing::Link;
use safetimer_kernel::tc::Attached;
use safetimer_kernel::{clock, realtime};
use safetimer_protocol::Instant;
use safetimer_protocol::wire::MAGIC;

use crate::threads::priority;

/// Hosts that hear each other exchange a packet by the kernel's own route at least every second.
const BYPASS: Duration = Duration::from_secs(30);

pub struct Arrivals {
    hooks: Arc<Hooks>,
    /// With the index of each port. They are attached when first needed, which in an upgrade is after
    /// the old agent has gone: they would take its packets.
    stand_ins: Vec<(u32, Attached)>,
    /// When a packet last came by a way that only the tracepoints see. The program at tc may also have
    /// been removed, so it is attached afresh once that stops.
    bypassed: Option<Instant>,
}

impl Arrivals {
    pub fn new(hooks: Arc<Hooks>) -> Self {
        Self {
            hooks,
            stand_ins: Vec::new(),
            bypassed: None,
        }
    }

    /// The socket is there to hold the port, and gets only what the program at tc has not taken.
    pub fn drain(&mut self, socket: &Port) {
        if has_packets(socket) && !self.stand_ins.is_empty() {
            self.bypassed = Some(clock::now());
        }
    }

    /// `is_needed` is whether a silence may have to be proven.
    pub fn update(&mut self, is_needed: bool, ports: &[Link], socket: &Port) -> Result<()> {
        let now = clock::now();
        let has = |port: &Link| self.stand_ins.iter().any(|it| it.0 == port.index);
        let is_covered = self.bypassed.is_none() && ports.iter().all(has);
        if is_needed || !is_covered {
            self.attach(true)?;
        }
        if is_needed || self.bypassed.is_some_and(|it| now < it + BYPASS) {
            return Ok(());
        }
        if !is_covered {
            self.stand_ins.clear();
            // If it fails, that is when it is tried again.
            self.bypassed = Some(now);
            for port in ports {
                let attached = self.hooks.stand_in(port.index);
                let slow = || format!("all traffic is slower, for lack of a hook on {}", port.name);
                self.stand_ins
                    .push((port.index, attached.with_context(slow)?));
            }
            self.bypassed = None;
            // The tracepoints have seen these.
            has_packets(socket);
        }
        self.attach(false)
    }

    fn attach(&self, on: bool) -> Result<()> {
        if self.hooks.arrivals.is_attached() == on {
            return Ok(());
        }
        let _warned_of_elsewhere = realtime::raise_thread(priority::ARRIVALS);
        let outcome = self.hooks.arrivals.set(on);
        realtime::lower_thread();
        outcome.map(drop)
    }
}

/// Empties the socket, and says whether it held an agent's.
fn has_packets(socket: &Port) -> bool {
    let mut start = [0; MAGIC.len()];
    let waiting = std::iter::from_fn(|| socket.receive(&mut start).ok().map(|_| start));
    waiting.take(4096).filter(|it| *it == MAGIC).count() > 0
}
