//! The guide to Redis, with Debian's server and its unit.

mod benchmark;
mod client;
mod failover;
mod pair;
mod recovery;
mod unfit;
