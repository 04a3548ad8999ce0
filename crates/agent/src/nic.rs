//! The thread that asks the kernel about the network, under `sent`.
//! Its calls can wait on a lock or on firmware,
//! which delays verdicts but no heartbeat.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use safetimer_kernel::changes::Changes;
use safetimer_kernel::clock;
use safetimer_kernel::counters::Counters;
use safetimer_kernel::hooks::Hooks;
use safetimer_kernel::routing::Mac;
use safetimer_kernel::topology::{Attachment, NextHop, Way};
use safetimer_protocol::{HostIndex, Instant, LossCause, MAX_WATCHERS};

use crate::engine::Message;
use crate::log;
use crate::start::Shared;

/// Lets a burst of changes to the interfaces cost one refresh.
const SETTLE: Duration = Duration::from_millis(20);
const REFRESH: Duration = Duration::from_secs(2);
/// The first pause while a gateway is unresolved. It doubles up to the next.
const FIRST_RETRY: Duration = Duration::from_millis(2);
pub const TROUBLED_REFRESH: Duration = Duration::from_millis(250);
/// Longer than the longest timeout.
const STAMP_LIFE: Duration = Duration::from_secs(1200);

pub enum Errand {
    ReadCounters,
    /// Barriers are failing, so the network may have changed.
    Refresh,
}

/// Where heartbeats go, in a form that the heartbeat thread reads without a lock.
#[derive(Default)]
pub struct Routes {
    link: AtomicU32,
    mac: AtomicU64,
    /// A MAC address or zero, with `ON_LINK` above it.
    next_hops: [AtomicU64; MAX_WATCHERS],
}

const ON_LINK: u64 = 1 << 48;

impl Routes {
    pub fn own(&self) -> (u32, Mac) {
        (self.link.load(Relaxed), unpack(self.mac.load(Relaxed)))
    }

    /// Whether the watcher is on our link, and its MAC address or else its gateway's.
    pub fn next_hop(&self, watcher: HostIndex) -> (bool, Option<Mac>) {
        let word = self.next_hops[watcher.0].load(Relaxed);
        let mac = Some(unpack(word)).filter(|mac| *mac != [0; 6]);
        (word & ON_LINK != 0, mac)
    }

    /// Takes what another agent's [`next_hop`](Self::next_hop) gave for each watcher.
    pub fn recall(&self, hops: &[(bool, Option<Mac>)]) {
        for (word, hop) in self.next_hops.iter().zip(hops) {
            word.store(pack_hop(*hop), Relaxed);
        }
    }

    /// An address is remembered when its owner stops answering.
    fn set_next_hop(&self, watcher: HostIndex, hop: NextHop) {
        let on_link = hop.gateway.is_none();
        let (was_on_link, remembered) = self.next_hop(watcher);
        let mac = hop.mac.or(remembered.filter(|_| was_on_link == on_link));
        self.next_hops[watcher.0].store(pack_hop((on_link, mac)), Relaxed);
    }
}

fn pack_hop((on_link, mac): (bool, Option<Mac>)) -> u64 {
    pack(mac.unwrap_or_default()) | if on_link { ON_LINK } else { 0 }
}

fn pack([a, b, c, d, e, f]: Mac) -> u64 {
    u64::from_le_bytes([a, b, c, d, e, f, 0, 0])
}

fn unpack(word: u64) -> Mac {
    let [mac @ .., _, _] = word.to_le_bytes();
    mac
}

pub struct Nic {
    shared: Arc<Shared>,
    hooks: Arc<Hooks>,
    changes: Changes,
    attachment: Attachment,
    /// Whether the address has left its device, and the hooks watch nothing.
    detached: bool,
    /// Whether the hooks have missed packets since the counters were last read.
    interrupted: bool,
    counters: Counters,
    ways: Vec<Way>,
    refreshed: Instant,
    pause: Duration,
    retry: Duration,
}

