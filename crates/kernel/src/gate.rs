//! The gate of one incarnation.
//!
//! It is pinned to its cgroup itself, not held by a link in bpffs. A link lasts only as long as
//! the mount that pins it, and a mount goes when the agent's mount namespace does, or when someone
//! clears the run directory: either would open the gate. Attached like this, nothing has to hold
//! it, and the kernel drops it only after the cgroup's last socket has gone.

use std::mem::MaybeUninit;
use std::num::NonZeroUsize;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use anyhow::{Context, Result};
use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{MapCore, MapHandle, MapInfo, libbpf_sys};
use nix::errno::Errno;
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use safetimer_protocol::{Deadline, Incarnation, Instant, OwnClock};

use crate::bpf::{self, checked};
use crate::skeleton::gate::{GateSkelBuilder, types};

const MAP_NAME: &str = "safetimer_lease";

/// `struct gate`, as the kernel and this process share it.
#[repr(C)]
struct Record {
    token: AtomicU64,
    incarnation: AtomicU64,
    valid_until: AtomicU64,
    shut: AtomicU64,
    muted: AtomicU64,
    /// The member's own clock. These are written from the last to the first, and read the other way,
    /// so a reading that meets a write is that of the clock as it stood.
    clock_stops_at: AtomicU64,
    clock_behind: AtomicU64,
    clock_resumed: AtomicU64,
    _spare: [AtomicU64; 8],
}

const _: () = assert!(size_of::<Record>() == size_of::<types::gate>());

/// The right to extend and shut a gate. Dropping it leaves the gate in place.
pub struct Gate {
    record: NonNull<Record>,
    map_id: u32,
}

// SAFETY: the mapping is owned, and is only accessed through atomics.
unsafe impl Send for Gate {}
// SAFETY: as above.
unsafe impl Sync for Gate {}

impl Gate {
    /// Attaches a closed gate to a cgroup. `token` is random.
    pub fn attach(cgroup: BorrowedFd<'_>, token: u64) -> Result<Self> {
        let mut object = MaybeUninit::uninit();
        let loaded = (GateSkelBuilder::default().open(&mut object))
            .and_then(OpenSkel::load)
            .context("cannot load the gate; the kernel needs CONFIG_CGROUP_BPF")?;
        let map = &loaded.maps.safetimer_lease;
        let gate = Self::map(map.as_fd(), map.info()?.info.id)?;
        gate.record().token.store(token, SeqCst);
        // With ALLOW_MULTI, a program on a cgroup further down adds to the gate and cannot
        // override it.
        // SAFETY: the call takes only integers.
        let status = unsafe {
            libbpf_sys::bpf_prog_attach(
                loaded.progs.safetimer_gate.as_fd().as_raw_fd(),
                cgroup.as_raw_fd(),
                libbpf_sys::BPF_CGROUP_INET_EGRESS,
                libbpf_sys::BPF_F_ALLOW_MULTI,
            )
        };
        checked(status).context(
            "cannot attach the gate; a cgroup above may hold an exclusive egress program",
        )?;
        Ok(gate)
    }

    /// Finds the gate that an earlier agent attached. `None` means that the kernel has dropped it,
    /// so that it has no socket left.
    pub fn find(map_id: u32, token: u64) -> Result<Option<Self>> {
        Ok(Self::open(map_id)?.filter(|gate| gate.token() == token))
    }

    /// Whichever gate has this map.
    pub(crate) fn open(map_id: u32) -> Result<Option<Self>> {
        let fd = match open_map(map_id, 0) {
            Err(Errno::ENOENT) => return Ok(None),
            other => other.context("cannot open an earlier agent's gate")?,
        };
        // After a reboot, the number may be any other map's.
        if MapInfo::new(fd.as_fd())?.name()? != MAP_NAME {
            return Ok(None);
        }
        Self::map(fd.as_fd(), map_id).map(Some)
    }

    fn map(fd: BorrowedFd<'_>, map_id: u32) -> Result<Self> {
        let len = NonZeroUsize::new(size_of::<Record>()).expect("the record has fields");
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        let flags = MapFlags::MAP_SHARED | MapFlags::MAP_POPULATE;
        // SAFETY: a new mapping at an address of the kernel's choice aliases nothing.
        let address = unsafe { mmap(None, len, access, flags, fd, 0) };
        let record = address.context("cannot map the gate's record")?.cast();
        Ok(Self { record, map_id })
    }

    fn record(&self) -> &Record {
        // SAFETY: the mapping is page-aligned, large enough, and lives as long as `self`.
        unsafe { self.record.as_ref() }
    }

    /// What [`Gate::find`] needs.
    pub fn map_id(&self) -> u32 {
        self.map_id
    }

    /// Tells this record from any other.
    pub fn token(&self) -> u64 {
        self.record().token.load(SeqCst)
    }

    /// Whether a proof ever came, even if the gate is shut now.
    pub fn has_opened(&self) -> bool {
        self.record().valid_until.load(SeqCst) != 0
    }

    /// Lets another program read the record, through its map of them. It takes milliseconds.
    pub(crate) fn enter_in(&self, records: &MapHandle, key: u64) -> Result<()> {
        let record = open_map(self.map_id, 0).context("cannot open the gate's record")?;
        bpf::write(records, key, record.as_raw_fd())
    }

