//! The threads that keep leases. After they start they allocate nothing, write no log and share a
//! lock only with each other. Their only system calls are their waits, their wakers and sends that
//! cannot block.

mod departures;
mod handle;
mod keeper;
mod quorum;
mod sent;
mod threads;
mod transport;

pub use handle::{Handle, Order, Parking};
pub use threads::start;
