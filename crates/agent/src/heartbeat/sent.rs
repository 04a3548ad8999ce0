//! Heartbeats under `sent`: whole frames out, and proofs of their departure in.

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use anyhow::Result;
use safetimer_kernel::clock;
use safetimer_kernel::frames::{BROADCAST, Envelope, FrameSocket};
use safetimer_kernel::hooks::{Departures, Hooks};
use safetimer_kernel::routing::Mac;
use safetimer_protocol::wire::Kind;
use safetimer_protocol::{HostIndex, Sender};

use super::Transport;
use crate::start::Shared;

pub struct Frames {
    shared: Arc<Shared>,
    hooks: Arc<Hooks>,
    departures: Departures,
    proven: FrameSocket,
    unproven: FrameSocket,
}

impl Transport for Frames {
    fn send(&self, kind: Kind, packet: &[u8]) {
        for watcher in self.shared.cluster.listeners() {
            self.send_to(watcher, kind, packet);
        }
        // A host that watches this one would take its silence for death, whatever this one's file says.
        let shared = &self.shared;
        let is_served = |address| {
            shared
                .cluster
                .listeners()
                .any(|it| shared.addresses[it.0] == address)
        };
        for stray in (self.hooks.strays(clock::now())).filter(|it| !is_served(it.socket.ip())) {
            let _ = (self.unproven).send(&self.envelope(stray.mac, stray.socket), packet);
        }
    }

    fn collect(&self, sender: &mut Sender) {
        sender.set_hardware_address(self.shared.routes.own().1);
        while let Some(left) = self.departures.pop() {
            sender.handle_proof(clock::now(), left.sequence, left.host);
        }
    }

    fn proofs(&self) -> BorrowedFd<'_> {
        self.departures.as_fd()
    }
}

impl Frames {
    pub fn new(shared: &Arc<Shared>, hooks: &Arc<Hooks>) -> Result<Self> {
        Ok(Self {
            shared: Arc::clone(shared),
            hooks: Arc::clone(hooks),
            departures: hooks.departures()?,
            proven: FrameSocket::proven()?,
            unproven: FrameSocket::unproven()?,
        })
    }

    fn envelope(&self, to: Mac, destination: SocketAddr) -> Envelope {
        let (shared, (link, from)) = (&self.shared, self.shared.routes.own());
        Envelope {
            link,
            from,
            to,
            source: SocketAddr::new(shared.addresses[shared.cluster.me.0], shared.port),
            destination,
        }
    }

    /// Errors need no handling: a frame that was not sent is never proven.
    fn send_to(&self, watcher: HostIndex, kind: Kind, packet: &[u8]) {
        let (cluster, hooks) = (&self.shared.cluster, &self.hooks);
        let (on_link, resolved) = self.shared.routes.next_hop(watcher);
        // ARP may have been answered by a port of the watcher whose rings no barrier covers, so
        // its own word comes first. One that was never up has no address, but must not block us.
        let to = match (on_link, resolved) {
            (true, _) => (hooks.hardware_address(watcher).or(resolved)).unwrap_or(BROADCAST),
            (false, Some(gateway)) => gateway,
            (false, None) => return,
        };
        let destination = SocketAddr::new(self.shared.addresses[watcher.0], self.shared.port);
        let mut envelope = self.envelope(to, destination);
        let _ = self.proven.send(&envelope, packet);

        // A silent watcher may be back with a new NIC, and would take our silence for death.
        let silence = clock::now().since(hooks.host_last_seen(watcher));
        let silent = cluster.is_watcher(cluster.me) && silence > cluster.timing.overdue();
        if silent && on_link && to != BROADCAST && kind == Kind::Heartbeat {
            envelope.to = BROADCAST;
            let _ = self.unproven.send(&envelope, packet);
        }
    }
}
