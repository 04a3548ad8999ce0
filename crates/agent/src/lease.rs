//! A member's gate, as the heartbeat thread holds it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use safetimer_kernel::gate::Gate;
use safetimer_protocol::{MAX_WATCHERS, Tokens};

use crate::delays::Delays;

/// The packets that were muted by gates which this agent no longer has.
pub static MUTED_OF_THE_ENDED: AtomicU64 = AtomicU64::new(0);

/// A gate, and how close its lease has come to lapsing.
pub struct Lease {
    pub gate: Arc<Gate>,
    pub delays: Delays,
    /// Where the time went when it last lapsed.
    pub last_lapse: Delays,
    least_slack: AtomicU64,
    /// Copies of the sender's, for an upgrade. Each is good by itself, however old.
    tokens: Vec<[AtomicU64; MAX_WATCHERS]>,
}

impl Lease {
    pub fn new(gate: Arc<Gate>, addresses: usize) -> Self {
        Self {
            gate,
            delays: Delays::new(),
            last_lapse: Delays::new(),
            least_slack: AtomicU64::new(u64::MAX),
            // Its name and its role have a slot each too.
            tokens: (0..addresses + 2).map(|_| Default::default()).collect(),
        }
    }

    pub fn tokens(&self) -> impl Iterator<Item = Tokens> {
        (self.tokens.iter()).map(|slot| slot.each_ref().map(|it| it.load(Relaxed)))
    }

    pub fn note_tokens(&self, tokens: impl Iterator<Item = Tokens>) {
        for (copy, token) in self.tokens.iter().flatten().zip(tokens.flatten()) {
            copy.store(token, Relaxed);
        }
    }

    pub fn note_slack(&self, left: Duration) {
        self.least_slack.fetch_min(left.as_nanos() as u64, Relaxed);
    }

    pub fn least_slack(&self) -> Duration {
        Duration::from_nanos(self.least_slack.load(Relaxed))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        MUTED_OF_THE_ENDED.fetch_add(self.gate.muted(), Relaxed);
    }
}
