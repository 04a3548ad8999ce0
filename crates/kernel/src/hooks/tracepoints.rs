//! A set of tracepoints that is attached only while it is needed, since every packet on the
//! machine pays for it.

use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use libbpf_rs::{ProgramHandle, libbpf_sys};

use crate::bpf;

pub struct Tracepoints {
    programs: Vec<ProgramHandle>,
    /// Tells the programs whether all are attached, and numbers each time that they are.
    watch: &'static AtomicU64,
    /// What it holds while only some are.
    changing: u64,
    attached: Mutex<Attached>,
}

#[derive(Default)]
struct Attached {
    links: Vec<OwnedFd>,
    times: u32,
}

impl Tracepoints {
    pub(super) fn new(
        programs: Vec<ProgramHandle>,
        watch: &'static AtomicU64,
        changing: u64,
    ) -> Self {
        Self {
            programs,
            watch,
            changing,
            attached: Mutex::default(),
        }
    }

    /// Returns whether that was a change. It can wait for an RCU grace period.
    pub fn set(&self, on: bool) -> Result<bool> {
        let mut attached = self.attached.lock().unwrap_or_else(PoisonError::into_inner);
        if on != attached.links.is_empty() {
            return Ok(false);
        }
        self.watch.store(self.changing, SeqCst);
        attached.links.clear();
        let links = self.programs.iter().filter(|_| on).map(attach).collect();
        attached.links = match links {
            Ok(links) if on => links,
            off => {
                self.watch.store(0, SeqCst);
                return off.map(|_| true);
            }
        };
        attached.times = attached.times % (u32::MAX - 1) + 1;
        self.watch.store(attached.times.into(), SeqCst);
        Ok(true)
    }

    pub fn is_attached(&self) -> bool {
        ![0, self.changing].contains(&self.watch.load(SeqCst))
    }

    /// How often the kernel skipped one because it was already running on that CPU.
    pub(super) fn misses(&self) -> Result<u64> {
        let misses = |program| Ok(bpf::describe(program, &mut [])?.recursion_misses);
        self.programs.iter().map(misses).sum()
    }
}

fn attach(program: &ProgramHandle) -> Result<OwnedFd> {
    let fd = program.as_fd().as_raw_fd();
    // SAFETY: a program that names its own tracepoint takes a null name.
    let link = bpf::checked(unsafe { libbpf_sys::bpf_raw_tracepoint_open(std::ptr::null(), fd) })
        .with_context(|| format!("cannot attach the hook {}", program.name().display()))?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(link) })
}
