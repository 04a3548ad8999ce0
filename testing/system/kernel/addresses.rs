//! A service address speaks from one host at a time, whatever becomes of that host's agent.

mod clients;
mod coexisting;
mod failover;
mod input;
mod links;
mod many;
mod partitions;
mod roles;
pub mod scene;
mod served;
mod service_network;
mod upkeep;
