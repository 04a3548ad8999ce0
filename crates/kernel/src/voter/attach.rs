//! Puts a program first on a link's tc ingress, for as long as a guard lives.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use anyhow::{Context, Result};
use libbpf_rs::libbpf_sys;

use crate::clsact::Side;
use crate::fence::must_do_without;

/// Dropping it detaches the program.
pub struct Attached {
    _link: Option<OwnedFd>,
    filter: Option<(Side, u32)>,
}

impl Attached {
    pub(super) fn with_tcx(program: BorrowedFd<'_>, link: u32) -> Option<Self> {
        let options = libbpf_sys::bpf_link_create_opts {
            sz: size_of::<libbpf_sys::bpf_link_create_opts>() as _,
            flags: libbpf_sys::BPF_F_BEFORE,
            ..Default::default()
        };
        let (fd, kind) = (program.as_raw_fd(), libbpf_sys::BPF_TCX_INGRESS);
        // SAFETY: `options` is valid for the call, and says how large it is.
        let create = || unsafe { libbpf_sys::bpf_link_create(fd, link as i32, kind, &options) };
        let tcx = (!must_do_without("tcx"))
            .then(create)
            .filter(|fd| *fd >= 0)?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        let _link = Some(unsafe { OwnedFd::from_raw_fd(tcx) });
        Some(Self {
            _link,
            filter: None,
        })
    }

    /// `handle` tells this agent's filter from others, on a kernel that has no tcx.
    pub(super) fn new(program: BorrowedFd<'_>, link: u32, handle: u32) -> Result<Self> {
        if let Some(attached) = Self::with_tcx(program, link) {
            return Ok(attached);
        }
        let side = Side::ingress(link);
        let attached = side.attach(handle, program, "safetimer_voter");
        attached.context("cannot attach to tc; the kernel needs tcx, or clsact and cls_bpf")?;
        Ok(Self {
            _link: None,
            filter: Some((side, handle)),
        })
    }

    /// Unlike a tcx link, a filter outlives an agent that is killed, and goes on voting.
    pub(super) fn remove_leftover(link: u32, handle: u32) {
        let _there_was_none = Side::ingress(link).detach(handle);
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        if let Some((side, handle)) = self.filter {
            let _gone_with_its_link = side.detach(handle);
        }
    }
}
