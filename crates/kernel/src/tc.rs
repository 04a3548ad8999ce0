//! Puts a program first on a link: with tcx, or before Linux 6.6 as a filter at the first priority
//! of a clsact qdisc.

use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::sync::LazyLock;

use anyhow::{Context, Result};
use libbpf_rs::libbpf_sys::{self, BPF_F_BEFORE, BPF_TCX_EGRESS, BPF_TCX_INGRESS};
use libbpf_rs::{Program, ProgramHandle};
use netlink_packet_core::{NLM_F_CREATE, NLM_F_DUMP};
use netlink_packet_route::RouteNetlinkMessage as Message;
use netlink_packet_route::tc::{
    TcAttribute, TcBpfFlags, TcFilterBpfOption as Bpf, TcHandle, TcMessage, TcOption,
    TcU32OptionFlags,
};
use nix::net::if_::{if_indextoname, if_nameindex};
use safetimer_protocol::Name;

use crate::bpf::{checked, must_do_without};
use crate::netlink::request;

pub(crate) const LOOPBACK: Hook = Hook::Egress(1);
pub(crate) const UNSUPPORTED: &str =
    "cannot attach to tc; the kernel needs tcx, or clsact and cls_bpf";

const FIRST_PRIORITY: u32 = 1;
/// The kernel's limit for tcx.
const MAX_PROGRAMS: usize = 64;

static HAS_TCX: LazyLock<bool> =
    LazyLock::new(|| !must_do_without("tcx") && LOOPBACK.list_tcx().is_ok());

/// One direction of the link that has this index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    Ingress(u32),
    Egress(u32),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    /// Zero for a filter that is not eBPF.
    pub program: u32,
    /// Zero under tcx.
    handle: u32,
}

/// Dropping it detaches the program.
pub enum Attached {
    Link(OwnedFd),
    /// Unlike a link, it outlives a process that is killed.
    Filter(Hook, u32),
}

impl Drop for Attached {
    fn drop(&mut self) {
        if let Self::Filter(hook, handle) = self {
            let _gone_with_its_link = hook.remove_filter(*handle);
        }
    }
}

impl Hook {
    /// In the order in which they run.
    pub(crate) fn list(self) -> io::Result<Vec<Entry>> {
        match *HAS_TCX {
            true => self.list_tcx(),
            false => self.list_filters(),
        }
    }

    /// Nothing but the hook holds the program, so it outlives this process.
    pub(crate) fn attach(self, program: &ProgramHandle) -> io::Result<()> {
        if !*HAS_TCX {
            return self.add_filter(0, program);
        }
        let (fd, (link, kind)) = (program.as_fd().as_raw_fd(), self.tcx());
        // SAFETY: the call takes only integers.
        checked(unsafe { libbpf_sys::bpf_prog_attach(fd, link, kind, BPF_F_BEFORE) }).map(drop)
    }

    pub(crate) fn detach(self, entry: Entry) -> io::Result<()> {
        if !*HAS_TCX {
            return self.remove_filter(entry.handle);
        }
        let program = Program::fd_from_id(entry.program).map_err(io::Error::other)?;
        let (link, kind) = self.tcx();
        // SAFETY: the call takes only integers.
        checked(unsafe { libbpf_sys::bpf_prog_detach2(program.as_raw_fd(), link, kind) }).map(drop)
    }

    /// For as long as the result lives. It takes tcx, and displaces nothing.
    pub(crate) fn link(self, program: &ProgramHandle) -> Option<Attached> {
        let options = libbpf_sys::bpf_link_create_opts {
            sz: size_of::<libbpf_sys::bpf_link_create_opts>() as _,
            flags: BPF_F_BEFORE,
            ..Default::default()
        };
        let (fd, (link, kind)) = (program.as_fd().as_raw_fd(), self.tcx());
        // SAFETY: `options` is valid for the call, and says how large it is.
        let create = || checked(unsafe { libbpf_sys::bpf_link_create(fd, link, kind, &options) });
        let fd = HAS_TCX.then(create)?.ok()?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        Some(Attached::Link(unsafe { OwnedFd::from_raw_fd(fd) }))
    }

    /// Like [`link`](Self::link), or without tcx as a filter with this handle.
    pub(crate) fn hold(self, handle: u32, program: &ProgramHandle) -> Result<Attached> {
        if let Some(attached) = self.link(program) {
            return Ok(attached);
        }
        self.add_filter(handle, program).context(UNSUPPORTED)?;
        Ok(Attached::Filter(self, handle))
    }

    /// Puts a program in another's place. Unlike the rest, it does not keep the network lock for a
    /// grace period.
    pub(crate) fn replace(self, old: Entry, new: &ProgramHandle) -> io::Result<()> {
        if !*HAS_TCX {
            return self.add_filter(old.handle, new);
        }
        let old = Program::fd_from_id(old.program).map_err(io::Error::other)?;
        let mut options = libbpf_sys::bpf_prog_attach_opts {
            sz: size_of::<libbpf_sys::bpf_prog_attach_opts>() as _,
            flags: libbpf_sys::BPF_F_REPLACE,
            ..Default::default()
        };
        options.__bindgen_anon_1.replace_prog_fd = old.as_raw_fd();
        let (fd, (link, kind)) = (new.as_fd().as_raw_fd(), self.tcx());
        // SAFETY: `options` is valid for the call, and says how large it is.
        checked(unsafe { libbpf_sys::bpf_prog_attach_opts(fd, link, kind, &options) }).map(drop)
    }

