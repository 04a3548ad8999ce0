//! Tests the links of service addresses, where heartbeats take another.
//!
//! Members send each other beacons on the link. Two that are apart there, though both live, ask its
//! gateways and neighbours, and compare the answers. The [`judge`] says who is cut off. That only
//! ever leads to a switchover, so the promise rests on none of it.

mod handle;
mod judge;
mod link;
mod probation;
mod targets;
mod thread;

pub use handle::{Reach, settling_time};
pub use thread::start;
