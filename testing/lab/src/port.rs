//! Sending raw frames out of one interface, and seeing which queue they take.

use std::os::fd::{AsRawFd, OwnedFd};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::ifaddrs::getifaddrs;
use nix::libc::{BPF_A, BPF_ABS, BPF_ADD, BPF_ALU, BPF_LD, BPF_RET, SKF_AD_OFF, SKF_AD_QUEUE};
use nix::sys::socket::{
    AddressFamily, LinkAddr, MsgFlags, SockFlag, SockProtocol, SockType, recv, sendto, setsockopt,
    socket, sockopt,
};
use socket2::{SockFilter, SockRef};

use crate::Node;

/// An experimental EtherType, for frames that the lab sends for its own ends. Captures omit them.
pub(crate) const LAB_ETHER_TYPE: [u8; 2] = [0x88, 0xb6];

#[derive(Debug)]
pub(crate) struct Port {
    socket: OwnedFd,
    address: LinkAddr,
}

impl Port {
    pub fn open(node: &Node, device: &str) -> Result<Self> {
        node.enter(|| {
            let address = getifaddrs()?
                .filter(|entry| entry.interface_name == device)
                .find_map(|entry| entry.address?.as_link_addr().copied())
                .with_context(|| format!("{} has no {device}", node.name()))?;
            let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
            let socket = socket(AddressFamily::Packet, SockType::Raw, flags, None)?;
            // Frames that wait in a stalled ring still count against their sender.
            setsockopt(&socket, sockopt::SndBufForce, &(64 << 20))?;
            Ok(Self { socket, address })
        })
    }

    pub fn address(&self) -> LinkAddr {
        self.address
    }

    pub fn index(&self) -> usize {
        self.address.ifindex()
    }

    /// Returns false if the frame was dropped at once, as by a full ring.
    pub fn send(&self, frame: &[u8]) -> Result<bool> {
        match sendto(
            self.socket.as_raw_fd(),
            frame,
            &self.address,
            MsgFlags::empty(),
        ) {
            Ok(_) => Ok(true),
            Err(Errno::ENOBUFS) => Ok(false),
            Err(errno) => Err(errno).context("cannot send a frame"),
        }
    }

    /// Sends a frame to the interface's own MAC address, which a bridge passes to nobody.
    pub fn send_to_self(&self, payload: &[u8]) -> Result<bool> {
        let mac = self.address.addr().unwrap_or_default();
        self.send(&[&mac[..], &mac, &LAB_ETHER_TYPE, payload].concat())
    }
}

/// Tells which transmit queue a frame was sent on.
pub(crate) struct QueueTap(OwnedFd);

impl QueueTap {
    /// Enough to tell frames apart by their UDP ports.
    const HEADERS: usize = 64;
    /// Leaves room to count the most queues that a lab can have.
    pub const SHORTEST_FRAME: usize = Self::HEADERS + 64;

    pub fn open(node: &Node) -> Result<Self> {
        node.enter(|| {
            let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
            let socket = socket(
                AddressFamily::Packet,
                SockType::Raw,
                flags,
                SockProtocol::EthAll,
            )?;
            setsockopt(&socket, sockopt::RcvBufForce, &(64 << 20))?;
            // A filter can say only how much to keep, so the length carries the queue's number.
            SockRef::from(&socket).attach_filter(&[
                SockFilter::new(
                    (BPF_LD | BPF_ABS) as u16,
                    0,
                    0,
                    (SKF_AD_OFF + SKF_AD_QUEUE) as u32,
                ),
                SockFilter::new((BPF_ALU | BPF_ADD) as u16, 0, 0, Self::HEADERS as u32),
                SockFilter::new((BPF_RET | BPF_A) as u16, 0, 0, 0),
            ])?;
            Ok(Self(socket))
        })
    }

    /// The queue of `frame`, which has just been sent.
    pub fn queue_of(&self, frame: &[u8]) -> Result<usize> {
        let mut buffer = [0; Self::SHORTEST_FRAME];
        loop {
            let length = recv(self.0.as_raw_fd(), &mut buffer, MsgFlags::empty())
                .context("a probe did not leave the switch; is the host unplugged?")?;
            if buffer[..length].starts_with(&frame[..Self::HEADERS]) {
                return Ok(length - Self::HEADERS);
            }
        }
    }
}
