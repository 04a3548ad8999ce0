//! A service address speaks from one host at a time, whatever becomes of that host's agent.

mod failover;
mod input;
mod links;
mod partitions;
mod roles;
pub mod scene;
mod upkeep;
