//! The thread that keeps the second look at members' packets on every link, and clears it away.

use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::Result;
use safetimer_kernel::changes::Changes;
use safetimer_kernel::clock;
use safetimer_kernel::fence::late;
use safetimer_protocol::Instant;

use crate::engine::Message;
use crate::start::Shared;

/// Lets a burst of changes, or of members that end, cost one look.
const SETTLE: Duration = Duration::from_millis(10);

pub fn keep(shared: &Shared, changes: &Changes) {
    loop {
        let sources = [changes.as_fd(), shared.gates_shut.as_fd()];
        let [changed, ended] = clock::wait(sources, Instant::NEVER);
        if ended {
            shared.gates_shut.silence();
            warn_of(shared, late::sweep());
        }
        if changed {
            changes.acknowledge();
            warn_of(shared, late::cover());
        }
        std::thread::sleep(SETTLE);
    }
}

/// The member is gated all the same, and a running agent drops those packets when it ends.
pub fn warn_of(shared: &Shared, outcome: Result<()>) {
    if let Err(error) = outcome {
        let warning = format!("{error:#}; {}", late::CONSEQUENCE);
        shared.engine.post(Message::Warn(warning));
    }
}
