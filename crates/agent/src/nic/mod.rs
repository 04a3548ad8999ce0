//! The thread that asks the kernel about the network under `sent`, and attaches the hooks that take
//! packets in. Its calls can wait on a lock or on firmware, which delays verdicts but no heartbeat.

mod arrivals;

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use anyhow::Result;
use safetimer_kernel::changes::Changes;
use safetimer_kernel::clock;
use safetimer_kernel::counters::Counters;
use safetimer_kernel::hooks::Hooks;
use safetimer_kernel::topology::{Attachment, Way};
use safetimer_protocol::{Instant, LossCause};

use crate::inbox::{Inbox, Message};
use crate::mailbox::Waker;
use crate::network::Network;
use arrivals::Arrivals;

/// Lets a burst of changes to the interfaces cost one refresh.
const SETTLE: Duration = Duration::from_millis(20);
const REFRESH: Duration = Duration::from_secs(2);
/// The first pause while a gateway is unresolved. It doubles up to the next.
const FIRST_RETRY: Duration = Duration::from_millis(2);
pub const TROUBLED_REFRESH: Duration = Duration::from_millis(250);
/// Longer than the longest timeout.
const STAMP_LIFE: Duration = Duration::from_secs(1200);

/// What the engine has asked of the thread. These are counts, so they never fill up.
pub struct Requests {
    waker: Waker,
    reads: AtomicUsize,
    refresh: AtomicBool,
    watch: AtomicBool,
    watch_is_new: AtomicBool,
}

impl Requests {
    pub fn new() -> Result<Self> {
        Ok(Self {
            waker: Waker::new()?,
            reads: AtomicUsize::new(0),
            refresh: AtomicBool::new(false),
            watch: AtomicBool::new(true),
            watch_is_new: AtomicBool::new(false),
        })
    }

    /// Each call is answered, by a reading that begins after it.
    pub fn read_counters(&self) {
        self.reads.fetch_add(1, SeqCst);
        self.waker.wake();
    }

    /// Whether a silence may have to be proven.
    pub fn watch_arrivals(&self, on: bool) {
        self.watch.store(on, SeqCst);
        self.watch_is_new.store(true, SeqCst);
        self.waker.wake();
    }

    /// Barriers are failing, so the network may have changed.
    pub fn refresh(&self) {
        self.refresh.store(true, SeqCst);
        self.waker.wake();
    }
}

pub struct Nic {
    network: Arc<Network>,
    engine: Inbox,
    hooks: Arc<Hooks>,
    arrivals: Arrivals,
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
    pub fn new(network: Arc<Network>, hooks: Arc<Hooks>, engine: Inbox) -> Result<Self> {
        let changes = Changes::subscribe()?;
        let attachment = Attachment::find(network.setup.own_address())?;
        hooks.follow(Some(&attachment));
        let mut nic = Self {
            network,
            engine,
            arrivals: Arrivals::new(Arc::clone(&hooks)),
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

    pub fn run(mut self, requests: &Requests) {
        let mut swept = clock::now();
        loop {
            // While the tracepoints are attached, they have seen what reaches the socket.
            let socket = match self.hooks.arrivals.is_attached() {
                true => requests.waker.as_fd(),
                false => self.network.sockets[0].as_fd(),
            };
            let sources = [requests.waker.as_fd(), self.changes.as_fd(), socket];
            let [_, changed, bypassed] = clock::wait(sources, self.refreshed + self.pause);
            if changed {
                self.changes.acknowledge();
                self.pause = self.pause.min(SETTLE);
            }
            requests.waker.clear();
            if bypassed {
                self.arrivals.drain(&self.network.sockets[0]);
            }
            self.choose_hooks(requests);
            for _ in 0..requests.reads.swap(0, SeqCst) {
                self.read_counters();
            }
            if requests.refresh.swap(false, SeqCst) {
                self.pause = self.pause.min(TROUBLED_REFRESH);
            }
            let now = clock::now();
            if now >= self.refreshed + self.pause {
                self.refresh();
                self.arrivals.drain(&self.network.sockets[0]);
                self.choose_hooks(requests);
            }
            if now >= swept + STAMP_LIFE {
                self.hooks.forget_before(swept);
                swept = now;
            }
        }
    }

    fn choose_hooks(&mut self, requests: &Requests) {
        let is_new = requests.watch_is_new.swap(false, SeqCst);
        let is_needed = requests.watch.load(SeqCst) || self.detached;
        let (ports, socket) = (&self.attachment.stack.ports, &self.network.sockets[0]);
        if let Err(error) = self.arrivals.update(is_needed, ports, socket) {
            self.engine.warn(format!("{error:#}"));
        }
        if is_new && is_needed {
            self.engine.post(Message::Watching);
        }
    }

    fn read_counters(&mut self) {
        let changed = self.counters.check(&self.hooks, &self.attachment);
        let interrupted = std::mem::replace(&mut self.interrupted, self.detached);
        let loss = changed.or(interrupted.then_some(LossCause::QueuesChanged));
        self.engine.post(Message::Counters(loss));
    }

    fn refresh(&mut self) {
        let (setup, routes) = (&self.network.setup, &self.network.routes);
        let address = setup.own_address();
        self.refreshed = clock::now();
        match Attachment::find(address) {
            Ok(found) => {
                if std::mem::take(&mut self.detached) || !found.same_as(&self.attachment) {
                    log::info!("now watching {address} on {}", found.device.name);
                    self.hooks.follow(Some(&found));
                    self.interrupted = true;
                }
                self.attachment = found;
            }
            Err(error) => {
                if !std::mem::replace(&mut self.detached, true) {
                    log::warn!("{error:#}; this host's members will be fenced");
                }
                self.hooks.follow(None);
                (self.interrupted, self.pause) = (true, TROUBLED_REFRESH);
                return;
            }
        }
        let attachment = &self.attachment;
        routes.set_own(attachment.device.index, attachment.mac);

        let mut gateways = Vec::new();
        let mut unresolved = false;
        for watcher in setup.cluster.listeners() {
            let hop = attachment.next_hop(setup.addresses[watcher.0]);
            // A link that is down has no routes, which would make every host look on-link.
            if attachment.device.running {
                routes.set_next_hop(watcher, hop);
            }
            unresolved |= hop.gateway.is_some() && hop.mac.is_none();
            gateways.extend(hop.gateway);
        }
        if setup.cluster.is_watcher(setup.cluster.me) {
            let (ways, pending) = attachment.ways(address, &gateways);
            unresolved |= pending;
            if ways != self.ways {
                self.engine.post(Message::Ways(ways.clone()));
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
