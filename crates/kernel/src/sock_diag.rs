//! What the kernel knows of each TCP and UDP socket.
//!
//! Replies are read in place, by the layouts of `linux/inet_diag.h` and `linux/tcp.h`. The typed
//! messages of the netlink crates allocate for every attribute, which is too slow for a busy host.

use std::fs::File;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use netlink_packet_core::{NLM_F_ACK, NLM_F_DUMP};
use netlink_sys::protocols::NETLINK_SOCK_DIAG;
use nix::sched::{CloneFlags, setns};

use crate::netlink::{Raw, attributes, field};

const BY_FAMILY: u16 = 20;
const DESTROY: u16 = 21;
const MESSAGE: usize = 72;
const INFO: u16 = 2;
const MEMORY: u16 = 7;
const CGROUP: u16 = 21;

/// The states of `net/tcp_states.h`, as bits of a set.
pub(crate) mod state {
    pub const ESTABLISHED: u32 = 1 << 1;
    pub const SYN_RECV: u32 = 1 << 3;
    pub const FIN_WAIT1: u32 = 1 << 4;
    pub const FIN_WAIT2: u32 = 1 << 5;
    pub const TIME_WAIT: u32 = 1 << 6;
    pub const CLOSE: u32 = 1 << 7;
    pub const CLOSE_WAIT: u32 = 1 << 8;
    pub const LAST_ACK: u32 = 1 << 9;
    pub const LISTEN: u32 = 1 << 10;
    pub const CLOSING: u32 = 1 << 11;
    pub const ANY: u32 = 0xfff;
}

#[derive(Clone, Copy)]
struct Query {
    protocol: i32,
    states: u32,
    extensions: u8,
}

/// With their counters, all but the sockets that are over, or bound and no more.
const LIVE_TCP: Query = Query {
    protocol: libc::IPPROTO_TCP,
    states: state::ANY & !(state::TIME_WAIT | state::CLOSE),
    extensions: 1 << (INFO - 1) | 1 << (MEMORY - 1),
};

/// Names one socket for ever: it includes the cookie, which the kernel never uses again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Id {
    family: u8,
    bytes: [u8; 48],
}

fn int(bytes: &[u8], at: usize) -> u32 {
    u32::from_ne_bytes(field(bytes, at))
}

fn long(bytes: &[u8], at: usize) -> u64 {
    u64::from_ne_bytes(field(bytes, at))
}

impl Id {
    fn end(&self, index: usize) -> SocketAddr {
        let address = match self.family.into() {
            libc::AF_INET => IpAddr::from(field::<4>(&self.bytes, 4 + 16 * index)),
            _ => IpAddr::from(field::<16>(&self.bytes, 4 + 16 * index)).to_canonical(),
        };
        (address, u16::from_be_bytes(field(&self.bytes, 2 * index))).into()
    }

    pub fn local(&self) -> SocketAddr {
        self.end(0)
    }

    pub fn remote(&self) -> SocketAddr {
        self.end(1)
    }

    /// The link that it is bound to, or zero.
    pub fn link(&self) -> u32 {
        int(&self.bytes, 36)
    }
}

/// The fields have the kernel's names and units.
#[derive(Clone, Copy, Debug)]
pub struct Socket {
    pub id: Id,
    /// IPv4 addresses are in their own form, even if the socket's family is IPv6.
    pub local: SocketAddr,
    pub remote: SocketAddr,
    pub state: u8,
    pub timer: u8,
    pub retrans: u8,
    pub expires: u32,
    pub rqueue: u32,
    pub wqueue: u32,
    pub inode: u32,
    pub cgroup: u64,
    /// Indexed by `SK_MEMINFO_*`.
    pub memory: [u32; 6],
    pub info: Info,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Info {
    pub backoff: u8,
    pub rto: u32,
    pub snd_mss: u32,
    pub unacked: u32,
    pub sacked: u32,
    pub lost: u32,
    pub retrans: u32,
    pub last_data_sent: u32,
    pub last_data_recv: u32,
    pub last_ack_recv: u32,
    pub rtt: u32,
    pub total_retrans: u32,
    pub bytes_acked: u64,
    pub bytes_received: u64,
    pub data_segs_out: u32,
    pub busy_time: u64,
    pub rwnd_limited: u64,
    pub snd_wnd: Option<u32>,
}

impl Info {
    fn read(bytes: &[u8]) -> Self {
        Self {
            backoff: field::<1>(bytes, 4)[0],
            rto: int(bytes, 8),
            snd_mss: int(bytes, 16),
            unacked: int(bytes, 24),
            sacked: int(bytes, 28),
            lost: int(bytes, 32),
            retrans: int(bytes, 36),
            last_data_sent: int(bytes, 44),
            last_data_recv: int(bytes, 52),
            last_ack_recv: int(bytes, 56),
            rtt: int(bytes, 68),
            total_retrans: int(bytes, 100),
            bytes_acked: long(bytes, 120),
            bytes_received: long(bytes, 128),
            data_segs_out: int(bytes, 156),
            busy_time: long(bytes, 168),
            rwnd_limited: long(bytes, 176),
            snd_wnd: (bytes.len() >= 232).then(|| int(bytes, 228)),
        }
    }
}

impl Socket {
    /// The bytes that were written to it and have not been acknowledged.
    pub fn undelivered(&self) -> u64 {
        // In the other states `wqueue` counts a SYN or a backlog. A FIN counts as a byte.
        if self.is_in(state::ESTABLISHED | state::CLOSE_WAIT) {
            self.wqueue.into()
        } else if self.is_in(state::FIN_WAIT1 | state::CLOSING | state::LAST_ACK) {
            self.wqueue.saturating_sub(1).into()
        } else {
            0
        }
    }

