//! Heartbeats under `sent`: whole frames out, and acknowledgements or proofs of departure in.

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use anyhow::Result;
use safetimer_kernel::clock;
use safetimer_kernel::frames::{BROADCAST, Envelope, FrameSocket};
use safetimer_kernel::hooks::{Hooks, Proof, Proofs};
use safetimer_kernel::routing::Mac;
use safetimer_protocol::wire::Kind;
use safetimer_protocol::{HostIndex, Sender};

use super::departures::Switch;
use super::transport::{MAX_BURST, Transport};
use crate::inbox::Inbox;
use crate::network::Network;

pub struct Frames {
    network: Arc<Network>,
    hooks: Arc<Hooks>,
    proofs: Proofs,
    departures: Arc<Switch>,
    proven: FrameSocket,
    unproven: FrameSocket,
}

impl Transport for Frames {
    fn send(&self, kind: Kind, packet: &[u8]) {
        for watcher in self.network.setup.cluster.listeners() {
            self.send_to(watcher, kind, packet);
        }
        // A host that watches this one would take its silence for death, whatever this one's file says.
        let setup = &self.network.setup;
        let is_served = |ip| (setup.cluster.listeners()).any(|it| setup.addresses[it.0] == ip);
        for stray in (self.hooks.strays(clock::now())).filter(|it| !is_served(it.socket.ip())) {
            let _ = (self.unproven).send(&self.envelope(stray.mac, stray.socket), packet);
        }
    }

    fn collect(&self, sender: &mut Sender) {
        sender.set_hardware_address(self.network.routes.own().1);
        let mut count = |watcher, proof: Proof<'_>| match proof {
            Proof::Departure(sequence) => sender.handle_proof(clock::now(), sequence, watcher),
            Proof::Ack(ack) => {
                let now = clock::now();
                if sender.handle_ack(now, watcher, ack) {
                    self.network.note_acknowledged(watcher, now);
                }
            }
        };
        let waiting = std::iter::from_fn(|| self.proofs.pop(&mut count));
        waiting.take(MAX_BURST).for_each(drop);
    }

    fn prove_departures(&self, on: bool) {
        self.departures.set(on);
    }

    fn proofs(&self) -> BorrowedFd<'_> {
        self.proofs.as_fd()
    }
}

impl Frames {
    pub fn new(network: &Arc<Network>, hooks: &Arc<Hooks>, engine: Inbox) -> Result<Self> {
        Ok(Self {
            network: Arc::clone(network),
            hooks: Arc::clone(hooks),
            proofs: hooks.proofs()?,
            departures: Switch::start(hooks, engine)?,
            proven: FrameSocket::proven()?,
            unproven: FrameSocket::unproven()?,
        })
    }

    fn envelope(&self, to: Mac, destination: SocketAddr) -> Envelope {
        let (link, from) = self.network.routes.own();
        Envelope {
            link,
            from,
            to,
            source: self.network.setup.own_socket(),
            destination,
        }
    }

    /// Errors need no handling: a frame that was not sent is never proven.
    fn send_to(&self, watcher: HostIndex, kind: Kind, packet: &[u8]) {
        let (setup, hooks) = (&self.network.setup, &self.hooks);
        let cluster = &setup.cluster;
        let (on_link, resolved) = self.network.routes.next_hop(watcher);
        // ARP may have been answered by a port of the watcher whose rings no barrier covers, so
        // its own word comes first. One that was never up has no address, but must not block us.
        let to = match (on_link, resolved) {
            (true, _) => (hooks.hardware_address(watcher).or(resolved)).unwrap_or(BROADCAST),
            (false, Some(gateway)) => gateway,
            (false, None) => return,
        };
        let destination = SocketAddr::new(setup.addresses[watcher.0], setup.port);
        let mut envelope = self.envelope(to, destination);
        let _ = self.proven.send(&envelope, packet);

        // A silent watcher may be back with a new NIC, and would take our silence for death.
        let silence = clock::now().since(hooks.host_last_seen(watcher));
        let silent = cluster.is_watcher(cluster.me) && silence > cluster.timing.overdue();
        if silent && on_link && to != BROADCAST && kind == Kind::SentHeartbeat {
            envelope.to = BROADCAST;
            let _ = self.unproven.send(&envelope, packet);
        }
    }
}
