//! One of a host's own processes, through all its restarts.

use std::process::{Command, ExitStatus};

use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use safetimer_lab::{Host, Process, poll};

use super::State;
use crate::PATIENCE;
use crate::journal::Journal;

pub struct Daemon<'a> {
    host: &'a Host,
    pub label: String,
    command: Command,
    process: Option<Process>,
    frozen: bool,
    /// What the command line of the process, and of each that replaces it, has in it.
    successors: Option<&'static str>,
}

impl<'a> Daemon<'a> {
    pub fn new(host: &'a Host, name: &str, command: Command) -> Self {
        let label = format!("{} {name}", host.name());
        Self {
            host,
            label,
            command,
            process: None,
            frozen: false,
            successors: None,
        }
    }

    /// For a process that may start another in its place, which inherits its output.
    pub fn with_successors(mut self, command_line: &'static str) -> Self {
        self.successors = Some(command_line);
        self
    }

    pub fn is_started(&self) -> bool {
        self.process.is_some()
    }

    pub fn has_said(&self, words: &str) -> bool {
        self.process.as_ref().is_some_and(|it| it.has_said(words))
    }

    pub fn exit(&self) -> Result<Option<ExitStatus>> {
        match &self.process {
            Some(process) if !self.may_have_successor(process) => process.status(),
            _ => Ok(None),
        }
    }

    fn may_have_successor(&self, process: &Process) -> bool {
        self.successors.is_some() && !process.has_closed_output()
    }

    /// A process that has just ended is noticed by [`exit`](Self::exit).
    fn signal(&self, process: &Process, signal: Signal) {
        let _ended = process.signal(signal);
        for pid in self.successors.iter().flat_map(|it| self.host.find(it)) {
            let _ended = kill(pid, signal);
        }
    }

    pub fn set(&mut self, state: State, journal: &mut Journal) -> Result<()> {
        match (&self.process, state) {
            (None, State::Running) => {
                journal.note(format_args!("starting {}", self.label));
                (self.process, self.frozen) = (Some(self.host.spawn(&self.command)?), false);
            }
            (None, _) => {}
            (Some(process), State::Dead) => {
                // Waiting for it would let the host's next process outlive it by that long.
                self.signal(process, Signal::SIGKILL);
            }
            (Some(process), _) if self.frozen != (state == State::Frozen) => {
                self.frozen = !self.frozen;
                let signal = if self.frozen {
                    Signal::SIGSTOP
                } else {
                    Signal::SIGCONT
                };
                self.signal(process, signal);
            }
            (Some(_), _) => {}
        }
        Ok(())
    }

    /// Kills it, and waits until it is gone.
    pub fn retire(&mut self, journal: &mut Journal) -> Result<()> {
        if let Some(process) = &self.process {
            process.kill()?;
            // One may have been started just as the last was killed.
            poll("the successors have gone", PATIENCE, || {
                self.signal(process, Signal::SIGKILL);
                Ok(!self.may_have_successor(process))
            })?;
            self.copy_log(journal);
            self.process = None;
        }
        Ok(())
    }

    pub fn copy_log(&self, journal: &mut Journal) {
        for line in self.process.iter().flat_map(Process::lines) {
            journal.add(line.time, format!("{}: {}", self.label, line.text));
        }
    }
}
