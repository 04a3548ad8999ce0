//! `make test-postgres` runs these. They are ignored elsewhere, because they need PostgreSQL and
//! minutes.

mod client;
mod cluster;
mod faults;
mod host;
mod version;

mod archive;
mod blackout;
mod cancels;
mod connections;
mod durability;
mod failover;
mod history;
mod leftovers;
mod patroni;
mod promotion;
mod reads;
mod rejoining;
mod released;
mod replay;
mod replicas;
mod resets;
mod setup;
mod several;
mod slots;
mod soak;
mod systemd;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use safetimer_lab::poll;

const PATIENCE: Duration = Duration::from_secs(60);

fn repository(path: &str) -> PathBuf {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../..")).join(path)
}

fn binary() -> PathBuf {
    let built = || repository("target/release/safetimer");
    std::env::var_os("SAFETIMER_BINARY").map_or_else(built, PathBuf::from)
}

fn eventually(what: &str, holds: impl FnMut() -> Result<bool>) -> Result<()> {
    poll(what, PATIENCE, holds)
}
