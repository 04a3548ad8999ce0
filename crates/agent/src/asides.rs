//! What agents tell each other about service addresses' clients and links, and for the board. No verdict or lease rests
//! on any of it, and any of it may be lost.

use std::collections::BTreeMap;
use std::net::{IpAddr, UdpSocket};
use std::sync::Arc;

use nix::sys::socket::{setsockopt, sockopt};
use safetimer_kernel::port;
use safetimer_kernel::routing::Mac;
use safetimer_protocol::wire::{Builder, Header, Kind, MAX_BODY, Packet};
use safetimer_protocol::{Cluster, HostIndex, Name};
use serde::{Deserialize, Serialize};

use crate::secrecy::Secret;
use crate::setup::Setup;

/// Packets for a host that has gone wait for ARP, and must not hold up those for the others.
const SEND_BUFFER: usize = 4 << 20;

/// The body of a packet, in postcard's encoding. New kinds go at the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Aside {
    Update(Update),
    Receipt(Receipt),
    /// The sender has only now learned of the receiver, and may have no copy of its lists.
    Follow,
    Report(LinkName, Report),
    /// This alone travels on the service address's own link.
    Beacon(LinkName),
    Board(Batch),
}

/// Some of the notes on the sender's board.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    /// It has the sender's changes after `from`, up to `to`.
    pub from: u64,
    pub to: u64,
    /// The sender has the receiver's, up to this serial of this session.
    pub receipt: (u64, u64),
    /// One on each line.
    pub notes: Secret,
}

/// The present contents of some places in a holder's list of connections.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Update {
    pub list: u64,
    pub role: Name,
    pub sequence: u64,
    /// As `resets/places.rs` packs them.
    #[serde(with = "serde_bytes")]
    pub places: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub list: u64,
    /// Random, so that a copy which has begun anew is noticed.
    pub copy: u64,
    pub sequences: Vec<u64>,
}

/// Hosts name and number their interfaces differently, so they know a link by an address on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LinkName {
    pub role: Name,
    pub address: IpAddr,
    /// A role can have one link-local address on several links.
    pub repeat: u8,
}

/// Whom a host hears on a link, from the worst to the best.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Level {
    #[default]
    Nobody,
    Neighbour,
    Gateway,
}

/// Someone on the link who may answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    pub address: IpAddr,
    pub level: Level,
}

/// How the sender fares on a link.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub mac: Mac,
    /// Whether the link needs a test, because the sender's heartbeats take another.
    pub tests: bool,
    pub hears_you: bool,
    pub level: Level,
    /// Who has earned it that level, unless another member has.
    pub witness: Option<Target>,
    /// Grows with each answer at that level.
    pub answers: u32,
    /// Its gateways and recent neighbours.
    pub targets: Vec<Target>,
}

/// An authentic aside of this cluster, with its header.
pub fn open(cluster: &Cluster, bytes: &[u8]) -> Option<(Header, Aside)> {
    let packet = Packet::open(bytes, cluster).ok()?;
    Some((packet.header, postcard::from_bytes(packet.body()?).ok()?))
}

/// It has a socket of its own, so that asides take neither the buffer nor the priority of heartbeats.
pub struct Outbox {
    setup: Arc<Setup>,
    /// One for each of this host's addresses, opened when first needed.
    sockets: BTreeMap<IpAddr, UdpSocket>,
    header: Header,
    builder: Builder,
}

impl Outbox {
    pub fn new(setup: &Arc<Setup>) -> Self {
        let header = Header::template(&setup.cluster, setup.session);
        Self {
            setup: Arc::clone(setup),
            sockets: BTreeMap::new(),
            header: Header {
                kind: Kind::Aside,
                ..header
            },
            builder: Builder::default(),
        }
    }

    pub fn seal(&mut self, aside: &Aside) -> Vec<u8> {
        let mut buffer = [0; MAX_BODY];
        let body = postcard::to_slice(aside, &mut buffer).expect("asides are made to fit");
        assert!(self.builder.push_body(body));
        self.header.sequence += 1;
        self.builder
            .finish(&self.header, &self.setup.cluster.key)
            .to_vec()
    }

    pub fn send(&mut self, to: HostIndex, aside: &Aside) {
        let packet = self.seal(aside);
        for path in self.setup.paths[to.0].iter().filter(|it| !it.former) {
            if !self.sockets.contains_key(&path.from)
                && let Ok(socket) = port::bind((path.from, 0).into())
                && socket.set_nonblocking(true).is_ok()
            {
                let _the_default_then = setsockopt(&socket, sockopt::SndBufForce, &SEND_BUFFER);
                self.sockets.insert(path.from, socket);
            }
            let socket = self.sockets.get(&path.from);
            let _lost = socket.map(|it| it.send_to(&packet, (path.to, self.setup.port)));
        }
    }
}
