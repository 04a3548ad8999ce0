//! One of a host's own processes, through all its restarts.

use std::process::{Command, ExitStatus};

use anyhow::Result;
use safetimer_lab::{Host, Process, Signal};

use super::State;
use crate::journal::Journal;

pub struct Daemon<'a> {
    host: &'a Host,
    pub label: String,
    command: Command,
    process: Option<Process>,
    frozen: bool,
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
        }
    }

    pub fn is_started(&self) -> bool {
        self.process.is_some()
    }

    pub fn has_said(&self, words: &str) -> bool {
        (self.process.iter().flat_map(Process::lines)).any(|line| line.text.contains(words))
    }

    pub fn exit(&self) -> Result<Option<ExitStatus>> {
        self.process.as_ref().map_or(Ok(None), Process::status)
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
                let _ended_already = process.signal(Signal::SIGKILL);
            }
            (Some(process), _) if self.frozen != (state == State::Frozen) => {
                self.frozen = !self.frozen;
                let signal = if self.frozen {
                    Signal::SIGSTOP
                } else {
                    Signal::SIGCONT
                };
                let _its_exit_is_noticed = process.signal(signal);
            }
            (Some(_), _) => {}
        }
        Ok(())
    }

    /// Kills it, and waits until it is gone.
    pub fn retire(&mut self, journal: &mut Journal) -> Result<()> {
        if let Some(process) = &self.process {
            process.kill()?;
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
