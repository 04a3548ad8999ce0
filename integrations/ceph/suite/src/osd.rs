//! One run of an OSD, and the faults of its process.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::ptrace;
use nix::sys::signal::kill;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use safetimer_lab::{Process, Signal};

pub struct Osd {
    /// `safetimer run`, or the daemon itself if it is not gated.
    pub process: Process,
    pub(crate) gated: bool,
}

impl Osd {
    fn daemon(&self) -> Result<Pid> {
        let own = Pid::from_raw(self.process.pid().cast_signed());
        if self.gated {
            first_child(own)
        } else {
            Ok(own)
        }
    }

    pub fn signal_probe(&self, signal: Signal) -> Result<()> {
        Ok(kill(first_child(self.daemon()?)?, signal)?)
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(self.daemon()?, signal)?)
    }

    /// The daemon's own, without its probe's.
    pub fn cpu_time(&self) -> Result<Duration> {
        Ok(clock_getcpuclockid(self.daemon()?)?.now()?.into())
    }

    /// The probe's, or zero if it has none.
    pub fn probe_cpu_time(&self) -> Result<Duration> {
        if !self.gated {
            return Ok(Duration::ZERO);
        }
        Ok(clock_getcpuclockid(first_child(self.daemon()?)?)?
            .now()?
            .into())
    }

    /// Stops the workers of the dispatch queues, and no other thread, while `meanwhile` runs.
    pub fn stall_workers(&self, meanwhile: impl FnOnce() -> Result<()> + Send) -> Result<()> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.daemon()?))?;
        // The kernel lets go of them when the tracing thread ends.
        let trace = || {
            let mut stopped = 0;
            for thread in threads.flatten() {
                if fs::read_to_string(thread.path().join("comm"))
                    .is_ok_and(|it| it == "tp_osd_tp\n")
                {
                    let tid = Pid::from_raw(thread.file_name().to_string_lossy().parse()?);
                    ptrace::seize(tid, ptrace::Options::empty())?;
                    ptrace::interrupt(tid)?;
                    waitpid(tid, Some(WaitPidFlag::__WALL))?;
                    stopped += 1;
                }
            }
            ensure!(stopped > 0, "the OSD has no workers");
            meanwhile()
        };
        std::thread::scope(|scope| scope.spawn(trace).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

fn first_child(parent: Pid) -> Result<Pid> {
    let children = fs::read_to_string(format!("/proc/{parent}/task/{parent}/children"))?;
    let first = children.split_whitespace().next();
    Ok(Pid::from_raw(first.context("it has no child")?.parse()?))
}
