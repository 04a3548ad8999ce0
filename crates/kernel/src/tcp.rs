//! What the kernel knows of each TCP socket, through sock_diag.
//!
//! Replies are read in place, by the layouts of `linux/inet_diag.h` and `linux/tcp.h`. The typed
//! messages that `sockets` uses allocate for every attribute, which is too slow for a busy host.

use std::fs::File;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use netlink_packet_core::{NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR};
use netlink_packet_sock_diag::{
    AF_INET, AF_INET6, IPPROTO_TCP, SOCK_DESTROY, SOCK_DIAG_BY_FAMILY, TCP_CLOSE, TCP_CLOSE_WAIT,
    TCP_CLOSING, TCP_ESTABLISHED, TCP_FIN_WAIT1, TCP_LAST_ACK, TCP_TIME_WAIT,
};
use netlink_sys::protocols::NETLINK_SOCK_DIAG;
use nix::sched::{CloneFlags, setns};

const HEADER: usize = 16;
const MESSAGE: usize = 72;
const INFO: u16 = 2;
const MEMORY: u16 = 7;
const CGROUP: u16 = 21;
/// The kernel fills no more than this for one read.
const BUFFER: usize = 32 << 10;
/// All but sockets that are over, or bound and no more.
const STATES: u32 = 0xfff & !(1 << TCP_TIME_WAIT | 1 << TCP_CLOSE);

/// Names one socket for ever: it includes the cookie, which the kernel never uses again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Id {
    family: u8,
    bytes: [u8; 48],
}

/// Zeros where an older kernel's structure has ended.
fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    bytes
        .get(at..)
        .and_then(<[u8]>::first_chunk)
        .copied()
        .unwrap_or([0; N])
}

fn int(bytes: &[u8], at: usize) -> u32 {
    u32::from_ne_bytes(field(bytes, at))
}

fn long(bytes: &[u8], at: usize) -> u64 {
    u64::from_ne_bytes(field(bytes, at))
}

impl Id {
    fn end(&self, index: usize) -> SocketAddr {
        let address = match self.family {
            AF_INET => IpAddr::from(field::<4>(&self.bytes, 4 + 16 * index)),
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
}

/// The fields have the kernel's names and units.
#[derive(Clone, Copy, Debug)]
pub struct Socket {
    pub id: Id,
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
        match self.state {
            TCP_ESTABLISHED | TCP_CLOSE_WAIT => self.wqueue.into(),
            TCP_FIN_WAIT1 | TCP_CLOSING | TCP_LAST_ACK => self.wqueue.saturating_sub(1).into(),
            _ => 0,
        }
    }

    fn read(bytes: &[u8]) -> Self {
        let [family, state, timer, retrans] = field(bytes, 0);
        let mut socket = Self {
            id: Id {
                family,
                bytes: field(bytes, 4),
            },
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
        let mut rest = bytes.get(MESSAGE..).unwrap_or_default();
        while let Some(value) = rest.get(4..u16::from_ne_bytes(field(rest, 0)).into()) {
            match u16::from_ne_bytes(field(rest, 2)) {
                INFO => socket.info = Info::read(value),
                MEMORY => socket.memory = std::array::from_fn(|index| int(value, 4 * index)),
                CGROUP => socket.cgroup = long(value, 0),
                _ => {}
            }
            rest = rest
                .get((4 + value.len()).next_multiple_of(4)..)
                .unwrap_or_default();
        }
        socket
    }
}

/// Moves the calling thread into the network namespace at this path.
pub fn enter_namespace(path: &Path) -> io::Result<()> {
    Ok(setns(File::open(path)?, CloneFlags::CLONE_NEWNET)?)
}

/// The sockets of the namespace in which it was opened.
pub struct Table {
    socket: netlink_sys::Socket,
    buffer: Vec<u8>,
}

impl Table {
    pub fn open() -> io::Result<Self> {
        let socket = netlink_sys::Socket::new(NETLINK_SOCK_DIAG)?;
        Ok(Self {
            socket,
            buffer: Vec::with_capacity(BUFFER),
        })
    }

    pub fn each(&mut self, mut visit: impl FnMut(Socket)) -> io::Result<()> {
        [AF_INET, AF_INET6].into_iter().try_for_each(|family| {
            let any = Id {
                family,
                bytes: [0; 48],
            };
            self.ask(SOCK_DIAG_BY_FAMILY, NLM_F_DUMP, &any, &mut visit)
        })
    }

    /// `None` if that very socket is gone, even if another has its addresses.
    pub fn find(&mut self, id: &Id) -> io::Result<Option<Socket>> {
        let mut found = None;
        let asked = self.ask(SOCK_DIAG_BY_FAMILY, NLM_F_ACK, id, &mut |it| {
            found = Some(it)
        });
        existed(asked).map(|_| found.filter(|it| it.state != TCP_TIME_WAIT))
    }

    /// Resets that very socket. Returns whether it was still there.
    pub fn destroy(&mut self, id: &Id) -> io::Result<bool> {
        existed(self.ask(SOCK_DESTROY, NLM_F_ACK, id, &mut drop))
    }

    fn ask(
        &mut self,
        kind: u16,
        flags: u16,
        id: &Id,
        visit: &mut impl FnMut(Socket),
    ) -> io::Result<()> {
        let extensions = 1 << (INFO - 1) | 1 << (MEMORY - 1);
        let request = [
            &((HEADER + 8 + id.bytes.len()) as u32).to_ne_bytes()[..],
            &kind.to_ne_bytes(),
            &(NLM_F_REQUEST | flags).to_ne_bytes(),
            &[0; 8],
            &[id.family, IPPROTO_TCP, extensions, 0],
            &STATES.to_ne_bytes(),
            &id.bytes,
        ];
        self.socket.send(&request.concat(), 0)?;
        loop {
            self.buffer.clear();
            self.socket.recv(&mut self.buffer, 0)?;
            let mut rest = &self.buffer[..];
            while let Some(body) = rest.get(HEADER..int(rest, 0) as usize) {
                match (u16::from_ne_bytes(field(rest, 4)), int(body, 0) as i32) {
                    (NLMSG_DONE | NLMSG_ERROR, 0) => return Ok(()),
                    (NLMSG_DONE | NLMSG_ERROR, code) => {
                        return Err(io::Error::from_raw_os_error(-code));
                    }
                    _ => visit(Socket::read(body)),
                }
                rest = rest
                    .get((HEADER + body.len()).next_multiple_of(4)..)
                    .unwrap_or_default();
            }
        }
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
