//! `run --unit` and the guides that use it, on hosts that boot systemd and install the package.

mod containers;
mod failover;
mod guides;
mod redis;
mod refusals;
mod site;
mod strays;
mod upkeep;
