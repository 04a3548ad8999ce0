//! What a command line would start, and what follows from that for the gate.

pub mod daemons;
pub mod reading;
pub mod runtimes;
