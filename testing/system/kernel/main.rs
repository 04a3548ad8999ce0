//! The product on the real kernel, in private hosts, driven as a user would drive it.
//!
//! These tests need root. Without it they fail and say so; they never skip.

mod access;
mod addresses;
mod capabilities;
mod checks;
mod control;
mod fencing;
mod floods;
mod guides;
mod harness;
mod hooks;
mod host_scope;
mod late_packets;
mod libraries;
mod mismatches;
mod monitoring;
mod names;
mod networks;
mod operating;
mod package;
mod packets;
mod promotion;
mod quorum;
mod recovery;
mod released;
mod roles;
mod run;
mod sent;
mod service;
mod setup;
mod teardown;
mod units;
mod upgrade;
mod watcher;
