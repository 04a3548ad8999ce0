//! What every user of eBPF here needs: typed maps, queues, and a look at a loaded program.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use libbpf_rs::libbpf_sys::{self, bpf_prog_info};
use libbpf_rs::{
    ErrorKind, MapCore, MapFlags, MapHandle, ProgramHandle, RingBuffer, RingBufferBuilder,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const MAX_MAPS: usize = 16;
const UNSHARED: &str = "only the queue's owner takes this lock";

/// A key or a value of a map.
pub trait Plain: FromBytes + IntoBytes + Immutable {}
impl<T: FromBytes + IntoBytes + Immutable> Plain for T {}

/// It does not allocate.
pub fn read<T: Plain>(map: &MapHandle, key: impl Plain) -> Result<Option<T>> {
    let mut value = T::new_zeroed();
    let found = map.lookup_into(key.as_bytes(), value.as_mut_bytes(), MapFlags::ANY)?;
    Ok(found.then_some(value))
}

pub fn write(map: &impl MapCore, key: impl Plain, value: impl Plain) -> Result<()> {
    Ok(map.update(key.as_bytes(), value.as_bytes(), MapFlags::ANY)?)
}

pub fn remove(map: &MapHandle, key: impl Plain) {
    let _was_not_there = map.delete(key.as_bytes());
}

pub fn keys<T: Plain>(map: &MapHandle) -> Vec<T> {
    let keys = map.keys().filter_map(|key| T::read_from_bytes(&key).ok());
    keys.collect()
}

/// libbpf returns the negated error, not -1.
pub fn checked(status: i32) -> io::Result<i32> {
    match status {
        0.. => Ok(status),
        _ => Err(io::Error::from_raw_os_error(-status)),
    }
}

/// Lets a test take an older kernel's path in a debug build, as with `SAFETIMER_WITHOUT=tcx`.
pub fn must_do_without(feature: &str) -> bool {
    let is_listed = |list: String| list.split(',').any(|it| it == feature);
    cfg!(debug_assertions) && std::env::var("SAFETIMER_WITHOUT").is_ok_and(is_listed)
}

/// Also fills in as many of its `maps` as there is room for.
pub fn describe(program: &ProgramHandle, maps: &mut [u32]) -> io::Result<bpf_prog_info> {
    let mut info = bpf_prog_info {
        nr_map_ids: maps.len() as u32,
        map_ids: maps.as_mut_ptr() as u64,
        ..Default::default()
    };
    let (fd, mut len) = (program.as_fd().as_raw_fd(), size_of_val(&info) as u32);
    // SAFETY: `info` is writable for `len` bytes, and its one pointer for as many ids as it says.
    checked(unsafe { libbpf_sys::bpf_prog_get_info_by_fd(fd, &mut info, &mut len) })?;
    Ok(info)
}

/// The maps of a program that someone has loaded.
#[derive(Default)]
pub struct Maps(Vec<MapHandle>);

impl Maps {
    /// Empty unless the program has one of these names, and for one that has just gone.
    pub fn of(id: u32, names: &[&str]) -> Result<Self> {
        let program = match ProgramHandle::from_prog_id(id) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::default()),
            other => other?,
        };
        if !names.iter().any(|name| program.name() == *name) {
            return Ok(Self::default());
        }
        let mut ids = [0; MAX_MAPS];
        let count = describe(&program, &mut ids)?.nr_map_ids as usize;
        let maps = ids.into_iter().take(count).map(MapHandle::from_map_id);
        Ok(Self(maps.collect::<Result<_, _>>()?))
    }

    pub fn take(&mut self, name: &str) -> Option<MapHandle> {
        let index = self.0.iter().position(|map| map.name() == name)?;
        Some(self.0.swap_remove(index))
    }
}

/// The reading end of a ring buffer. Reading neither allocates nor enters the kernel.
pub struct Queue {
    ring: RingBuffer<'static>,
    fd: OwnedFd,
    latest: Arc<Mutex<Vec<u8>>>,
}

impl Queue {
    pub fn new(map: &MapHandle, longest_record: usize) -> Result<Self> {
        let latest = Arc::new(Mutex::new(Vec::with_capacity(longest_record)));
        let (slot, mut builder) = (Arc::clone(&latest), RingBufferBuilder::new());
        builder.add(map, move |record| {
            record.clone_into(&mut slot.lock().expect(UNSHARED));
            0
        })?;
        let (ring, fd) = (builder.build()?, map.as_fd().try_clone_to_owned()?);
        Ok(Self { ring, fd, latest })
    }

    /// Hands the next record to the closure, if there is one.
    pub fn pop<T>(&self, take: impl FnOnce(&[u8]) -> T) -> Option<T> {
        (self.ring.consume_raw_n(1) > 0).then(|| take(&self.latest.lock().expect(UNSHARED)))
    }

    /// Drops a bounded number of records, and returns whether there were any.
    pub fn discard(&self) -> bool {
        self.ring.consume_raw_n(4096) > 0
    }
}

impl AsFd for Queue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
