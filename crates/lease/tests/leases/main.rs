//! `safetimer run --lease` against a real etcd and a real kube-apiserver, on lab hosts. The tests
//! that need those servers are ignored, and `make test-leases` runs them.

mod both;
mod candidate;
mod etcd;
mod kubernetes;
mod refusals;
mod servers;
mod writes;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use safetimer_lab::{Line, Process, now};

/// Only ever used up by a failing test.
const PATIENCE: Duration = Duration::from_secs(90);

fn safetimer() -> PathBuf {
    let path = Path::new(env!("CARGO_BIN_EXE_safetimer-lease")).with_file_name("safetimer");
    assert!(path.exists(), "first run `cargo build --package safetimer`");
    path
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
    process.wait_for_line(|line| line.text.contains(words), PATIENCE)
}

fn has_said(process: &Process, words: &str) -> bool {
    process.lines().iter().any(|line| line.text.contains(words))
}

fn eventually(what: &str, mut done: impl FnMut() -> bool) -> Result<()> {
    let give_up = now() + PATIENCE;
    while !done() {
        ensure!(now() < give_up, "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}
