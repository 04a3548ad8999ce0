//! `--check`: what its results mean, what becomes of its processes, and the back-off that follows.

mod backoff;
mod processes;
mod results;
mod searches;

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use safetimer_lab::Process;

use crate::harness::*;
use crate::service::spare_address;

const QUICK: [&str; 2] = ["--check-interval", "10ms"];
/// No check times out just because the machine is busy.
const PATIENT: [&str; 2] = ["--check-timeout", "1min"];

/// A member that has only an address, for the role `web`.
fn address_only(cluster: &Cluster, host: &str, options: &[&str]) -> Result<Process> {
    let cidr = format!("{}/24", spare_address(cluster));
    let run = ["run", "--role", "web", "--address", &cidr];
    cluster.spawn(host, &[&run, options].concat())
}

/// A check that waits to be told each result, so that a test knows just what `run` has counted.
struct Puppet {
    dir: PathBuf,
    command: String,
    played: usize,
}

impl Puppet {
    fn new(cluster: &Cluster, host: &str) -> Result<Self> {
        let dir = cluster.host(host).dir().join("puppet");
        fs::create_dir(&dir)?;
        let command = format!(
            "cd {}; n=$(ls | grep -c begun); : >begun$n; \
             until [ -s result$n ]; do sleep 0.01; done; exit $(cat result$n)",
            dir.display()
        );
        let played = 0;
        Ok(Self {
            dir,
            command,
            played,
        })
    }

    fn options(&self) -> Vec<&str> {
        [["--check", &self.command], QUICK, PATIENT].concat()
    }

    /// `+` passes and `-` fails. It does not wait for the last result to be counted.
    fn play(&mut self, results: &str) -> Result<()> {
        for result in results.chars() {
            self.is_asked()?;
            let code = if result == '+' { "0" } else { "1" };
            fs::write(self.dir.join(format!("result{}", self.played)), code)?;
            self.played += 1;
        }
        Ok(())
    }

    /// Waits for the next check to begin, by when every result has been counted.
    fn is_asked(&self) -> Result<()> {
        let begun = self.dir.join(format!("begun{}", self.played));
        eventually("the next check begins", || Ok(begun.exists()))
    }
}
