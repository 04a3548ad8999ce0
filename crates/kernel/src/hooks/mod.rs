//! One agent's hooks on the receive and transmit paths, and the stamps that they keep.
//!
//! They are not pinned: a new agent starts with no stamps, and counts silence from its own start.

mod queues;

use std::mem::MaybeUninit;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use anyhow::{Context, Result};
use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{Link, MapCore, MapFlags, MapHandle, ProgramHandle, libbpf_sys};
use nix::errno::Errno;
use safetimer_protocol::{
    Cluster, HostIndex, Incarnation, Instant, Key, Loss, LossCause, MAX_HOSTS, MAX_WATCHERS,
    Rejection,
};

use crate::address::{octets, to_words};
use crate::gate::OwnGates;
use crate::routing::Mac;
use crate::skeleton::hooks::{HooksSkelBuilder, types};
use crate::topology::Attachment;
pub use queues::{Acks, Departure, Departures, Ingress, IngressEvent};

const WHY_MASK: u64 = 15;

/// `struct state`, as the kernel and this process share it.
#[repr(C)]
struct State {
    nic: AtomicU64,
    device: AtomicU64,
    half_ring: AtomicU64,
    loss: AtomicU64,
    rejected: AtomicU64,
    stray_until: AtomicU64,
    _kernel_only: [AtomicU64; 18],
    strays: [[AtomicU64; 4]; MAX_WATCHERS],
    hosts: [HostStamps; MAX_HOSTS],
}

#[repr(C)]
struct HostStamps {
    last_seen: AtomicU64,
    rejected: AtomicU64,
    hardware_address: AtomicU64,
}

const _: () = assert!(size_of::<State>() == size_of::<types::state>());

/// A host that sends authentic heartbeats here, which are rejected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stray {
    pub socket: SocketAddr,
    /// Its own, or that of the gateway by which its heartbeats come.
    pub mac: Mac,
}

pub struct Settings<'a> {
    pub cluster: &'a Cluster,
    /// In the order of the cluster's hosts, and all of one family.
    pub addresses: &'a [IpAddr],
    pub port: u16,
    pub session: u64,
}

impl Settings<'_> {
    pub(crate) fn for_kernel(&self, veth: bool) -> Result<types::settings> {
        let cluster = self.cluster;
        let address = self.addresses[cluster.me.0];
        let words = |key: &Key| {
            let key = u128::from_le_bytes(key.0);
            [key as u64, (key >> 64) as u64]
        };
        let second_key = cluster.second_key.as_ref();
        let mut watchers = [0; MAX_WATCHERS];
        for watcher in cluster.all_watchers() {
            watchers[watcher.0] = cluster.name(watcher).fingerprint();
        }
        Ok(types::settings {
            watchers,
            timeout: cluster.timing.timeout.as_nanos() as u64,
            netns: namespace_cookie()?,
            keys: [&cluster.key, second_key.unwrap_or(&cluster.key)].map(words),
            second_key: second_key.is_some().into(),
            digest: cluster.digest(),
            session: self.session,
            half_interval: cluster.timing.interval().as_nanos() as u64 / 2,
            address: types::address {
                words: to_words(address),
            },
            generation: cluster.generation,
            port: self.port,
            ipv6: address.is_ipv6().into(),
            veth: veth.into(),
            ..Default::default()
        })
    }

    pub(crate) fn fill_peers(&self, peers: &impl MapCore) -> Result<()> {
        for (index, (name, address)) in self.cluster.hosts.iter().zip(self.addresses).enumerate() {
            let peer = [name.fingerprint(), index as u64].map(u64::to_ne_bytes);
            peers.update(&octets(*address), peer.as_flattened(), MapFlags::ANY)?;
        }
        Ok(())
    }
}

pub struct Hooks {
    state: NonNull<State>,
    veth: bool,
    pub own_gates: OwnGates,
    stamps: MapHandle,
    events: MapHandle,
    departures: MapHandle,
    programs: Vec<ProgramHandle>,
    _links: Vec<Link>,
}

// SAFETY: `state` is never unmapped and is only accessed through atomics. The rest are descriptors.
unsafe impl Send for Hooks {}
// SAFETY: as above.
unsafe impl Sync for Hooks {}

