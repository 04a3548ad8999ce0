//! Tells a process that is stopped or frozen from one that a tracer halts for a moment.

use std::io;

use nix::unistd::Pid;
use safetimer_kernel::process::Process;

pub struct Watched {
    pub process: Process,
    /// Its count of context switches, if it was stopped at the last look.
    stopped_at: Option<u64>,
    /// Whether it has not run between the last two looks.
    pub is_frozen: bool,
}

impl Watched {
    pub fn open(pid: Pid) -> io::Result<Self> {
        Ok(Self {
            process: Process::open(pid)?,
            stopped_at: None,
            is_frozen: false,
        })
    }

    pub fn look(&mut self, cgroup_is_frozen: bool) {
        let status = self.process.status().ok();
        let stopped = status.filter(|status| match status.state {
            b'T' | b't' => true,
            b'D' if self.process.in_v1_freezer() => true,
            _ => cgroup_is_frozen,
        });
        let switches = stopped.map(|status| status.switches);
        self.is_frozen = switches.is_some() && switches == self.stopped_at;
        self.stopped_at = switches;
    }
}
