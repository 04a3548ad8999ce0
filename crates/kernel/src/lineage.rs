//! Which member each process descends from, and whether one has left its gated cgroup.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result};
use libbpf_rs::skel::{OpenSkel, Skel, SkelBuilder};
use libbpf_rs::{Link, MapCore, MapFlags, MapHandle, RingBuffer, RingBufferBuilder};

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
        Ok((self.members).update(&cgroup.to_ne_bytes(), &[0; 16], MapFlags::ANY)?)
    }

    /// Has the kernel stop a process of this member that leaves, or that forks or executes outside.
    pub fn enforce(&self, cgroup: u64) -> Result<()> {
        Ok((self.enforced).update(&cgroup.to_ne_bytes(), &[1], MapFlags::ANY)?)
    }

    pub fn forget(&self, cgroup: u64) {
        let _never_enforced = self.enforced.delete(&cgroup.to_ne_bytes());
        let _never_tracked = self.members.delete(&cgroup.to_ne_bytes());
    }

    pub fn record(&self, cgroup: u64) -> Record {
        let [escapes, status] = read(&self.members, &cgroup.to_ne_bytes()).unwrap_or_default();
        let status = status as i32;
        Record { escapes, status }
    }

    /// Follows a process that is in the cgroup already.
    pub fn mark(&self, process: &Process, cgroup: u64, is_command: bool) -> Result<()> {
        let mark = [cgroup, is_command.into()].map(u64::to_ne_bytes);
        Ok((self.marks).update(&key(process), mark.as_flattened(), MapFlags::ANY)?)
    }

    /// The cgroup that a process belongs in, if it is a member's.
    pub fn home_of(&self, process: &Process) -> Option<u64> {
        read(&self.marks, &key(process)).map(|[cgroup, _]| cgroup)
    }

    /// There may be only one.
    pub fn waker(&self) -> Result<Waker> {
        let mut builder = RingBufferBuilder::new();
        builder.add(&self.wakeups, |_| 0)?;
        Ok(Waker {
            ring: builder.build()?,
            fd: self.wakeups.as_fd().try_clone_to_owned()?,
        })
    }
}

/// Readable once any member's [`Record::escapes`] has grown.
pub struct Waker {
    ring: RingBuffer<'static>,
    fd: OwnedFd,
}

impl Waker {
    /// Returns whether it was readable.
    pub fn clear(&self) -> bool {
        self.ring.consume_raw_n(4096) > 0
    }
}

impl AsFd for Waker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

fn key(process: &Process) -> [u8; 4] {
    process.as_fd().as_raw_fd().to_ne_bytes()
}

/// The values of both maps are two numbers.
fn read(map: &MapHandle, key: &[u8]) -> Option<[u64; 2]> {
    let mut value = [[0; 8]; 2];
    let found = map.lookup_into(key, value.as_flattened_mut(), MapFlags::ANY);
    found.ok()?.then(|| value.map(u64::from_ne_bytes))
}
