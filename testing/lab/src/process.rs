//! A process in the lab, and what it has printed.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ExitStatus};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::clock::{PATIENCE, now, wait_until};

/// Which stream a line came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// One line of output, without its newline.
#[derive(Clone, Debug)]
pub struct Line {
    /// When the lab read it, which is no earlier than when it was written.
    pub time: Duration,
    pub stream: Stream,
    pub text: String,
}

#[derive(Debug, Default)]
struct Log {
    lines: Vec<Line>,
    closed_streams: usize,
}

/// A running or finished process. Dropping it kills the process; its children end with the lab.
#[derive(Debug)]
#[must_use = "dropping a Process kills it"]
pub struct Process {
    name: String,
    pid: u32,
    child: Mutex<Child>,
    log: Arc<(Mutex<Log>, Condvar)>,
}

impl Process {
    pub(crate) fn new(name: String, mut child: Child) -> Self {
        let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
        let process = Self {
            name,
            pid: child.id(),
            child: Mutex::new(child),
            log: Arc::default(),
        };
        process.collect(Stream::Stdout, stdout.expect("piped"));
        process.collect(Stream::Stderr, stderr.expect("piped"));
        process
    }

    fn collect(&self, stream: Stream, pipe: impl Read + Send + 'static) {
        let shared = Arc::clone(&self.log);
        thread::spawn(move || {
            let (log, changed) = &*shared;
            for bytes in BufReader::new(pipe).split(b'\n').map_while(Result::ok) {
                let time = now();
                let text = String::from_utf8_lossy(&bytes).into_owned();
                lock(log).lines.push(Line { time, stream, text });
                changed.notify_all();
            }
            lock(log).closed_streams += 1;
            changed.notify_all();
        });
    }

    /// The process id.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Sends a signal to this process alone. Fails if it has exited.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        // The lock keeps the child unreaped, so its id cannot pass to a stranger.
        let mut child = lock(&self.child);
        if let Some(status) = child.try_wait()? {
            bail!("{} has already ended ({status}){}", self.name, self.tail());
        }
        Ok(kill(Pid::from_raw(self.pid.cast_signed()), signal)?)
    }

    /// Sends SIGSTOP, and waits until every thread has stopped.
    pub fn freeze(&self) -> Result<()> {
        self.signal(Signal::SIGSTOP)?;
        wait_until(&format!("{} to stop", self.name), PATIENCE, || {
            let mut threads = fs::read_dir(format!("/proc/{}/task", self.pid))?.flatten();
            Ok(threads.all(|thread| {
                fs::read_to_string(thread.path().join("status"))
                    .map_or(true, |status| status.contains("State:\tT"))
            }))
        })
    }

    /// Sends SIGCONT.
    pub fn thaw(&self) -> Result<()> {
        self.signal(Signal::SIGCONT)
    }

    /// Sends SIGKILL unless the process has exited, and waits for it.
    pub fn kill(&self) -> Result<ExitStatus> {
        lock(&self.child).kill()?;
        self.wait(PATIENCE)
    }

    /// How the process ended, or `None` while it runs.
    pub fn status(&self) -> Result<Option<ExitStatus>> {
        Ok(lock(&self.child).try_wait()?)
    }

    /// Waits for the process to exit. Its last lines may still be on their way:
    /// see [`wait_for_line`](Self::wait_for_line).
    pub fn wait(&self, timeout: Duration) -> Result<ExitStatus> {
        wait_until("an exit", timeout, || Ok(self.status()?.is_some()))
            .with_context(|| format!("{} is still running{}", self.name, self.tail()))?;
        Ok(lock(&self.child).wait()?)
    }

    /// Writes to standard input.
    pub fn write_stdin(&self, bytes: &[u8]) -> Result<()> {
        let mut child = lock(&self.child);
        Ok(child
            .stdin
            .as_mut()
            .context("standard input is closed")?
            .write_all(bytes)?)
    }

    /// Ends standard input.
    pub fn close_stdin(&self) {
        lock(&self.child).stdin = None;
    }

    /// All lines read so far, from both streams.
    pub fn lines(&self) -> Vec<Line> {
        lock(&self.log.0).lines.clone()
    }

    /// Discards the lines before that time, so that a long run does not slow down. No other thread
    /// may be waiting for a line.
    pub fn forget_before(&self, time: Duration) {
        lock(&self.log.0).lines.retain(|line| line.time >= time);
    }

    /// The first line, past or future, that is `wanted`. Compare [`Line::time`] to skip old ones.
    ///
    /// Fails at the timeout or the end of the output, quoting the last lines.
    pub fn wait_for_line(
        &self,
        mut wanted: impl FnMut(&Line) -> bool,
        timeout: Duration,
    ) -> Result<Line> {
        let start = now();
        let mut seen = 0;
        loop {
            let left = timeout.saturating_sub(now() - start);
            let (log, _) = (self.log.1)
                .wait_timeout_while(lock(&self.log.0), left, |log| {
                    log.lines.len() == seen && log.closed_streams < 2
                })
                .expect("no holder panics");
            let (fresh, open) = (log.lines[seen..].to_vec(), log.closed_streams < 2);
            drop(log);

            seen += fresh.len();
            if let Some(line) = fresh.into_iter().find(&mut wanted) {
                return Ok(line);
            }
            ensure!(
                open,
                "{} ended without the awaited line{}",
                self.name,
                self.tail()
            );
            ensure!(
                !left.is_zero(),
                "{} did not print the awaited line in {timeout:?}{}",
                self.name,
                self.tail()
            );
        }
    }

    /// The first line, past or future, that has this text.
    pub fn wait_for_text(&self, text: &str, timeout: Duration) -> Result<Line> {
        let line = self.wait_for_line(|line| line.text.contains(text), timeout);
        line.with_context(|| format!("expected {text:?}"))
    }

    /// Whether a line so far has this text.
    pub fn has_said(&self, text: &str) -> bool {
        (lock(&self.log.0).lines.iter()).any(|line| line.text.contains(text))
    }

    /// Whether it has closed its output, and so have all the processes that inherited that.
    pub fn has_closed_output(&self) -> bool {
        lock(&self.log.0).closed_streams == 2
    }

    /// The processes that its main thread has started and not yet reaped.
    pub fn children(&self) -> Result<Vec<Pid>> {
        let listed = fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.pid))?;
        (listed.split_whitespace())
            .map(|pid| Ok(Pid::from_raw(pid.parse()?)))
            .collect()
    }

    fn tail(&self) -> String {
        let lines = &lock(&self.log.0).lines;
        lines[lines.len().saturating_sub(20)..]
            .iter()
            .map(|line| format!("\n  {:.3} | {}", line.time.as_secs_f64(), line.text))
            .collect()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.kill();
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder panics")
}
