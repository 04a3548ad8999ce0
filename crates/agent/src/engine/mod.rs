//! The thread that feeds the protocol's `Node` and carries out what it decides.

mod audience;
mod barriers;
mod candidacy;
mod changes;
mod event_loop;
mod locals;
mod one_way;
mod pace;
mod paths;
mod reporter;
mod service_threads;
mod standing;
mod stopping;
mod totals;
mod views;
mod warnings;

pub use event_loop::{Engine, Exit, Outlets};
pub use locals::Deadlines;
pub use service_threads::ServiceThreads;
