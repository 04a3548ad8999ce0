//! Asking systemd. Its own client needs no bus, and outlives a `daemon-reexec`.

use std::collections::HashMap;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Output, Stdio};

use anyhow::{Context, Result, ensure};
use safetimer_kernel::{clock, process};
use safetimer_protocol::Instant;

use crate::signals::Signals;

/// Out of the terminal's reach, since a Ctrl-C must not cut the stop short that it asks for.
fn spawn(program: &str, arguments: &[&str]) -> Result<Child> {
    let mut command = Command::new(program);
    command.arg("--no-ask-password").args(arguments);
    command.process_group(0).stdin(Stdio::null());
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    process::prepare(&mut command, None);
    (command.spawn()).with_context(|| format!("cannot run {program}"))
}

fn checked(output: Output) -> Result<String> {
    let complaint = String::from_utf8_lossy(&output.stderr);
    let complaint = complaint.lines().next().unwrap_or("it gave no reason");
    ensure!(output.status.success(), "systemd says: {complaint}");
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

pub fn run(arguments: &[&str]) -> Result<String> {
    checked(spawn("systemctl", arguments)?.wait_with_output()?)
}

/// For the verbs that answer in a word, and fail for some answers.
pub fn ask(arguments: &[&str]) -> Result<String> {
    let output = spawn("systemctl", arguments)?.wait_with_output()?;
    match String::from_utf8_lossy(&output.stdout).trim() {
        "" => checked(output),
        word => Ok(word.into()),
    }
}

/// Has systemd run a program as root, outside the sandbox of the unit that `run` is in.
pub fn run_outside(description: &str, program: &[&str]) -> Result<()> {
    transient(
        [
            "--service-type=oneshot",
            "--property=DefaultDependencies=no",
        ],
        description,
        program,
    )
}

/// The same, as a service of this name, which is not waited for.
pub fn leave_running(unit: &str, description: &str, program: &[&str]) -> Result<()> {
    transient(
        ["--no-block", &format!("--unit={unit}")],
        description,
        program,
    )
}

fn transient(flags: [&str; 2], description: &str, program: &[&str]) -> Result<()> {
    let words = Vec::from_iter(program.iter().map(|it| it.replace('$', "$$")));
    let mut arguments = Vec::from(flags);
    arguments.extend(["--quiet", "--collect", "--description", description, "--"]);
    arguments.extend(words.iter().map(String::as_str));
    checked(spawn("systemd-run", &arguments)?.wait_with_output()?).map(drop)
}

/// A job that may take any time. Dropping it leaves the job to systemd.
pub struct Pending(Option<Child>);

impl Pending {
    pub fn begin(arguments: &[&str]) -> Result<Self> {
        spawn("systemctl", arguments).map(Some).map(Self)
    }

    /// Returns its result, or `None` at `until` or once a signal has newly asked for a stop.
    pub fn wait(&mut self, signals: &Signals, until: Instant) -> Option<Result<()>> {
        let was_asked = signals.asked_to_stop();
        loop {
            signals.discard();
            let is_over = |it: &mut Child| !matches!(it.try_wait(), Ok(None));
            if let Some(child) = self.0.take_if(is_over) {
                let output = child.wait_with_output().map_err(Into::into);
                return Some(output.and_then(checked).map(drop));
            }
            if signals.asked_to_stop() != was_asked || clock::now() >= until {
                return None;
            }
            clock::wait([signals.as_fd()], until);
        }
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            let _already_gone = child.kill().and_then(|()| child.wait());
        }
    }
}

/// What `systemctl show` says of a unit. Some properties come once for each of their values.
pub struct Properties(HashMap<String, Vec<String>>);

impl Properties {
    /// `names` are separated by commas.
    pub fn of(unit: &str, names: &str) -> Result<Self> {
        Ok(Self::parse(&run(&["show", "-p", names, "--", unit])?))
    }

    pub fn parse(text: &str) -> Self {
        let mut found = HashMap::<_, Vec<_>>::new();
        for (name, value) in text.lines().filter_map(|line| line.split_once('=')) {
            found.entry(name.into()).or_default().push(value.into());
        }
        Self(found)
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.get(name).into_iter().flatten().map(String::as_str)
    }

    /// Empty if there is none.
    pub fn get(&self, name: &str) -> &str {
        self.all(name).next().unwrap_or_default()
    }

    /// The words of a list. One with a backslash is quoted, with that doubled.
    pub fn list(&self, name: &str) -> Vec<String> {
        let plain = |it: &str| it.trim_matches('"').replace("\\\\", "\\");
        self.get(name).split_whitespace().map(plain).collect()
    }
}
