//! The `sent` rule. A sender proves that its heartbeats have left, and a watcher that none is
//! waiting in its NIC.

mod barriers;
mod claims;
mod departures;

pub use barriers::{Coverage, Drained, Round};
pub use claims::{Claim, QuietStart};
pub use departures::{Departure, Departures, Order, Progress};
