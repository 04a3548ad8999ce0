//! One agent's hooks on the receive and transmit paths, and the stamps that they keep.
//!
//! They are not pinned: a new agent starts with no stamps, and counts silence from its own start.

mod queues;
mod settings;
mod tracepoints;

use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use anyhow::{Context, Result};
use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{MapHandle, ProgramHandle};
use safetimer_protocol::{
    HostIndex, Incarnation, Instant, Loss, LossCause, MAX_HOSTS, MAX_WATCHERS,
};
use zerocopy::{FromBytes, IntoBytes};

use crate::address::from_kernel;
use crate::bpf;
use crate::gate::OwnGates;
use crate::routing::Mac;
use crate::skeleton::hooks::{HooksSkelBuilder, types};
use crate::stack::MAX_LINKS;
use crate::tc::{self, Attached, Hook};
use crate::topology::Attachment;
use queues::rejection;
pub use queues::{Ingress, IngressEvent, Proof, Proofs};
pub use settings::Settings;
pub use tracepoints::Tracepoints;

/// These match `bpf/`.
const WHY_MASK: u64 = 15;
const CHANGING: u64 = u32::MAX as u64;

/// `struct state`, as the kernel and this process share it.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct State {
    arrivals: AtomicU64,
    departures: AtomicU64,
    half_ring: AtomicU64,
    loss: AtomicU64,
    rejected: AtomicU64,
    stray_until: AtomicU64,
    _kernel_only: [AtomicU64; 2],
    links: [[AtomicU64; 2]; MAX_LINKS],
    strays: [[AtomicU64; 4]; MAX_WATCHERS],
    hosts: [HostStamps; MAX_HOSTS],
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct HostStamps {
    last_seen: AtomicU64,
    rejected: AtomicU64,
    hardware_address: AtomicU64,
}

/// A host that sends authentic heartbeats here, which are rejected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stray {
    pub socket: SocketAddr,
    /// Its own, or that of the gateway by which its heartbeats come.
    pub mac: Mac,
}

pub struct Hooks {
    state: &'static State,
    veth: bool,
    several_ports: AtomicBool,
    pub own_gates: OwnGates,
    stamps: MapHandle,
    events: MapHandle,
    proofs: MapHandle,
    /// While these are off, no silence can be proven.
    pub arrivals: Tracepoints,
    /// While these are off, only acknowledgements extend a lease.
    pub departures: Tracepoints,
    at_tc: ProgramHandle,
    /// Tells this agent's filter from others, on a kernel that has no tcx.
    handle: u32,
}

