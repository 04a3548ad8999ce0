//! The daemon that joins the protocol to the kernel.
//!
//! Work is split among threads by what each may wait for. [`agent`] gives each its handles.
//!
//! | thread | does | may wait for |
//! | --- | --- | --- |
//! | `heartbeat` | heartbeats, leases and goodbyes | nothing |
//! | `heartbeat-2` | the same on another core, while the first is late | nothing |
//! | `departures` (`sent`) | attaches the tracepoints that prove departures | a grace period |
//! | the main one, or engine | verdicts, roles and members' health | the allocator |
//! | `nic` (`sent`), `link` (`quorum`) | interfaces, counters and routes | the network lock, firmware |
//! | `relay` (`quorum`), one per address | packets that the kernel's hook did not take | nothing |
//! | `addresses` | adds the addresses of a member that has been granted its role | the network lock |
//! | `fence` | keeps up the gates of addresses and of the host | the network lock |
//! | `resets` | lists a holder's connections, copies them to standbys, and resets the last holder's | the allocator |
//! | `census` | reads the kernel's own list of connections | its locks |
//! | `reach` | tests the links of service addresses | the network lock |
//! | `own-gates` | lets the kernel shut the gates of the dead | a grace period |
//! | `late-packets` | mutes members' packets that have waited for ARP | the network lock, a grace period |
//! | `board` | shares hosts' conditions, the history and the pauses | the engine |
//! | `control` | accepts connections | nothing |
//! | `client`, one per connection | requests, cgroups and gates | the client, the cgroup lock |
//! | `destroy` | clears away the members of an earlier agent | their processes, the cgroup lock |
//! | `upgrade`, `restore`, `reaper` | let a new agent replace an old one | the other agent |
//! | `store`, `ledger`, `board-disk`, `log` | files and standard error | anything |
//!
//! A thread that posts to the engine waits while its mailbox is full. `heartbeat` never posts.

mod agent;
mod asides;
pub mod assessment;
mod board;
mod candidates;
mod cgroups;
pub mod config;
mod control;
mod delays;
pub mod doctor;
mod engine;
mod fence;
mod heartbeat;
mod hosts;
mod inbox;
mod late_packets;
mod lease;
pub mod log;
mod mailbox;
mod member;
mod names;
mod network;
mod nic;
mod notify;
mod own_gates;
mod paths;
mod quiesce;
mod quorum;
mod reach;
mod resets;
mod routes;
mod run_dir;
mod secrecy;
mod setup;
mod start;
mod store;
pub mod teardown;
mod threads;
mod upgrade;

pub use setup::Places;
pub use start::run;
