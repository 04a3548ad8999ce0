//! A library's driver, run as an unprivileged user.

use std::cell::Cell;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use safetimer_lab::{Line, Process, Stream};
use tempfile::TempDir;

use crate::harness::*;

const STAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/clients/stage");
pub const AS_NOBODY: [&str; 5] = ["--reuid", NOBODY, "--regid", NOBODY, "--clear-groups"];

/// A copy of one language's driver and example, because the build directory may be private.
pub struct Kit(TempDir);

impl Kit {
    pub fn unpack(language: &str) -> Result<Self> {
        let built = Path::new(STAGE).join(language);
        ensure!(
            built.exists(),
            "THE CONFORMANCE SUITE CANNOT RUN: build its drivers with `make client-drivers`"
        );
        let copy = tempfile::tempdir()?;
        let mut cp = Command::new("cp");
        ensure!(
            cp.arg("-a")
                .arg(built.join("."))
                .arg(copy.path())
                .status()?
                .success()
        );
        let mut chmod = Command::new("chmod");
        ensure!(
            chmod
                .args(["-R", "a+rX"])
                .arg(copy.path())
                .status()?
                .success()
        );
        Ok(Self(copy))
    }

    pub fn program(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    /// Starts one of its programs under `safetimer run` with these options.
    pub fn run(&self, on: (&Cluster, &str), options: &[&str], name: &str) -> Result<Process> {
        let command = ["--user", NOBODY, "--", &self.program(name)];
        let mut run = on.0.command(on.1, &[&["run"], options, &command].concat());
        on.0.host(on.1).spawn(run.current_dir("/"))
    }

    /// The driver outlives its gate, so that it can be asked what it saw.
    pub fn gated(&self, cluster: &Cluster, host: &str, options: &[&str]) -> Result<Driver> {
        let options = [&["--linger", "1min"], options].concat();
        self.run((cluster, host), &options, "driver")
            .map(Driver::of)
    }

    pub fn ungated(&self, node: &safetimer_lab::Node) -> Result<Driver> {
        let mut command = node.safetimer("setpriv");
        command.args(AS_NOBODY).arg(self.program("driver"));
        node.spawn(command.current_dir("/")).map(Driver::of)
    }
}

pub struct Driver {
    pub process: Process,
    answered: Cell<usize>,
}

impl Driver {
    pub fn of(process: Process) -> Self {
        let answered = Cell::new(0);
        Self { process, answered }
    }

    pub fn tell(&self, command: &str) -> Result<()> {
        self.process.write_stdin(format!("{command}\n").as_bytes())
    }

    pub fn answer(&self) -> Result<String> {
        let mut seen = 0;
        let next = |line: &Line| {
            seen += usize::from(line.stream == Stream::Stdout);
            seen > self.answered.get()
        };
        let line = self.process.wait_for_line(next, PATIENCE)?;
        self.answered.set(self.answered.get() + 1);
        Ok(line.text.trim_end().into())
    }

    pub fn is_waiting(&self) -> bool {
        let lines = self.process.lines();
        lines
            .iter()
            .filter(|it| it.stream == Stream::Stdout)
            .count()
            == self.answered.get()
    }

    pub fn ask(&self, command: &str) -> Result<String> {
        self.tell(command)?;
        self.answer()
            .with_context(|| format!("no answer to `{command}`"))
    }

    /// Returns the rest of the answer, which must begin so.
    pub fn expect(&self, command: &str, beginning: &str) -> Result<String> {
        let answer = self.ask(command)?;
        let rest = answer
            .strip_prefix(beginning)
            .map(|rest| rest.trim().into());
        rest.with_context(|| format!("`{command}` gave {answer:?}, and not {beginning:?}"))
    }

    /// Returns the incarnation.
    pub fn attach(&self) -> Result<String> {
        let words = self.expect("attach", "ok")?;
        Ok(words.split(' ').nth(2).context("too few words")?.into())
    }

    /// Reads the watch up to an event that begins so, and returns those before it.
    pub fn watch_until(&self, beginning: &str) -> Result<Vec<String>> {
        let events = std::iter::repeat_with(|| self.expect("next", "ok"));
        let earlier =
            |event: &Result<String>| !event.as_ref().is_ok_and(|it| it.starts_with(beginning));
        events.take_while(earlier).collect()
    }

    /// Heartbeats until one is not proven.
    pub fn heartbeat_until_lapse(&self) -> Result<()> {
        eventually("a heartbeat fails", || {
            Ok(self.expect("heartbeat", "ok")? == "false")
        })
    }

    /// Returns the exit code.
    pub fn quit(&self) -> Result<i32> {
        self.process.close_stdin();
        exit_code(&self.process)
    }
}

/// Waits until `host` sees the member in this state of candidacy, and returns that.
pub fn stands(
    cluster: &Cluster,
    host: &str,
    member: &str,
    state: &str,
) -> Result<serde_json::Value> {
    let mut candidacy = serde_json::Value::Null;
    eventually(&format!("{member} is {state}"), || {
        let status = cluster.status(host)?;
        let mut members = status["members"].as_array().unwrap().iter();
        let found = members.find(|it| it["member"] == member && it["verdict"] == "alive");
        candidacy = found.map(|it| it["candidacy"].clone()).unwrap_or_default();
        Ok(candidacy["state"] == state)
    })?;
    Ok(candidacy)
}