impl Nic {
    /// Fills in the routes before it returns, so that the first heartbeat has somewhere to go.
    pub fn new(shared: Arc<Shared>, hooks: Arc<Hooks>) -> Result<Self> {
        let changes = Changes::subscribe()?;
        let attachment = Attachment::find(shared.addresses[shared.cluster.me.0])?;
        hooks.follow(Some(&attachment));
        let mut nic = Self {
            shared,
            hooks,
            changes,
            attachment,
            detached: false,
            interrupted: false,
            counters: Counters::default(),
            ways: Vec::new(),
            refreshed: Instant::ZERO,
            pause: REFRESH,
            retry: FIRST_RETRY,
        };
        nic.refresh();
        Ok(nic)
    }

    pub fn run(mut self) {
        let shared = Arc::clone(&self.shared);
        let mut swept = clock::now();
        loop {
            let sources = [shared.nic.bell.as_fd(), self.changes.as_fd()];
            if let [_, true] = clock::wait(sources, self.refreshed + self.pause) {
                self.changes.acknowledge();
                self.pause = self.pause.min(SETTLE);
            }
            for errand in shared.nic.collect() {
                match errand {
                    Errand::ReadCounters => self.read_counters(),
                    Errand::Refresh => self.pause = self.pause.min(TROUBLED_REFRESH),
                }
            }
            let now = clock::now();
            if now >= self.refreshed + self.pause {
                self.refresh();
                self.drain_socket();
            }
            if now >= swept + STAMP_LIFE {
                self.hooks.forget_before(swept);
                swept = now;
            }
        }
    }

    fn read_counters(&mut self) {
        let changed = (self.counters).check(&self.hooks, self.attachment.nic.index);
        let interrupted = std::mem::replace(&mut self.interrupted, self.detached);
        let loss = changed.or(interrupted.then_some(LossCause::QueuesChanged));
        self.shared.engine.post(Message::Counters(loss));
        self.drain_socket();
    }

    /// The hooks have already seen these packets. The socket is there to hold the port.
    fn drain_socket(&self) {
        let waiting = std::iter::from_fn(|| self.shared.socket.receive(&mut [0]).ok());
        waiting.take(4096).for_each(drop);
    }

    fn refresh(&mut self) {
        let shared = Arc::clone(&self.shared);
        let address = shared.addresses[shared.cluster.me.0];
        self.refreshed = clock::now();
        match Attachment::find(address) {
            Ok(found) => {
                if std::mem::take(&mut self.detached) || !found.same_as(&self.attachment) {
                    log!("now watching {address} on {}", found.device.name);
                    self.hooks.follow(Some(&found));
                    self.interrupted = true;
                }
                self.attachment = found;
            }
            Err(error) => {
                if !std::mem::replace(&mut self.detached, true) {
                    log!("warning: {error:#}; this host's members will be fenced");
                }
                self.hooks.follow(None);
                (self.interrupted, self.pause) = (true, TROUBLED_REFRESH);
                return;
            }
        }
        let attachment = &self.attachment;
        shared.routes.link.store(attachment.device.index, Relaxed);
        shared.routes.mac.store(pack(attachment.mac), Relaxed);

        let mut gateways = Vec::new();
        let mut unresolved = false;
        for watcher in shared.cluster.listeners() {
            let hop = attachment.next_hop(shared.addresses[watcher.0]);
            // A link that is down has no routes, which would make every host look on-link.
            if attachment.device.running {
                shared.routes.set_next_hop(watcher, hop);
            }
            unresolved |= hop.gateway.is_some() && hop.mac.is_none();
            gateways.extend(hop.gateway);
        }
        if shared.cluster.is_watcher(shared.cluster.me) {
            let (ways, pending) = attachment.ways(address, &gateways);
            unresolved |= pending;
            if ways != self.ways {
                shared.engine.post(Message::Ways(ways.clone()));
                self.ways = ways;
            }
        }
        (self.pause, self.retry) = if unresolved || !attachment.device.running {
            (self.retry, TROUBLED_REFRESH.min(self.retry * 2))
        } else {
            (REFRESH, FIRST_RETRY)
        };
    }
}
