//! The thread that feeds the protocol's `Node` and carries out what it decides.

mod barriers;
mod changes;
mod event_loop;
mod locals;
mod pace;
mod paths;
mod reporter;
mod service_threads;
mod stopping;
mod totals;
mod views;
mod warnings;

pub use event_loop::{Engine, Exit, Outlets};
pub use locals::Deadlines;
pub use service_threads::ServiceThreads;
