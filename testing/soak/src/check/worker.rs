//! The thread that feeds the checks, and runs them every second.

use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};
use safetimer_lab::{Node, now};

use super::holders::{Holders, Squat};
use super::linear::Linear;
use super::listener::Listener;
use super::{Counts, Step, Violation};
use crate::register::Message;
use crate::{HOSTS, PATIENCE};

const SEGMENT: Duration = Duration::from_secs(1);

type Findings = (Counts, Vec<Violation>);

pub struct Checker {
    /// Dropping it ends the thread, after a last segment.
    running: Option<Sender<()>>,
    findings: Receiver<Result<Findings>>,
    pub counts: Counts,
}

impl Checker {
    pub fn start(switch: &Node, history: Receiver<Step>, needs_epochs: bool) -> Result<Self> {
        let mut worker = Worker {
            listener: Listener::open(switch)?,
            history,
            linear: Linear::new(),
            holders: Holders::default(),
            needs_epochs,
        };
        let ((running, stopped), (found, findings)) = (mpsc::channel(), mpsc::channel());
        thread::spawn(move || {
            loop {
                let last = stopped.try_recv() != Err(TryRecvError::Empty);
                if found.send(worker.segment(last)).is_err() || last {
                    return;
                }
            }
        });
        Ok(Self {
            running: Some(running),
            findings,
            counts: Counts::default(),
        })
    }

    /// The violations found since the last call.
    pub fn poll(&mut self) -> Result<Vec<Violation>> {
        let mut violations = Vec::new();
        loop {
            let (counts, found) = match self.findings.try_recv() {
                Ok(findings) => findings?,
                Err(TryRecvError::Empty) => return Ok(violations),
                Err(TryRecvError::Disconnected) => bail!("the checker has died"),
            };
            self.counts = counts;
            violations.extend(found);
        }
    }

    /// Checks all that has happened, and stops. The hosts should be silent by now.
    pub fn finish(&mut self) -> Result<Vec<Violation>> {
        self.running = None;
        let mut violations = Vec::new();
        for findings in &self.findings {
            let (counts, found) = findings?;
            self.counts = counts;
            violations.extend(found);
        }
        Ok(violations)
    }
}

struct Worker {
    listener: Listener,
    history: Receiver<Step>,
    linear: Linear,
    holders: Holders,
    needs_epochs: bool,
}

impl Worker {
    fn segment(&mut self, last: bool) -> Result<Findings> {
        let end = now() + if last { PATIENCE } else { SEGMENT };
        while now() < end {
            match self.listener.receive()? {
                Some(Message::Beacon { host, beacon }) => self.holders.record(HOSTS[host], beacon),
                Some(Message::Squat { host, generated }) => {
                    let (host, seen) = (HOSTS[host].into(), now());
                    self.holders.record_squat(Squat {
                        host,
                        generated,
                        seen,
                    });
                }
                None if last => break,
                _ => {}
            }
        }
        self.history
            .try_iter()
            .for_each(|step| self.linear.record(step));
        let counts = Counts {
            reads: self.linear.reads,
            writes: self.linear.writes,
            tenures: self.holders.tenures,
            failovers: self.holders.failovers,
        };
        Ok((
            counts,
            [self.holders.check(self.needs_epochs), self.linear.check()].concat(),
        ))
    }
}
