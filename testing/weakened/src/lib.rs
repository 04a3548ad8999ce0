//! The `protocol` and `safety` crates, with a switch for each safeguard, so that tests can show what
//! goes wrong without it. The product's source has no such switches: `build.rs` copies it, and makes
//! the edits that `edits.rs` lists. With nothing removed, each edit gives the original's value.

use std::cell::Cell;

include!(concat!(env!("OUT_DIR"), "/modules.rs"));

pub use protocol::*;

thread_local! {
    static REMOVED: Cell<Option<Safeguard>> = const { Cell::new(None) };
    /// Whether tracepoints are detached soon after they were last needed.
    pub static IS_HASTY: Cell<bool> = const { Cell::new(false) };
}

/// Until the next call, this thread's code goes without that safeguard, or has them all.
pub fn remove(safeguard: Option<Safeguard>) {
    REMOVED.set(safeguard);
}

fn is_removed(safeguard: Safeguard) -> bool {
    REMOVED.get() == Some(safeguard)
}
