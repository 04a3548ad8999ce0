//! A UDP socket that carries messages, and never blocks.

use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, ppoll};
use safetimer_lab::now;

use super::Message;

pub struct Endpoint(UdpSocket);

impl Endpoint {
    pub fn bind(address: IpAddr, port: u16) -> Result<Self> {
        let socket = UdpSocket::bind((address, port))
            .with_context(|| format!("cannot bind {address}:{port}"))?;
        socket.set_nonblocking(true)?;
        Ok(Self(socket))
    }

    /// Like a service that knows nothing of gates, it takes a refusal for a lost packet.
    pub fn send(&self, to: impl Into<SocketAddr>, message: Message) {
        let bytes = serde_json::to_vec(&message).expect("messages have no maps");
        let _lost = self.0.send_to(&bytes, to.into());
    }

    pub fn receive(&self) -> Option<(SocketAddr, Message)> {
        let mut bytes = [0; 512];
        let (length, from) = self.0.recv_from(&mut bytes).ok()?;
        Some((from, Message::decode(&bytes[..length])?))
    }

    /// Returns when one of them may have a message, or at the deadline.
    pub fn wait<const N: usize>(endpoints: [&Self; N], deadline: Duration) {
        let mut fds = endpoints.map(|it| PollFd::new(it.0.as_fd(), PollFlags::POLLIN));
        let _interrupted = ppoll(&mut fds, Some(deadline.saturating_sub(now()).into()), None);
    }
}
