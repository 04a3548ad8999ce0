//! The thread that keeps the second look at members' packets on every link, and clears it away.

use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::Result;
use safetimer_kernel::changes::Changes;
use safetimer_kernel::clock;
use safetimer_kernel::fence::late;
use safetimer_protocol::Instant;

use crate::inbox::Inbox;
use crate::mailbox::Waker;

/// Lets a burst of changes, or of members that end, cost one look.
const SETTLE: Duration = Duration::from_millis(10);

pub fn keep(changes: &Changes, gates_shut: &Waker, engine: &Inbox) {
    // A successor on this host is likely to come first, and to need the program again.
    let mut removal = Instant::NEVER;
    loop {
        let sources = [changes.as_fd(), gates_shut.as_fd()];
        let [changed, ended] = clock::wait(sources, removal);
        if ended {
            gates_shut.clear();
            warn_of(engine, late::forget_ended());
            removal = clock::now() + late::cost_of_removal();
        } else if clock::now() >= removal {
            warn_of(engine, late::sweep());
            removal = Instant::NEVER;
        }
        if changed {
            changes.acknowledge();
            warn_of(engine, late::cover());
        }
        std::thread::sleep(SETTLE);
    }
}

/// The member is gated all the same, and a running agent drops those packets when it ends.
pub fn warn_of(engine: &Inbox, outcome: Result<()>) {
    if let Err(error) = outcome {
        engine.warn(format!("{error:#}; {}", late::CONSEQUENCE));
    }
}
