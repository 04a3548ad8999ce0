//! Heartbeats under `quorum`: packets out through the agent's socket, and acknowledgements in.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use anyhow::Result;
use safetimer_kernel::clock;
use safetimer_kernel::hooks::Acks;
use safetimer_kernel::voter::Voter;
use safetimer_protocol::Sender;
use safetimer_protocol::wire::Kind;

use super::transport::Transport;
use crate::network::Network;

/// Replayed acknowledgements must not keep the thread from sending.
const MAX_BURST: usize = 256;

pub struct Datagrams {
    network: Arc<Network>,
    acks: Acks,
}

impl Datagrams {
    pub fn new(network: &Arc<Network>, voter: &Voter) -> Result<Self> {
        let (network, acks) = (Arc::clone(network), voter.acks()?);
        Ok(Self { network, acks })
    }
}

impl Transport for Datagrams {
    /// This host's own slot goes first: it must be free by the time a standby hears a goodbye.
    fn send(&self, _: Kind, packet: &[u8]) {
        let cluster = &self.network.setup.cluster;
        let own = Some(cluster.me).filter(|me| cluster.is_watcher(*me));
        for watcher in own.into_iter().chain(cluster.other_watchers()) {
            self.network.send(watcher, packet);
        }
    }

    fn collect(&self, sender: &mut Sender) {
        let mut count = |watcher, ack: &[u8]| {
            let now = clock::now();
            if sender.handle_ack(now, watcher, ack) {
                self.network.note_acknowledged(watcher, now);
            }
        };
        let waiting = std::iter::from_fn(|| self.acks.pop(&mut count));
        waiting.take(MAX_BURST).for_each(drop);
        self.network.note_contact(sender.contact());
    }

    fn proofs(&self) -> BorrowedFd<'_> {
        self.acks.as_fd()
    }
}