    /// Records whose gate this is, before it first opens, so that a later agent can say goodbye.
    pub fn assign(&self, id: Incarnation) {
        self.record().incarnation.store(id.0, SeqCst);
    }

    pub fn incarnation(&self) -> Option<Incarnation> {
        let id = self.record().incarnation.load(SeqCst);
        (id != 0).then_some(Incarnation(id))
    }

    /// Packets pass until then. Zero before the first proof, and once the gate is shut.
    pub fn valid_until(&self) -> Instant {
        let until = Instant::from_nanos(self.record().valid_until.load(SeqCst));
        if self.is_shut() { Instant::ZERO } else { until }
    }

    pub fn is_open(&self) -> bool {
        crate::clock::now() <= self.valid_until()
    }

    pub fn is_shut(&self) -> bool {
        self.record().shut.load(SeqCst) != 0
    }

    /// Whether it has been open, and its lease has lapsed, but it is not shut.
    pub fn is_lapsed(&self) -> bool {
        self.has_opened() && !self.is_open() && !self.is_shut()
    }

    pub fn own_clock(&self) -> OwnClock {
        let record = self.record();
        let words = [
            &record.clock_stops_at,
            &record.clock_behind,
            &record.clock_resumed,
        ];
        own_clock(words.map(|it| it.load(SeqCst)))
    }

    /// How many packets the gate has dropped.
    pub fn muted(&self) -> u64 {
        self.record().muted.load(SeqCst)
    }

    /// A descriptor through which another process can [`peek`] at the record, but not write it.
    pub fn share(&self) -> Result<OwnedFd> {
        open_map(self.map_id, libbpf_sys::BPF_F_RDONLY).context("cannot share the gate's record")
    }

    /// Stores to memory: no system call, lock or allocation.
    pub fn extend(&self, until: Deadline) {
        let (record, clock) = (self.record(), until.own_clock());
        (record.clock_resumed).store(clock.resumed.as_nanos(), SeqCst);
        (record.clock_behind).store(clock.muted.as_nanos() as u64, SeqCst);
        (record.clock_stops_at).store(clock.stops_at.as_nanos(), SeqCst);
        (record.valid_until).store(until.instant().as_nanos(), SeqCst);
    }

    pub fn shut(&self) {
        self.record().shut.store(1, SeqCst);
    }
}

impl safetimer_protocol::Gate for Gate {
    fn shut(&self) {
        self.shut();
    }

    fn incarnation(&self) -> Option<Incarnation> {
        self.incarnation()
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        // SAFETY: this is the mapping made in `map`, and no reference to it outlives `self`.
        let _ = unsafe { munmap(self.record.cast(), size_of::<Record>()) };
    }
}

/// The gates that the kernel shuts by itself when a watcher says that their incarnation is dead.
/// A change to it takes milliseconds.
pub struct OwnGates(pub(crate) MapHandle);

impl OwnGates {
    pub fn add(&self, id: Incarnation, gate: &Gate) -> Result<()> {
        gate.enter_in(&self.0, id.0)
    }

    pub fn remove(&self, id: Incarnation) {
        bpf::remove(&self.0, id.0);
    }
}

fn own_clock([stops_at, behind, resumed]: [u64; 3]) -> OwnClock {
    OwnClock {
        muted: Duration::from_nanos(behind),
        resumed: Instant::from_nanos(resumed),
        stops_at: Instant::from_nanos(stops_at),
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Peeked {
    /// Whether or not it is shut.
    pub valid_until: Instant,
    pub is_shut: bool,
    pub clock: OwnClock,
}

/// Reads the record through the descriptor that [`Gate::share`] gave. It needs no privilege, but a
/// seccomp filter may forbid it.
pub fn peek(shared: BorrowedFd<'_>) -> Option<Peeked> {
    let read = || {
        let (key, mut record) = (0u32, types::gate::default());
        let (key, value) = ((&raw const key).cast(), (&raw mut record).cast());
        // SAFETY: the map's key is a `u32`, and its value a `struct gate`.
        let status = unsafe { libbpf_sys::bpf_map_lookup_elem(shared.as_raw_fd(), key, value) };
        let clock = [
            record.clock_stops_at,
            record.clock_behind,
            record.clock_resumed,
        ];
        (status == 0).then_some((record.valid_until, record.shut, clock))
    };
    // The kernel's copy is not atomic, but writes are far apart.
    let mut earlier = read()?;
    loop {
        let (valid_until, shut, clock) = std::mem::replace(&mut earlier, read()?);
        if earlier == (valid_until, shut, clock) {
            return Some(Peeked {
                valid_until: Instant::from_nanos(valid_until),
                is_shut: shut != 0,
                clock: own_clock(clock),
            });
        }
    }
}

fn open_map(id: u32, open_flags: u32) -> nix::Result<OwnedFd> {
    let options = libbpf_sys::bpf_get_fd_by_id_opts {
        sz: size_of::<libbpf_sys::bpf_get_fd_by_id_opts>() as _,
        open_flags,
        ..Default::default()
    };
    // SAFETY: `options` is valid for the call, and says how large it is.
    let fd = unsafe { libbpf_sys::bpf_map_get_fd_by_id_opts(id, &options) };
    if fd < 0 {
        return Err(Errno::from_raw(-fd));
    }
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}
