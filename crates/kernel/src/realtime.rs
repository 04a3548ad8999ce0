//! Keeps the scheduler and the pager from making a heartbeat late. Lateness costs a failover and
//! never the promise, so an agent that is refused these runs on, with a warning.

use std::hint::black_box;
use std::ops::Range;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::sys::mman::{MlockAllFlags, mlockall};
use nix::unistd::Pid;

/// Moves the calling thread to `SCHED_FIFO`. Threads that it starts go back to normal.
pub fn raise_thread(priority: i32) -> Result<()> {
    let policy = libc::SCHED_FIFO | libc::SCHED_RESET_ON_FORK;
    // SAFETY: `priority` is all that the kernel's `sched_param` holds.
    let status = unsafe { libc::syscall(libc::SYS_sched_setscheduler, 0, policy, &priority) };
    Errno::result(status).map(drop).context(
        "cannot get real-time priority; grant CAP_SYS_NICE, and a real-time budget if the agent's \
         cgroup limits that",
    )
}

/// Undoes [`raise_thread`].
pub fn lower_thread() {
    let policy = libc::SCHED_OTHER | libc::SCHED_RESET_ON_FORK;
    // SAFETY: as above. Lowering a priority needs no privilege.
    unsafe { libc::syscall(libc::SYS_sched_setscheduler, 0, policy, &0) };
}

/// The cores on which a thread was allowed to run when it made this.
pub struct Cores(CpuSet);

impl Cores {
    /// `None` unless there are several.
    pub fn several() -> Option<Self> {
        let set = sched_getaffinity(Pid::from_raw(0)).ok()?;
        let mut allowed = (0..CpuSet::count()).filter(|core| set.is_set(*core) == Ok(true));
        allowed.nth(1).map(|_| Self(set))
    }

    /// Moves the calling thread to one of the others, if it runs on this one.
    pub fn avoid(&self, core: usize) {
        let mut others = self.0;
        if present_core() == core && others.unset(core).is_ok() {
            let _its_cpuset_has_shrunk = sched_setaffinity(Pid::from_raw(0), &others);
        }
    }
}

pub fn present_core() -> usize {
    sched_getcpu().unwrap_or(0)
}

/// Touches enough of the calling thread's stack that it never has to grow.
#[inline(never)]
pub fn touch_stack() {
    black_box(&mut [0u8; 64 * 1024]);
}

/// Locks every page from its first use on, and the program's and libc's code in advance: the path
/// that says goodbye must not wait for a disk the first time it runs.
pub fn lock_memory() -> Result<()> {
    const ADVICE: &str = "cannot lock the agent in memory; grant CAP_IPC_LOCK";
    // Loading the hooks used megabytes that would otherwise stay locked for ever. So would the
    // mostly untouched buffers for counters, unless they are always fresh mappings.
    #[cfg(target_env = "gnu")]
    // SAFETY: the calls take only integers.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 * 1024);
        libc::malloc_trim(0)
    };
    let on_fault = MlockAllFlags::from_bits_retain(libc::MCL_ONFAULT);
    mlockall(MlockAllFlags::MCL_CURRENT | MlockAllFlags::MCL_FUTURE | on_fault).context(ADVICE)?;
    for Range { start, end } in needed_mappings()? {
        // SAFETY: locking changes no memory.
        Errno::result(unsafe { libc::mlock(start as *const _, end - start) }).context(ADVICE)?;
    }
    Ok(())
}

/// All of the program, and libc's code.
fn needed_mappings() -> Result<Vec<Range<usize>>> {
    let program = std::env::current_exe()?;
    let needed = |line: &&str| {
        line.ends_with(&*program.to_string_lossy())
            || line.contains(" r-xp ") && line.contains("/libc.so")
    };
    let range = |line: &str| {
        let mut bounds = (line.split(['-', ' '])).map(|hex| usize::from_str_radix(hex, 16).ok());
        Some(bounds.next()??..bounds.next()??)
    };
    let maps = std::fs::read_to_string("/proc/self/maps")?;
    Ok(maps.lines().filter(needed).filter_map(range).collect())
}
