//! A second watcher, for the majority that a verdict needs. It hears no member and the third is
//! down, so the real watcher's kernel alone stands between each member and `dead`.

use std::net::UdpSocket;

use anyhow::Result;
use safetimer_agent::config::Config;
use safetimer_kernel::clock::now;
use safetimer_protocol::wire::{Kind, MAX_PACKET, Packet};
use safetimer_protocol::{HostIndex, Key, Slots};

const PLACE: HostIndex = HostIndex(1);

pub struct StandIn {
    slots: Slots,
    key: Key,
    pub socket: UdpSocket,
}

impl StandIn {
    /// The calling thread's namespace must have the watcher's address.
    pub fn new(config: &Config) -> Result<Self> {
        let key = config.read_key()?;
        let socket = UdpSocket::bind((config.hosts[PLACE.0].1[0], config.port))?;
        socket.set_nonblocking(true)?;
        let slots = Slots::new(config.cluster(key.clone(), PLACE), now(), 1);
        Ok(Self { slots, key, socket })
    }

    /// Answers one packet, if any waits. A watcher whose own heartbeats go unanswered gives no verdict.
    pub fn serve(&mut self) {
        let mut bytes = [0; MAX_PACKET];
        if let Ok((length, from)) = self.socket.recv_from(&mut bytes)
            && let Ok(packet) = Packet::decode(&bytes[..length], &self.key)
            && matches!(packet.header.kind, Kind::Question | Kind::QuorumHeartbeat)
        {
            let (reply, _) = self.slots.answer(now(), &packet);
            let _lost = self.socket.send_to(&reply, from);
        }
    }
}
