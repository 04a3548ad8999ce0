//! Which member each process descends from, and whether one has left its gated cgroup.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use anyhow::{Context, Result};
use libbpf_rs::skel::{OpenSkel, Skel, SkelBuilder};
use libbpf_rs::{Link, MapHandle};

use crate::bpf::{self, Queue};
use crate::process::Process;
use crate::skeleton::lineage::LineageSkelBuilder;

/// The programs of `lineage.bpf.c`, which run for as long as this lives. A member goes by the id of
/// its gated cgroup.
pub struct Lineage {
    members: MapHandle,
    enforced: MapHandle,
    marks: MapHandle,
    wakeups: MapHandle,
    _links: Vec<Link>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Record {
    /// How often one of its processes has been moved to another cgroup, or started in one.
    pub escapes: u64,
    /// How its command ended, as `wait` would say. Zero until then.
    pub status: i32,
}

impl Lineage {
    pub fn attach() -> Result<Self> {
        crate::privileges::check_btf()?;
        let mut object = MaybeUninit::uninit();
        let mut loaded = (LineageSkelBuilder::default().open(&mut object))
            .and_then(OpenSkel::load)
            .context("the kernel needs CONFIG_BPF_EVENTS")?;
        let links = loaded.object_mut().progs_mut().map(|it| it.attach());
        Ok(Self {
            _links: links.collect::<Result<_, _>>()?,
            members: MapHandle::try_from(&loaded.maps.members)?,
            enforced: MapHandle::try_from(&loaded.maps.enforced)?,
            marks: MapHandle::try_from(&loaded.maps.marks)?,
            wakeups: MapHandle::try_from(&loaded.maps.wakeups)?,
        })
    }

    /// Follows whatever enters this cgroup, or starts in it, from now on.
    pub fn track(&self, cgroup: u64) -> Result<()> {
        bpf::write(&self.members, cgroup, [0u64; 2])
    }

    /// Has the kernel stop a process of this member that leaves, or that forks or executes outside.
    pub fn enforce(&self, cgroup: u64) -> Result<()> {
        bpf::write(&self.enforced, cgroup, 1u8)
    }

    pub fn forget(&self, cgroup: u64) {
        bpf::remove(&self.enforced, cgroup);
        bpf::remove(&self.members, cgroup);
    }

    pub fn record(&self, cgroup: u64) -> Record {
        let found = bpf::read::<[u64; 2]>(&self.members, cgroup).ok().flatten();
        let [escapes, status] = found.unwrap_or_default();
        let status = status as i32;
        Record { escapes, status }
    }

    /// Follows a process that is in the cgroup already.
    pub fn mark(&self, process: &Process, cgroup: u64, is_command: bool) -> Result<()> {
        bpf::write(
            &self.marks,
            process.as_fd().as_raw_fd(),
            [cgroup, is_command.into()],
        )
    }

    /// The cgroup that a process belongs in, if it is a member's.
    pub fn home_of(&self, process: &Process) -> Option<u64> {
        let [cgroup, _] = bpf::read(&self.marks, process.as_fd().as_raw_fd()).ok()??;
        Some(cgroup)
    }

    /// There may be only one.
    pub fn waker(&self) -> Result<Waker> {
        Queue::new(&self.wakeups, size_of::<u64>()).map(Waker)
    }
}

/// Readable once any member's [`Record::escapes`] has grown.
pub struct Waker(Queue);

impl Waker {
    /// Returns whether it was readable.
    pub fn clear(&self) -> bool {
        self.0.discard()
    }
}

impl AsFd for Waker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
