//! The daemon that joins the protocol to the kernel.
//!
//! Work is split among threads by what each may wait for:
//!
//! | thread | does | may wait for |
//! | --- | --- | --- |
//! | `heartbeat` | heartbeats, leases and goodbyes | nothing |
//! | `engine` | verdicts, roles and members' health | the allocator |
//! | `nic` (`sent`), `link` (`quorum`) | interfaces, counters and routes | the network lock, firmware |
//! | `relay` (`quorum`) | packets that the kernel's hook did not take | nothing |
//! | `fence` | the gates of addresses and of the host | the network lock |
//! | `own-gates` | lets the kernel shut the gates of the dead | a grace period |
//! | `late-packets` | mutes members' packets that have waited for ARP | the network lock, a grace period |
//! | `client`, one per connection | requests, cgroups and gates | the client, the cgroup lock |
//! | `takeover` | hands everything over to a new agent | that agent |
//! | `store`, `ledger`, `log` | files and standard error | anything |

pub mod config;
mod control;
pub mod doctor;
mod engine;
mod fence;
mod heartbeat;
mod late_packets;
pub mod log;
mod lull;
mod mailbox;
mod names;
mod nic;
mod notify;
mod own_gates;
mod quorum;
mod run_dir;
mod setup;
mod start;
mod store;
mod takeover;
pub mod teardown;

pub use setup::Places;
pub use start::run;

use std::thread::{Builder, JoinHandle};

/// Starts a named thread with a stack that is cheap to lock in memory.
fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> std::io::Result<JoinHandle<()>> {
    let builder = Builder::new().name(name.into()).stack_size(256 * 1024);
    builder.spawn(work)
}
