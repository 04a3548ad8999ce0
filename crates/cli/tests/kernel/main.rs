//! The product on the real kernel, in private hosts, driven as a user would drive it.
//!
//! These tests need root. Without it they fail and say so; they never skip.

mod addresses;
mod control;
mod fencing;
mod harness;
mod hooks;
mod host_scope;
mod libraries;
mod networks;
mod packets;
mod quorum;
mod roles;
mod run;
mod service;
mod setup;
mod watcher;
