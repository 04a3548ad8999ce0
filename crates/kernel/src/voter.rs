//! The kernel's side of the `quorum` rule: the slots, and the hook that answers from them.
//!
//! The slots are not pinned. A new agent starts with none, and grants nothing until every lease
//! that the last one may have backed has lapsed.
//! In an upgrade, the new agent shares the old one's maps.

use std::mem::MaybeUninit;
use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use anyhow::{Context, Result};
use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{MapHandle, ProgramHandle, libbpf_sys};
use safetimer_protocol::wire::{MAX_PACKET, SlotKey};
use safetimer_protocol::{Admission, Instant, Name};
use zerocopy::{transmute, transmute_mut};

use crate::address::octets;
use crate::bpf;
use crate::gate::OwnGates;
use crate::hooks::{Ingress, Proofs, Settings};
use crate::skeleton::voter::{VoterSkelBuilder, types};
use crate::tc::{self, Attached, Hook};

/// The version of the maps in [`Voter::memory`], and of what their contents mean.
pub const LAYOUT: u32 = 3;

/// What precedes the packet in the buffer of `on_socket`.
const PREFIX: usize = 32;
/// One more than fits, so that a packet which is too long is still too long.
const BUFFER: usize = PREFIX + MAX_PACKET + 1;

pub struct Voter {
    pub own_gates: OwnGates,
    on_link: ProgramHandle,
    on_socket: OwnedFd,
    slots: MapHandle,
    sequences: MapHandle,
    successor: MapHandle,
    peers: MapHandle,
    rank: u64,
    events: MapHandle,
    acks: MapHandle,
    lost_at: &'static AtomicU64,
    dormant: &'static AtomicU64,
    hold: &'static AtomicU64,
    open: &'static AtomicU64,
    joint: &'static AtomicU64,
    known: &'static [AtomicU64; 4],
    name: Name,
}

impl Voter {
    /// Loads the programs, which grant nothing until [`admit`](Self::admit) and [`begin`](Self::begin).
    /// An agent does this once, so the loaded object is left for the process's exit to free.
    pub fn load(settings: &Settings<'_>) -> Result<Self> {
        Self::load_with(settings, None)
    }

    /// Loads the programs over another agent's [`memory`](Self::memory). They leave every packet to
    /// that agent's until [`wake`](Self::wake).
    pub fn load_beside(settings: &Settings<'_>, memory: [OwnedFd; 3]) -> Result<Self> {
        Self::load_with(settings, Some(memory))
    }

    fn load_with(settings: &Settings<'_>, memory: Option<[OwnedFd; 3]>) -> Result<Self> {
        let cluster = settings.cluster;
        let object = Box::leak(Box::new(MaybeUninit::uninit()));
        let mut open = VoterSkelBuilder::default().open(object)?;
        let constants = open.maps.rodata_data.as_mut().expect("it has settings");
        // Both types are generated from the one `struct settings`.
        constants.settings = transmute!(settings.for_kernel(false)?);
        constants.settings.ipsec = has_ipsec().into();
        let name: Name = cluster.name(cluster.me);
        let longest = cluster.generations().map(|it| it.timing.timeout).max();
        constants.terms = types::terms {
            fingerprint: name.fingerprint(),
            life: Self::slot_life(longest.unwrap_or_default()).as_nanos() as u64,
        };
        let rank = match &memory {
            Some([.., successor]) => {
                let id = libbpf_rs::MapInfo::new(successor.as_fd())?.info.id;
                bpf::read::<u64>(&MapHandle::from_map_id(id)?, 0u32)?.unwrap_or(0) + 1
            }
            None => 0,
        };
        constants.rank = rank;
        let addresses = settings.addresses.iter().flatten().count();
        open.maps.peers.set_max_entries(addresses as u32)?;
        if let Some([slots, sequences, successor]) = &memory {
            open.maps.successor.reuse_fd(successor.as_fd())?;
            open.maps.slots.reuse_fd(slots.as_fd())?;
            open.maps.sequences.reuse_fd(sequences.as_fd())?;
        }
        let loaded = open.load().context(
            "cannot load the eBPF voter; it needs Linux 6.1 or later with CONFIG_NET_CLS_BPF",
        )?;
        let loaded = Box::leak(Box::new(loaded));
        settings.fill_peers(&loaded.maps.peers)?;
        let globals = loaded.maps.bss_data.take().expect("it has state");
        globals.lost_at = Instant::NEVER.as_nanos();
        globals.dormant = memory.is_some().into();
        let lost_at: &mut AtomicU64 = transmute_mut!(&mut globals.lost_at);
        let dormant: &mut AtomicU64 = transmute_mut!(&mut globals.dormant);
        let hold: &mut AtomicU64 = transmute_mut!(&mut globals.slot_hold);
        let open: &mut AtomicU64 = transmute_mut!(&mut globals.ballot_open);
        let joint: &mut AtomicU64 = transmute_mut!(&mut globals.ballot_joint);
        let known: &mut [AtomicU64; 4] = transmute_mut!(&mut globals.known_marks);
        Ok(Self {
            hold,
            open,
            joint,
            known,
            rank,
            successor: MapHandle::try_from(&loaded.maps.successor)?,
            peers: MapHandle::try_from(&loaded.maps.peers)?,
            on_link: ProgramHandle::try_from(&loaded.progs.safetimer_voter)?,
            on_socket: loaded.progs.on_socket.as_fd().try_clone_to_owned()?,
            own_gates: OwnGates(MapHandle::try_from(&loaded.maps.own_gates)?),
            slots: MapHandle::try_from(&loaded.maps.slots)?,
            sequences: MapHandle::try_from(&loaded.maps.sequences)?,
            events: MapHandle::try_from(&loaded.maps.events)?,
            acks: MapHandle::try_from(&loaded.maps.acks)?,
            lost_at,
            dormant,
            name,
        })
    }

