//! The `sent` rule. A sender proves that its heartbeats have arrived, or else that they have left,
//! and a watcher that none is waiting in its NIC.

mod barriers;
mod claims;
mod departures;
mod receipts;

pub use barriers::{Coverage, Drained, Round, Watch};
pub use claims::{Claim, QuietStart};
pub use departures::{Departure, Departures, Order, Progress};
pub use receipts::Receipt;