    /// Replaces the filter that has this handle. With zero, it adds one, which runs first.
    pub(crate) fn add_filter(self, handle: u32, program: &ProgramHandle) -> io::Result<()> {
        let mut filter = self.filter(handle);
        let mut qdisc = TcMessage::with_index(filter.header.index);
        qdisc.header.parent = TcHandle::CLSACT;
        qdisc.header.handle.major = TcHandle::CLSACT.major;
        qdisc.attributes = vec![TcAttribute::Kind("clsact".into())];
        let created = request(Message::NewQueueDiscipline(qdisc), NLM_F_CREATE);
        // That fails on an `ingress` qdisc, which takes any filter and runs it on ingress.
        if let Self::Egress(_) = self {
            created?;
        }
        let options = [
            Bpf::ProgFd(program.as_fd().as_raw_fd() as u32),
            Bpf::ProgName(program.name().to_string_lossy().into()),
            Bpf::Flags(TcBpfFlags::DirectAction),
            Bpf::FlagsGeneric(TcU32OptionFlags::SkipHw),
        ];
        (filter.attributes).push(TcAttribute::Options(options.map(TcOption::Bpf).into()));
        request(Message::NewTrafficFilter(filter), NLM_F_CREATE).map(drop)
    }

    /// The qdisc stays, because others may have come to use it.
    pub(crate) fn remove_filter(self, handle: u32) -> io::Result<()> {
        request(Message::DelTrafficFilter(self.filter(handle)), 0).map(drop)
    }

    fn list_tcx(self) -> io::Result<Vec<Entry>> {
        let (mut ids, mut count, mut flags) = ([0; MAX_PROGRAMS], MAX_PROGRAMS as u32, 0);
        let ((link, kind), list) = (self.tcx(), ids.as_mut_ptr());
        // SAFETY: `list` is writable for `count` ids.
        checked(unsafe {
            libbpf_sys::bpf_prog_query(link, kind, 0, &mut flags, list, &mut count)
        })?;
        let ids = ids.into_iter().take(count as usize);
        Ok(ids.map(|program| Entry { program, handle: 0 }).collect())
    }

    fn list_filters(self) -> io::Result<Vec<Entry>> {
        let entry = |reply| {
            let Message::NewTrafficFilter(filter) = reply else {
                return None;
            };
            let options = filter.attributes.iter().find_map(|found| match found {
                TcAttribute::Options(options) => Some(options),
                _ => None,
            });
            let program = options?.iter().find_map(|found| match found {
                TcOption::Bpf(Bpf::ProgId(id)) => Some(*id),
                _ => None,
            });
            let (program, handle) = (program.unwrap_or(0), filter.header.handle.into());
            Some(Entry { program, handle })
        };
        let replies = request(Message::GetTrafficFilter(self.filter(0)), NLM_F_DUMP)?;
        Ok(replies.into_iter().filter_map(entry).collect())
    }

    fn tcx(self) -> (i32, libbpf_sys::bpf_attach_type) {
        match self {
            Self::Ingress(link) => (link as i32, BPF_TCX_INGRESS),
            Self::Egress(link) => (link as i32, BPF_TCX_EGRESS),
        }
    }

    fn filter(self, handle: u32) -> TcMessage {
        let (link, minor) = match self {
            Self::Ingress(link) => (link, TcHandle::MIN_INGRESS),
            Self::Egress(link) => (link, TcHandle::MIN_EGRESS),
        };
        let (mut filter, major) = (TcMessage::with_index(link as i32), TcHandle::CLSACT.major);
        filter.header.handle = handle.into();
        filter.header.parent = TcHandle { major, minor };
        filter.header.info = FIRST_PRIORITY << 16 | u32::from((libc::ETH_P_ALL as u16).to_be());
        filter.attributes = vec![TcAttribute::Kind("bpf".into()), TcAttribute::Chain(0)];
        filter
    }
}

/// That of the filter through which this host's agent takes packets in, under either rule.
pub(crate) fn handle_for(host: Name) -> u32 {
    (host.fingerprint() as u32).max(1)
}

/// On a kernel that has no tcx, that filter outlives an agent that is killed, and goes on working.
pub fn remove_agents_filters(host: Name) -> Result<()> {
    for link in &if_nameindex().context("cannot list this host's interfaces")? {
        let _there_was_none = Hook::Ingress(link.index()).remove_filter(handle_for(host));
    }
    Ok(())
}

/// A failure on one link does not skip the rest.
pub(crate) fn for_each_egress(verb: &str, mut work: impl FnMut(Hook) -> Result<()>) -> Result<()> {
    let mut outcome = Ok(());
    for link in &if_nameindex().context("cannot list this host's interfaces")? {
        // A link can go, or have its hook changed, in the middle of the work.
        let hook = Hook::Egress(link.index());
        let done = work(hook).or_else(|_| work(hook));
        let has_gone = || if_indextoname(link.index()) == Err(nix::errno::Errno::ENXIO);
        if done.is_err() && !has_gone() {
            let name = link.name().to_string_lossy();
            outcome = done.with_context(|| format!("cannot {verb} the interface {name}"));
        }
    }
    outcome
}
