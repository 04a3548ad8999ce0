//! A Java program on a lab host, and the orders that the lab's classes in it obey.

use std::fs;
use std::ops::Deref;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::kill;
use nix::unistd::Pid;
use safetimer_lab::{Line, Process, Signal, now};

/// Bounds every wait but the one for an answer.
pub const PATIENCE: Duration = Duration::from_secs(90);
/// Stock HDFS can stall a client for three minutes.
const ANSWER_PATIENCE: Duration = Duration::from_secs(240);
const FENCED: i32 = 75;

pub struct Jvm {
    /// The JVM itself, or the `safetimer run` around it.
    pub process: Process,
    pub log: PathBuf,
}

impl Deref for Jvm {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl Jvm {
    /// Waits for a line with this text that comes after `since`.
    pub fn says(&self, text: &str, since: Duration) -> Result<Line> {
        let wanted = |line: &Line| line.time >= since && line.text.contains(text);
        (self.wait_for_line(wanted, PATIENCE)).with_context(|| format!("expected {text:?}"))
    }

    pub fn ask(&self, order: &str) -> Result<String> {
        self.java_pid()?;
        let asked = now();
        self.write_stdin(format!("{order}\n").as_bytes())?;
        let wanted = |line: &Line| line.time >= asked && line.text.starts_with("answer ");
        let line = self.wait_for_line(wanted, ANSWER_PATIENCE)?.text;
        let answer = line.strip_prefix("answer ok ").map(str::to_owned);
        answer.with_context(|| format!("{order}: {line}"))
    }

    /// Waits until the JVM takes orders.
    pub fn java_pid(&self) -> Result<Pid> {
        let line = self.wait_for_line(|line| line.text.starts_with("ready "), PATIENCE)?;
        Ok(Pid::from_raw(line.text["ready ".len()..].parse()?))
    }

    pub fn signal_java(&self, signal: Signal) -> Result<()> {
        let pid = self.java_pid()?;
        self.runs()?;
        Ok(kill(pid, signal)?)
    }

    pub fn kill_java(&self) -> Result<()> {
        self.signal_java(Signal::SIGKILL)?;
        self.wait(PATIENCE).map(drop)
    }

    pub fn runs(&self) -> Result<()> {
        ensure!(self.status()?.is_none(), "{} has ended", self.log.display());
        Ok(())
    }

    pub fn exits_with(&self, code: i32) -> Result<()> {
        let status = self.wait(PATIENCE)?;
        let log = self.log.display();
        ensure!(status.code() == Some(code), "{log}: {status}, not {code}");
        Ok(())
    }

    pub fn is_fenced(&self) -> Result<()> {
        self.exits_with(FENCED)
    }
}

impl Drop for Jvm {
    fn drop(&mut self) {
        let lines = self.lines().into_iter();
        let lines = lines.map(|line| format!("{:.3} {}\n", line.time.as_secs_f64(), line.text));
        let _only_for_reading = fs::write(&self.log, String::from_iter(lines));
    }
}
