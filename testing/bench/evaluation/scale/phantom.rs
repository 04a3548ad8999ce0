//! A generated host. The agent's own `Sender` builds its heartbeats once, and each heartbeat numbers
//! and signs them afresh: keeping 10,000 leases too would take more than a core.

use std::net::UdpSocket;
use std::ops::Range;

use anyhow::Result;
use safetimer_agent::config::Config;
use safetimer_kernel::clock::now;
use safetimer_protocol::wire::{Kind, MAX_PACKET};
use safetimer_protocol::{Action, Birth, HostIndex, Incarnation, Key, Name, Sender};

const KIND: usize = 5;
const SEQUENCE: Range<usize> = 40..48;
const TAG: usize = 8;

pub struct Phantom {
    socket: UdpSocket,
    key: Key,
    heartbeats: Vec<Vec<u8>>,
    pub sent: u64,
    pub acknowledged: u64,
}

impl Phantom {
    /// It sends to the first watcher. The calling thread's namespace must have the host's address.
    pub fn new(config: &Config, me: HostIndex, members: Vec<Name>) -> Result<Self> {
        let key = config.read_key()?;
        let socket = UdpSocket::bind((config.hosts[me.0].1[0], config.port))?;
        socket.connect((config.hosts[0].1[0], config.port))?;
        socket.set_nonblocking(true)?;
        let mut sender = Sender::new(config.cluster(key.clone(), me), fastrand::u64(..));
        let (born, mut heartbeats) = (now(), Vec::new());
        for name in members {
            let id = Incarnation::mint(&key, name, fastrand::u64(..));
            sender.admit(Birth {
                id,
                name,
                born,
                patience: Default::default(),
                addresses: Default::default(),
            });
        }
        while let Some(Action::Send { packet, .. }) = sender.poll(born) {
            heartbeats.push(packet.to_vec());
        }
        Ok(Self {
            socket,
            key,
            heartbeats,
            sent: 0,
            acknowledged: 0,
        })
    }

    pub fn beat(&mut self) {
        for packet in &mut self.heartbeats {
            self.sent += 1;
            packet[SEQUENCE].copy_from_slice(&self.sent.to_le_bytes());
            let end = packet.len() - TAG;
            let tag = self.key.tag(&packet[..end]);
            packet[end..].copy_from_slice(&tag.to_le_bytes());
            let _lost = self.socket.send(packet);
        }
        let mut answer = [0; MAX_PACKET];
        while self.socket.recv(&mut answer).is_ok() {
            self.acknowledged += u64::from(answer[KIND] == Kind::Ack as u8);
        }
    }
}
