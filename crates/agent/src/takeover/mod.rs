//! How a running agent hands its members to a new one.
//! `docs/internals/how-it-works.md` has the steps.

mod baton;
mod channel;
mod offer;
mod predecessor;
pub mod snapshot;
mod successor;

use std::path::{Path, PathBuf};
use std::time::Duration;

pub use baton::Baton;
pub use channel::{Channel, Word};
pub use predecessor::serve;
pub use successor::Predecessor;

/// How long either side may take over a step that no member waits for.
const PATIENCE: Duration = Duration::from_secs(30);
/// A start, a preparation, the search for a lull, and the first word of the new agent.
pub const LONGEST_RELOAD: Duration = PATIENCE.saturating_mul(4);

pub fn socket_path(run_dir: &Path) -> PathBuf {
    run_dir.join("takeover.sock")
}

/// Why the agent has not handed over.
pub enum Setback {
    /// Nothing has been sent, and this may soon pass.
    Busy(&'static str),
    Failed(anyhow::Error),
}

impl From<anyhow::Error> for Setback {
    fn from(error: anyhow::Error) -> Self {
        Self::Failed(error)
    }
}