    /// The silence after which a slot may be forgotten, if its occupant cannot resume.
    pub fn slot_life(timeout: Duration) -> Duration {
        (timeout * 4).max(Duration::from_secs(60))
    }

    /// Silences any earlier agent's voter, and starts to count from now plus `extra`. Returns that
    /// time. The caller holds the agent's port.
    pub fn begin(&self, extra: Duration) -> Result<Instant> {
        tc::remove_agents_filters(self.name)?;
        let lost_at = crate::clock::now() + extra;
        self.lost_at.store(lost_at.as_nanos(), SeqCst);
        Ok(lost_at)
    }

    /// The maps that hold what this host has promised.
    pub fn memory(&self) -> [BorrowedFd<'_>; 3] {
        [&self.slots, &self.sequences, &self.successor].map(AsFd::as_fd)
    }

    /// From its return on, only these labels are answered. It makes no system call.
    pub fn admit(&self, admission: Admission) {
        let hold = (admission.timing).map_or(u64::MAX, |it| it.hold().as_nanos() as u64);
        // No label is ever answered with a shorter hold than its own.
        self.hold.fetch_max(hold, SeqCst);
        self.joint.store(admission.ballot.joint, SeqCst);
        self.open.store(admission.ballot.open, SeqCst);
        self.hold.store(hold, SeqCst);
        for (word, mark) in self.known.iter().zip(admission.known) {
            word.store(mark, SeqCst);
        }
    }

    /// Silences the voter of the agent that this one has replaced, which may be slow to exit.
    pub fn supersede(&self) -> Result<()> {
        bpf::write(&self.successor, 0u32, self.rank)
    }

    /// When a good packet last came from this address of another host.
    pub fn heard_from(&self, address: IpAddr) -> Option<Instant> {
        let [_, _, heard]: [u64; 3] = bpf::read(&self.peers, octets(address)).ok()??;
        (heard != 0).then_some(Instant::from_nanos(heard))
    }

    /// From when a slot that is not in the map counts as silent.
    pub fn lost_at(&self) -> Instant {
        Instant::from_nanos(self.lost_at.load(SeqCst))
    }

    /// Starts to answer in place of the agent whose [`lost_at`](Self::lost_at) this is. It makes no
    /// system call.
    pub fn wake(&self, lost_at: Instant) {
        self.lost_at.store(lost_at.as_nanos(), SeqCst);
        self.dormant.store(0, SeqCst);
    }

    /// Like [`attach`](Self::attach), but only if that displaces no other agent's voter.
    pub fn attach_beside(&self, link: u32) -> Option<Attached> {
        Hook::Ingress(link).link(&self.on_link)
    }

    /// Answers from inside the kernel on this Ethernet link.
    pub fn attach(&self, link: u32) -> Result<Attached> {
        Hook::Ingress(link).hold(tc::handle_for(self.name), &self.on_link)
    }

    pub fn ingress(&self) -> Result<Ingress> {
        Ingress::new(&self.events)
    }

    pub fn acks(&self) -> Result<Proofs> {
        Proofs::new(&self.acks)
    }

    /// Treats a packet as the hook would, and gives `reply` any answer that has to be sent. Answers
    /// to this host's own packets go to its queues. Returns whether the packet was good. It does not
    /// allocate.
    pub fn submit(&self, source: IpAddr, packet: &[u8], reply: impl FnOnce(&[u8])) -> bool {
        let (mut input, mut output) = ([0; BUFFER], [0; BUFFER]);
        let len = BUFFER.min(PREFIX + packet.len());
        input[PREFIX / 2..PREFIX].copy_from_slice(&octets(source));
        input[PREFIX..len].copy_from_slice(&packet[..len - PREFIX]);
        let mut options = libbpf_sys::bpf_test_run_opts {
            sz: size_of::<libbpf_sys::bpf_test_run_opts>() as _,
            data_in: input.as_ptr().cast(),
            data_size_in: len as u32,
            data_out: output.as_mut_ptr().cast(),
            data_size_out: BUFFER as u32,
            ..Default::default()
        };
        let program = self.on_socket.as_raw_fd();
        // SAFETY: both buffers are valid for the sizes given.
        let status = unsafe { libbpf_sys::bpf_prog_test_run_opts(program, &mut options) };
        if status == 0 && options.retval == types::outcome::OUTCOME_ANSWERED.0 {
            reply(&output[PREFIX..len]);
        }
        status == 0 && options.retval != types::outcome::OUTCOME_REJECTED.0
    }

    pub fn slot_keys(&self) -> Vec<SlotKey> {
        bpf::keys(&self.slots).into_iter().map(SlotKey).collect()
    }
}

/// A kernel without it lacks the helper, and would refuse a program that can reach the call.
fn has_ipsec() -> bool {
    let helper = libbpf_sys::BPF_FUNC_skb_get_xfrm_state;
    libbpf_rs::ProgramType::SchedCls
        .is_helper_supported(helper)
        .unwrap_or(false)
}
