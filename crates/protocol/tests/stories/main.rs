//! One short story for each rule that the simulator does not reach, and for each fault it found.

mod addresses;
mod cast;
mod changes;
mod elections;
mod fleet;
mod heartbeats;
mod leases;
mod majorities;
mod names;
mod resuming;
mod roles;
mod verdicts;
