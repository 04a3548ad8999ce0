//! A link's egress hook: tcx, or before Linux 6.6 the first priority of a clsact qdisc.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use libbpf_rs::libbpf_sys::{self, BPF_F_BEFORE, BPF_TCX_EGRESS};
use libbpf_rs::{Program, ProgramHandle};

use super::{checked, must_do_without};
use crate::clsact::{Attached, Side};

pub const LOOPBACK: u32 = 1;
/// The kernel's limit for tcx.
const MAX_PROGRAMS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    Tcx,
    Clsact,
}

impl Hook {
    pub fn choose() -> Self {
        if must_do_without("tcx") || Self::Tcx.list(LOOPBACK).is_err() {
            return Self::Clsact;
        }
        Self::Tcx
    }

    /// In the order in which they run.
    pub fn list(self, link: u32) -> io::Result<Vec<Attached>> {
        match self {
            Self::Tcx => list_tcx(link),
            Self::Clsact => Side::egress(link).list(),
        }
    }

    pub fn attach_first(self, link: u32, program: &ProgramHandle) -> io::Result<()> {
        let fd = program.as_fd().as_raw_fd();
        if self == Self::Tcx {
            // SAFETY: the call takes only integers.
            return checked(unsafe {
                libbpf_sys::bpf_prog_attach(fd, link as i32, BPF_TCX_EGRESS, BPF_F_BEFORE)
            });
        }
        Side::egress(link).attach(0, program.as_fd(), &program.name().to_string_lossy())
    }

    pub fn detach(self, link: u32, attached: Attached) -> io::Result<()> {
        if self == Self::Tcx {
            let program = Program::fd_from_id(attached.program).map_err(io::Error::other)?;
            // SAFETY: the call takes only integers.
            return checked(unsafe {
                libbpf_sys::bpf_prog_detach2(program.as_raw_fd(), link as i32, BPF_TCX_EGRESS)
            });
        }
        Side::egress(link).detach(attached.handle)
    }
}

fn list_tcx(link: u32) -> io::Result<Vec<Attached>> {
    let (mut ids, mut count, mut flags) = ([0; MAX_PROGRAMS], MAX_PROGRAMS as u32, 0);
    let (link, list) = (link as i32, ids.as_mut_ptr());
    // SAFETY: `list` is writable for `count` ids.
    checked(unsafe {
        libbpf_sys::bpf_prog_query(link, BPF_TCX_EGRESS, 0, &mut flags, list, &mut count)
    })?;
    let ids = ids.into_iter().take(count as usize);
    Ok(ids.map(|program| Attached { program, handle: 0 }).collect())
}
