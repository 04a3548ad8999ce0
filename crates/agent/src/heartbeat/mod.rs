//! The thread that keeps leases. After it starts it takes no lock, allocates nothing and writes no
//! log; its only system calls are its wait, its wakers and sends that cannot block.

mod handle;
mod quorum;
mod sent;
mod thread;
mod transport;

pub use handle::{Handle, Order, Parking};
pub use thread::start;