impl Hooks {
    /// Loads and attaches the hooks for the calling thread's network namespace. An agent does this
    /// once, so the loaded object is left for the process's exit to free.
    pub fn attach(settings: &Settings<'_>, attachment: &Attachment) -> Result<Self> {
        let veth = attachment.nic.is_veth();
        let object = Box::leak(Box::new(MaybeUninit::uninit()));
        let mut open = HooksSkelBuilder::default().open(object)?;
        let constants = open.maps.rodata_data.as_mut().expect("hooks have settings");
        constants.settings = settings.for_kernel(veth)?;
        // These two see every buffer that the machine frees, and a veth does not need them.
        open.progs.on_consumed.set_autoload(!veth);
        open.progs.on_dropped.set_autoload(!veth);
        let loaded = Box::leak(Box::new(open.load().context(
            "cannot load the eBPF hooks; they need Linux 6.1 or later with BTF and \
             CONFIG_BPF_EVENTS, and no lockdown in confidentiality mode",
        )?));

        settings.fill_peers(&loaded.maps.peers)?;
        let globals = loaded.maps.bss_data.take().expect("hooks have state");
        let mut hooks = Self {
            state: NonNull::from(&mut globals.state).cast(),
            veth,
            own_gates: OwnGates(MapHandle::try_from(&loaded.maps.own_gates)?),
            stamps: MapHandle::try_from(&loaded.maps.stamps)?,
            events: MapHandle::try_from(&loaded.maps.events)?,
            departures: MapHandle::try_from(&loaded.maps.departures)?,
            programs: Vec::new(),
            _links: Vec::new(),
        };
        hooks.follow(Some(attachment));
        let object = libbpf_rs::skel::Skel::object_mut(loaded);
        for program in object.progs_mut().filter(|program| program.autoload()) {
            let name = program.section().to_string_lossy();
            let link = program.attach();
            (hooks._links).push(link.with_context(|| format!("cannot attach to {name}"))?);
            hooks.programs.push(ProgramHandle::try_from(&program)?);
        }
        Ok(hooks)
    }

    /// Points the hooks at the device that now has the address. With none, or with one whose
    /// frames the loaded hooks cannot prove, nothing is stamped or proven.
    pub fn follow(&self, attachment: Option<&Attachment>) {
        let usable = attachment.filter(|attachment| attachment.nic.is_veth() == self.veth);
        let (nic, device, ring) = usable.map_or((0, 0, 0), |attachment| {
            (
                attachment.nic.index,
                attachment.device.index,
                attachment.ring,
            )
        });
        let state = self.state();
        state.half_ring.store(u64::from(ring / 2), SeqCst);
        state.device.store(device.into(), SeqCst);
        state.nic.store(nic.into(), SeqCst);
    }

    fn state(&self) -> &State {
        // SAFETY: see `Send`. The size is asserted above, and the mapping is aligned.
        unsafe { self.state.as_ref() }
    }

    pub fn ingress(&self) -> Result<Ingress> {
        Ingress::new(&self.events)
    }

    pub fn departures(&self) -> Result<Departures> {
        Departures::new(&self.departures)
    }

    /// A stamp that cannot be read counts as one made now.
    pub fn last_seen(&self, id: Incarnation) -> Instant {
        match self.stamps.lookup(&id.0.to_ne_bytes(), MapFlags::ANY) {
            Ok(Some(stamp)) => stamp_time(&stamp),
            Ok(None) => Instant::ZERO,
            Err(_) => crate::clock::now(),
        }
    }

    /// Frees the stamp of an incarnation that is dead.
    pub fn forget(&self, id: Incarnation) {
        let _never_heard = self.stamps.delete(&id.0.to_ne_bytes());
    }

    /// Frees the stamps of sessions, and of incarnations that the agent never learned of.
    pub fn forget_before(&self, time: Instant) {
        let keys: Vec<_> = self.stamps.keys().collect();
        for key in keys {
            let stamp = self.stamps.lookup(&key, MapFlags::ANY).ok().flatten();
            let seen = stamp.map_or(Instant::ZERO, |stamp| stamp_time(&stamp));
            // A stamp of zero is being filled in right now.
            if Instant::ZERO < seen && seen < time {
                let _already_gone = self.stamps.delete(&key);
            }
        }
    }

    pub fn host_last_seen(&self, host: HostIndex) -> Instant {
        Instant::from_nanos(self.state().hosts[host.0].last_seen.load(SeqCst))
    }

