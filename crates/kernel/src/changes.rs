//! Tells when a link or an address of this network namespace changes.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use netlink_sys::protocols::NETLINK_ROUTE;
use netlink_sys::{Socket, SocketAddr};

/// Readable after a change. It does not say which: the caller looks at everything again.
pub struct Changes(Socket);

impl Changes {
    pub fn subscribe() -> io::Result<Self> {
        Self::of(0)
    }

    /// Also readable for routes. [`acknowledge`](Self::acknowledge) says whether that matters.
    pub fn with_routes() -> io::Result<Self> {
        Self::of(libc::RTMGRP_IPV4_ROUTE | libc::RTMGRP_IPV6_ROUTE)
    }

    fn of(more: i32) -> io::Result<Self> {
        let groups = more | libc::RTMGRP_LINK | libc::RTMGRP_IPV4_IFADDR | libc::RTMGRP_IPV6_IFADDR;
        let mut socket = Socket::new(NETLINK_ROUTE)?;
        socket.bind(&SocketAddr::new(0, groups as u32))?;
        socket.set_non_blocking(true)?;
        Ok(Self(socket))
    }

    /// Call it before looking, so that no change is missed. Returns false if only routes other than a
    /// default were added, or a routing daemon's own were deleted.
    pub fn acknowledge(&self) -> bool {
        const PREFIX: usize = 17;
        const PROTOCOL: usize = 21;
        let mut matters = false;
        for _ in 0..4096 {
            let mut start = [0; 32];
            let read = self.0.recv(&mut &mut start[..], 0);
            if read.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
                break;
            }
            matters |= match u16::from_ne_bytes([start[4], start[5]]) {
                libc::RTM_NEWROUTE => start[PREFIX] == 0,
                libc::RTM_DELROUTE => start[PROTOCOL] <= libc::RTPROT_STATIC,
                _ => true,
            };
        }
        matters
    }
}

impl AsFd for Changes {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
