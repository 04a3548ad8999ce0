//! The switch's socket for beacons. No fault comes between a host and it.
//!
//! A capture of the whole wire has ten times the frames, and falls behind on a busy machine.

use std::io::IoSliceMut;
use std::net::UdpSocket;
use std::os::fd::AsRawFd;
use std::time::Duration;

use anyhow::{Result, bail};
use nix::errno::Errno;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, setsockopt, sockopt};
use safetimer_lab::Node;

use crate::register::{BEACON_PORT, Message};

/// About a minute of beacons.
const BUFFER: usize = 32 << 20;
const WAIT: Duration = Duration::from_millis(20);

pub struct Listener(UdpSocket);

impl Listener {
    pub fn open(switch: &Node) -> Result<Self> {
        let socket = switch.enter(|| Ok(UdpSocket::bind((switch.address(), BEACON_PORT))?))?;
        setsockopt(&socket, sockopt::RcvBufForce, &BUFFER)?;
        setsockopt(&socket, sockopt::RxqOvfl, &1)?;
        socket.set_read_timeout(Some(WAIT))?;
        Ok(Self(socket))
    }

    /// Gives `None` after a short silence. It fails rather than miss a beacon.
    pub fn receive(&self) -> Result<Option<Message>> {
        let (mut bytes, mut control) = ([0; 512], nix::cmsg_space!(u32));
        let mut slices = [IoSliceMut::new(&mut bytes)];
        let fd = self.0.as_raw_fd();
        let received = match recvmsg::<()>(fd, &mut slices, Some(&mut control), MsgFlags::empty()) {
            Err(Errno::EAGAIN | Errno::EINTR) => return Ok(None),
            result => result?,
        };
        for item in received.cmsgs()? {
            if let ControlMessageOwned::RxqOvfl(drops @ 1..) = item {
                bail!("the checks fell behind, and missed {drops} beacons");
            }
        }
        let length = received.bytes;
        Ok(Message::decode(&bytes[..length]))
    }
}
