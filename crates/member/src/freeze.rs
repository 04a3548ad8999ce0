//! Tells a process that is stopped or frozen from one that a tracer halts for a moment.

use std::io;
use std::time::Duration;

use nix::unistd::Pid;
use safetimer_kernel::clock;
use safetimer_kernel::process::Process;
use safetimer_protocol::Instant;

#[derive(Default)]
pub struct FreezeDetector {
    /// When the process was first seen not to run, and its count of context switches then.
    halted: Option<(Instant, u64)>,
}

impl FreezeDetector {
    /// Whether the process is frozen, and has not run since a look that is at least `grace` old.
    pub fn look(
        &mut self,
        process: &Process,
        cgroup_is_frozen: bool,
        now: Instant,
        grace: Duration,
    ) -> bool {
        let earlier = self.halted.take();
        let Ok(status) = process.status() else {
            return false;
        };
        let stopped = cgroup_is_frozen || matches!(status.state, b'T' | b't');
        if !stopped && status.state != b'D' {
            return false;
        }
        let earlier = earlier.filter(|(_, switches)| *switches == status.switches);
        self.halted = earlier.or(Some((now, status.switches)));
        earlier.is_some_and(|(since, _)| now >= since + grace)
            && (stopped || process.in_v1_freezer())
    }
}

/// A process that counts as frozen as soon as it has not run between two looks.
pub struct Watched {
    pub process: Process,
    pub is_frozen: bool,
    detector: FreezeDetector,
}

impl Watched {
    pub fn open(pid: Pid) -> io::Result<Self> {
        Ok(Self {
            process: Process::open(pid)?,
            is_frozen: false,
            detector: FreezeDetector::default(),
        })
    }

    pub fn look(&mut self, cgroup_is_frozen: bool) {
        let (process, now) = (&self.process, clock::now());
        self.is_frozen = (self.detector).look(process, cgroup_is_frozen, now, Duration::ZERO);
    }
}