impl Hooks {
    /// Loads the hooks, and attaches every tracepoint, for the calling thread's network namespace. An agent does this
    /// once, so the loaded object is left for the process's exit to free.
    pub fn attach(settings: &Settings<'_>, attachment: &Attachment) -> Result<Self> {
        let veth = attachment.stack.is_veth();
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
        let state: &mut State = zerocopy::transmute_mut!(&mut globals.state);
        let (state, all): (&'static State, _) = (state, &loaded.progs);
        let arrivals = [
            &all.on_poll,
            &all.on_gro,
            &all.on_frags,
            &all.on_list,
            &all.on_receive,
            &all.on_rx,
        ];
        let departures = [
            &all.on_dropped,
            &all.on_consumed,
            &all.on_handed_over,
            &all.on_handover,
        ];
        let handles = |programs: &[&libbpf_rs::ProgramMut<'_>]| {
            let loaded = programs.iter().filter(|it| it.autoload());
            (loaded.map(|it| ProgramHandle::try_from(*it))).collect::<Result<Vec<_>, _>>()
        };
        let hooks = Self {
            state,
            veth,
            several_ports: AtomicBool::default(),
            own_gates: OwnGates(MapHandle::try_from(&loaded.maps.own_gates)?),
            stamps: MapHandle::try_from(&loaded.maps.stamps)?,
            events: MapHandle::try_from(&loaded.maps.events)?,
            proofs: MapHandle::try_from(&loaded.maps.proofs)?,
            arrivals: Tracepoints::new(handles(&arrivals)?, &state.arrivals, CHANGING),
            departures: Tracepoints::new(handles(&departures)?, &state.departures, 0),
            at_tc: ProgramHandle::try_from(&all.safetimer_stamp)?,
            handle: tc::handle_for(settings.cluster.name(settings.cluster.me)),
        };
        hooks.follow(Some(attachment));
        hooks.arrivals.set(true)?;
        hooks.departures.set(true)?;
        Ok(hooks)
    }

    /// Points the hooks at the links that now lead to the address. With none, or with ports whose
    /// frames the loaded hooks cannot prove, nothing is stamped or proven.
    pub fn follow(&self, attachment: Option<&Attachment>) {
        let usable = attachment.filter(|it| it.stack.is_veth() == self.veth);
        let mut words = Vec::new();
        if let Some(Attachment { stack, ring, .. }) = usable {
            self.several_ports.store(stack.ports.len() > 1, SeqCst);
            self.state.half_ring.store(u64::from(ring / 2), SeqCst);
            let part = |index| match stack.active().any(|it| it.index == index) {
                true => types::part::PART_PORT,
                false => types::part::PART_IDLE_PORT,
            };
            let ports = stack.ports.iter().map(|it| (it.index, part(it.index)));
            let uppers = (stack.uppers.iter()).map(|it| (it.index, types::part::PART_UPPER));
            let word =
                |(index, part): (u32, types::part)| u64::from(part.0) << 32 | u64::from(index);
            words.extend(ports.chain(uppers).map(word));
        }
        words.resize(MAX_LINKS, 0);
        for ([listed, queues], word) in self.state.links.iter().zip(words) {
            if listed.swap(word, SeqCst) != word {
                queues.store(0, SeqCst);
            }
        }
    }

    /// A switch that does not know this host's address yet sends a copy of a frame to each port.
    pub fn expects_duplicates(&self) -> bool {
        self.several_ports.load(SeqCst)
    }

    /// Has this port's packets taken in while [`arrivals`](Self::arrivals) are off.
    pub fn stand_in(&self, port: u32) -> Result<Attached> {
        Hook::Ingress(port).hold(self.handle, &self.at_tc)
    }

    pub fn ingress(&self) -> Result<Ingress> {
        Ingress::new(&self.events)
    }

    pub fn proofs(&self) -> Result<Proofs> {
        Proofs::new(&self.proofs)
    }

    /// A stamp that cannot be read counts as one made now.
    pub fn last_seen(&self, id: Incarnation) -> Instant {
        match bpf::read::<types::stamp>(&self.stamps, id.0) {
            Ok(stamp) => Instant::from_nanos(stamp.map_or(0, |it| it.last_seen)),
            Err(_) => crate::clock::now(),
        }
    }

    /// Frees the stamp of an incarnation that is dead.
    pub fn forget(&self, id: Incarnation) {
        bpf::remove(&self.stamps, id.0);
    }

    /// Frees the stamps of sessions, and of incarnations that the agent never learned of.
    pub fn forget_before(&self, time: Instant) {
        for key in bpf::keys::<u64>(&self.stamps) {
            // A stamp of zero is being filled in right now.
            if let Ok(Some(stamp)) = bpf::read::<types::stamp>(&self.stamps, key)
                && (1..time.as_nanos()).contains(&stamp.last_seen)
            {
                bpf::remove(&self.stamps, key);
            }
        }
    }

    pub fn host_last_seen(&self, host: HostIndex) -> Instant {
        Instant::from_nanos(self.state.hosts[host.0].last_seen.load(SeqCst))
    }

    /// Where the host's own heartbeats say that it listens.
    pub fn hardware_address(&self, host: HostIndex) -> Option<[u8; 6]> {
        let word = self.state.hosts[host.0].hardware_address.load(SeqCst);
        word.to_le_bytes()
            .first_chunk()
            .copied()
            .filter(|_| word != 0)
    }

    pub fn last_rejected(&self, host: Option<HostIndex>) -> Option<Loss> {
        let state = self.state;
        evidence(host.map_or(&state.rejected, |host| &state.hosts[host.0].rejected))
    }

    /// Those that have been heard lately. It does not allocate.
    pub fn strays(&self, now: Instant) -> impl Iterator<Item = Stray> {
        self.state.strays.iter().filter_map(move |words| {
            let [until, first, second, rest] = words.each_ref().map(|word| word.load(SeqCst));
            let [mac @ .., low, high] = rest.to_le_bytes();
            let port = u16::from_le_bytes([low, high]);
            let socket = SocketAddr::new(from_kernel([first, second]), port);
            (now.as_nanos() < until).then_some(Stray { socket, mac })
        })
    }

    pub fn stray_until(&self) -> Instant {
        Instant::from_nanos(self.state.stray_until.load(SeqCst))
    }

    pub fn last_loss(&self) -> Option<Loss> {
        evidence(&self.state.loss)
    }

    /// How often the kernel skipped a hook because it was already running on that CPU.
    pub fn misses(&self) -> Result<u64> {
        self.arrivals.misses()
    }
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
