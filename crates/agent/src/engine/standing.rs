//! Follows this host's place in the cluster: the rules in force, and the epochs that it waits for.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use safetimer_kernel::clock;
use safetimer_protocol::{Instant, Node, Position, Rules};

use super::changes;
use crate::network::Network;

#[derive(Default)]
pub struct Standing {
    /// The node's, as the other threads last had them.
    passed_on: Option<(Rules, Position)>,
    /// Since when a ledger or an epoch has been awaited, or when that was last warned of.
    epochs_awaited: Option<Instant>,
}

impl Standing {
    /// Tells the other threads and the log of each step of a change.
    pub fn pass_on(&mut self, node: &Node, network: &Network) {
        let (cluster, position) = (node.cluster(), node.position());
        let present = (cluster.rules(), position);
        let old = self.passed_on.replace(present);
        if old == Some(present) {
            return;
        }
        network.setup.note_standing(present.0, position);
        let settled = cluster.base_at(&position) == cluster.file() && present.0.label.next == 0;
        network.is_settled.store(settled, Relaxed);
        match old {
            Some((_, old)) => changes::log_step(cluster, &old, &position),
            None => {
                let progress = node.progress(clock::now());
                if progress.file_is_void || progress.forced.is_some() {
                    (changes::warnings(cluster, &progress).iter())
                        .for_each(|it| log::warn!("{it}"));
                }
            }
        }
    }

    /// A warning, now and then, while epochs are overdue.
    pub fn overdue_epochs(&mut self, now: Instant, node: &Node) -> Option<String> {
        let role = node.awaiting_epochs().next();
        if role.is_none() && !node.is_blank() {
            self.epochs_awaited = None;
            return None;
        }
        let patience = node.cluster().timing.timeout * 4 + Duration::from_secs(2);
        if now < *self.epochs_awaited.get_or_insert(now) + patience {
            return None;
        }
        self.epochs_awaited = Some(now);
        Some(match role {
            Some(role) => format!(
                "this host has won the role {role}, but cannot take it until a majority of \
                 watchers has stored its epoch, and lets other standbys try meanwhile; check their agents and state directories"
            ),
            None => "this watcher has no epochs yet, and cannot vote until the other \
                     watchers' agents answer and its state directory can be written"
                .into(),
        })
    }
}