    /// Where the host's own heartbeats say that it listens.
    pub fn hardware_address(&self, host: HostIndex) -> Option<[u8; 6]> {
        let word = self.state().hosts[host.0].hardware_address.load(SeqCst);
        word.to_le_bytes()
            .first_chunk()
            .copied()
            .filter(|_| word != 0)
    }

    pub fn last_rejected(&self, host: Option<HostIndex>) -> Option<Loss> {
        let state = self.state();
        evidence(host.map_or(&state.rejected, |host| &state.hosts[host.0].rejected))
    }

    /// Those that have been heard lately. It does not allocate.
    pub fn strays(&self, now: Instant) -> impl Iterator<Item = Stray> {
        self.state().strays.iter().filter_map(move |words| {
            let [until, first, second, rest] = words.each_ref().map(|word| word.load(SeqCst));
            let octets = (u128::from(second) << 64 | u128::from(first)).to_le_bytes();
            let [mac @ .., low, high] = rest.to_le_bytes();
            let port = u16::from_le_bytes([low, high]);
            let socket = SocketAddr::new(Ipv6Addr::from(octets).to_canonical(), port);
            (now.as_nanos() < until).then_some(Stray { socket, mac })
        })
    }

    pub fn stray_until(&self) -> Instant {
        Instant::from_nanos(self.state().stray_until.load(SeqCst))
    }

    pub fn last_loss(&self) -> Option<Loss> {
        evidence(&self.state().loss)
    }

    /// How often the kernel skipped a hook because it was already running on that CPU.
    pub fn misses(&self) -> Result<u64> {
        let mut misses = 0;
        for program in &self.programs {
            let mut info = libbpf_sys::bpf_prog_info::default();
            let mut len = size_of_val(&info) as u32;
            let fd = program.as_fd().as_raw_fd();
            // SAFETY: `info` is writable for `len` bytes, and holds no pointer to write through.
            let status = unsafe { libbpf_sys::bpf_prog_get_info_by_fd(fd, &mut info, &mut len) };
            anyhow::ensure!(status == 0, Errno::from_raw(-status));
            misses += info.recursion_misses;
        }
        Ok(misses)
    }
}

fn stamp_time(stamp: &[u8]) -> Instant {
    let last_seen = stamp.first_chunk().expect("a stamp starts with its time");
    Instant::from_nanos(u64::from_ne_bytes(*last_seen))
}

fn evidence(word: &AtomicU64) -> Option<Loss> {
    let word = word.load(SeqCst);
    let cause = match types::why((word & WHY_MASK) as u32) {
        types::why::WHY_NONE => return None,
        types::why::WHY_RING_OVERRUN => LossCause::RingOverrun,
        types::why::WHY_HOOK_MISSED => LossCause::HookMissed,
        types::why::WHY_BACKLOG => LossCause::Backlog,
        why => LossCause::Rejected(rejection(why)),
    };
    let at = Instant::from_nanos(word);
    Some(Loss { at, cause })
}

fn rejection(why: types::why) -> Rejection {
    match why {
        types::why::WHY_VERSION => Rejection::Version,
        types::why::WHY_UNAUTHENTIC => Rejection::Unauthentic,
        types::why::WHY_MISMATCH => Rejection::Mismatch,
        types::why::WHY_STRANGER => Rejection::Stranger,
        types::why::WHY_WRONG_DEVICE => Rejection::WrongDevice,
        types::why::WHY_UNREADABLE => Rejection::Unreadable,
        _ => Rejection::Malformed,
    }
}

/// Tracepoints fire for the whole machine; this number picks out our network namespace.
pub(crate) fn namespace_cookie() -> Result<u64> {
    let socket = std::os::unix::net::UnixDatagram::unbound()?;
    let (mut cookie, mut len) = (0u64, size_of::<u64>() as libc::socklen_t);
    let (level, option) = (libc::SOL_SOCKET, libc::SO_NETNS_COOKIE);
    let value = (&raw mut cookie).cast();
    // SAFETY: `value` is writable for `len` bytes.
    Errno::result(unsafe { libc::getsockopt(socket.as_raw_fd(), level, option, value, &mut len) })
        .context("cannot identify the network namespace; Linux 6.1 or later is needed")?;
    Ok(cookie)
}
