//! Heartbeats under `quorum`: packets out through the agent's socket, and acknowledgements in.

use std::cell::Cell;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use anyhow::Result;
use safetimer_kernel::clock;
use safetimer_kernel::hooks::{Proof, Proofs};
use safetimer_kernel::voter::Voter;
use safetimer_protocol::wire::Kind;
use safetimer_protocol::{Sender, Watchers};

use super::transport::{MAX_BURST, Transport};
use crate::network::Network;

pub struct Datagrams {
    network: Arc<Network>,
    acks: Proofs,
    /// The sender's, which the thread collects for before each action.
    watchers: Cell<Watchers>,
}

impl Datagrams {
    pub fn new(network: &Arc<Network>, voter: &Voter) -> Result<Self> {
        let (network, acks) = (Arc::clone(network), voter.acks()?);
        let watchers = Cell::new(network.setup.cluster.rules().watchers);
        Ok(Self {
            network,
            acks,
            watchers,
        })
    }
}

impl Transport for Datagrams {
    /// This host's own slot goes first: it must be free by the time a standby hears a goodbye.
    fn send(&self, _: Kind, packet: &[u8]) {
        let (me, watchers) = (self.network.setup.cluster.me, self.watchers.get());
        let own = Some(me).filter(|me| watchers.has(*me));
        for watcher in own
            .into_iter()
            .chain(watchers.iter().filter(|it| *it != me))
        {
            self.network.send(watcher, packet);
        }
    }

    fn collect(&self, sender: &mut Sender) {
        let mut count = |watcher, proof: Proof<'_>| {
            let now = clock::now();
            if matches!(proof, Proof::Ack(ack) if sender.handle_ack(now, watcher, ack)) {
                self.network.note_acknowledged(watcher, now);
            }
        };
        let waiting = std::iter::from_fn(|| self.acks.pop(&mut count));
        waiting.take(MAX_BURST).for_each(drop);
        self.watchers.set(sender.watchers());
        self.network.note_contact(sender.contact());
    }

    fn proofs(&self) -> BorrowedFd<'_> {
        self.acks.as_fd()
    }
}
