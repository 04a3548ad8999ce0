//! `safetimer run --lease` against a real etcd and a real kube-apiserver, on lab hosts. Most of the
//! tests are ignored, and `make test-leases` runs them.

mod both;
mod candidate;
mod etcd;
mod kubernetes;
mod refusals;
mod released;
mod servers;
mod writes;

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use safetimer_lab::cluster::built_binary;
use safetimer_lab::{Line, Process, poll};

/// Only ever used up by a failing test.
const PATIENCE: Duration = Duration::from_secs(90);

fn safetimer() -> PathBuf {
    built_binary().unwrap()
}

/// No cluster, proxy or credential of the person who runs the tests may be found.
fn hermetic(mut command: Command) -> Command {
    for (name, _) in std::env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        if upper.starts_with("KUBE") || upper.starts_with("ETCD") || upper.ends_with("_PROXY") {
            command.env_remove(name);
        }
    }
    command.env("HOME", "/nonexistent");
    command
}

fn says(process: &Process, words: &str) -> Result<Line> {
    process.wait_for_text(words, PATIENCE)
}

fn eventually(what: &str, mut holds: impl FnMut() -> bool) -> Result<()> {
    poll(what, PATIENCE, || Ok(holds()))
}
