//! Resets the TCP connections of a service address's last holder, whose clients would otherwise wait
//! for hours.
//!
//! A holder keeps a [`list`] of its connections, and a [`stream`] copies it to each standby's
//! [`archive`]. The next holder has those clients speak up in several [`rounds`]. A lost entry costs
//! one client its own timeout, and a stale one is harmless.

mod archive;
mod audience;
mod census;
mod handle;
pub mod leftovers;
mod list;
mod places;
mod rounds;
mod stream;
mod tenure;
mod thread;

pub use handle::{Order, Resets};
pub use thread::start;
