//! Keeps the `resets`, `reach` and `board` threads informed.

use std::path::Path;
use std::sync::Arc;

use safetimer_protocol::{Cluster, HostIndex};

use super::views::View;
use crate::asides::{self, Aside};
use crate::board::Board;
use crate::candidates::Candidate;
use crate::reach::Reach;
use crate::resets::Resets;

#[derive(Clone)]
pub struct ServiceThreads {
    pub resets: Arc<Resets>,
    pub reach: Arc<Reach>,
    pub board: Arc<Board>,
    /// What they were last told, and the node's revision then.
    told: (Option<u64>, Vec<Candidate>),
}

impl ServiceThreads {
    pub fn new(state_dir: &Path) -> anyhow::Result<Self> {
        Ok(Self {
            resets: Arc::new(Resets::new()?),
            reach: Arc::new(Reach::new()?),
            board: Arc::new(Board::load(state_dir)?),
            told: Default::default(),
        })
    }

    /// The kernel has checked that it comes from this host, with this configuration.
    pub fn deliver(&self, cluster: &Cluster, from: HostIndex, bytes: &[u8]) {
        match asides::open(cluster, bytes) {
            Some((header, Aside::Report(link, report))) => {
                self.reach.deliver((from, header), link, report)
            }
            Some((header, Aside::Board(batch))) => self.board.deliver(from, header.session, batch),
            Some((_, aside)) => self.resets.deliver(from, aside),
            None => {}
        }
    }

    /// Something has changed that the node's revision does not show.
    pub fn look_again(&mut self) {
        self.told.0 = None;
    }

    pub fn follow(&mut self, view: &View<'_>) {
        let revision = view.node.revision();
        if self.told.0.replace(revision) == Some(revision) {
            return;
        }
        let candidates = view.candidates();
        if candidates != self.told.1 {
            self.resets.candidates.set(candidates.clone());
            self.reach.candidates.set(candidates.clone());
            self.told.1 = candidates;
        }
    }
}