    pub(crate) fn is_in(&self, states: u32) -> bool {
        states & 1 << self.state != 0
    }

    fn read(bytes: &[u8]) -> Self {
        let [family, state, timer, retrans] = field(bytes, 0);
        let id = Id {
            family,
            bytes: field(bytes, 4),
        };
        let mut socket = Self {
            id,
            local: id.local(),
            remote: id.remote(),
            state,
            timer,
            retrans,
            expires: int(bytes, 52),
            rqueue: int(bytes, 56),
            wqueue: int(bytes, 60),
            inode: int(bytes, 68),
            cgroup: 0,
            memory: [0; 6],
            info: Info::default(),
        };
        for (kind, value) in attributes(bytes.get(MESSAGE..).unwrap_or_default()) {
            match kind {
                INFO => socket.info = Info::read(value),
                MEMORY => socket.memory = std::array::from_fn(|index| int(value, 4 * index)),
                CGROUP => socket.cgroup = long(value, 0),
                _ => {}
            }
        }
        socket
    }
}

/// Moves the calling thread into the network namespace at this path.
pub fn enter_namespace(path: &Path) -> io::Result<()> {
    Ok(setns(File::open(path)?, CloneFlags::CLONE_NEWNET)?)
}

/// The sockets of the namespace in which it was opened.
pub struct Table(Raw);

impl Table {
    pub fn open() -> io::Result<Self> {
        Raw::open(NETLINK_SOCK_DIAG).map(Self)
    }

    pub fn each(&mut self, visit: impl FnMut(Socket)) -> io::Result<()> {
        self.dump(LIVE_TCP, visit)
    }

    /// With no `memory` or `info`, for which the kernel would lock each socket.
    pub(crate) fn skim(
        &mut self,
        protocol: i32,
        states: u32,
        visit: impl FnMut(Socket),
    ) -> io::Result<()> {
        let query = Query {
            protocol,
            states,
            extensions: 0,
        };
        self.dump(query, visit)
    }

    /// As [`skim`](Self::skim).
    pub(crate) fn list(&mut self, protocol: i32, states: u32) -> io::Result<Vec<Socket>> {
        let mut sockets = Vec::new();
        (self.skim(protocol, states, |it| sockets.push(it))).map(|()| sockets)
    }

    /// `None` if that very TCP socket is gone, even if another has its addresses.
    pub fn find(&mut self, id: &Id) -> io::Result<Option<Socket>> {
        let mut found = None;
        let mut keep = |it| found = Some(it);
        let asked = self.ask(BY_FAMILY, NLM_F_ACK, LIVE_TCP, id, &mut keep);
        existed(asked).map(|_| found.filter(|it| !it.is_in(state::TIME_WAIT)))
    }

    /// Resets that very TCP socket. Returns whether it was still there.
    pub fn destroy(&mut self, id: &Id) -> io::Result<bool> {
        existed(self.ask(DESTROY, NLM_F_ACK, LIVE_TCP, id, &mut drop))
    }

    fn dump(&mut self, query: Query, mut visit: impl FnMut(Socket)) -> io::Result<()> {
        for family in [libc::AF_INET as u8, libc::AF_INET6 as u8] {
            let bytes = [0; 48];
            self.ask(
                BY_FAMILY,
                NLM_F_DUMP,
                query,
                &Id { family, bytes },
                &mut visit,
            )?;
        }
        Ok(())
    }

    fn ask(
        &mut self,
        kind: u16,
        flags: u16,
        query: Query,
        id: &Id,
        visit: &mut impl FnMut(Socket),
    ) -> io::Result<()> {
        let body = [
            &[id.family, query.protocol as u8, query.extensions, 0][..],
            &query.states.to_ne_bytes(),
            &id.bytes,
        ];
        (self.0).ask(kind, flags, &body.concat(), |it| visit(Socket::read(it)))
    }
}

fn existed(outcome: io::Result<()>) -> io::Result<bool> {
    match outcome {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESTALE)) => {
            Ok(false)
        }
        other => other.map(|()| true),
    }
}
