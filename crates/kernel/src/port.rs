//! The agent's UDP port. Any user can bind it while no agent runs, so the agent neither needs to
//! bind it, nor relies on it to keep a second agent out.

use std::fs;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use libbpf_rs::query::MapInfoIter;
use libbpf_rs::{MapCore, MapHandle, MapType, libbpf_sys};
use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, SockFlag, SockProtocol, SockType, sockopt};
use safetimer_protocol::wire::MAX_PACKET;

use crate::address::octets;
use crate::bpf;
use crate::frames::TRAFFIC_CLASS;
use crate::routing::namespace_cookie;

const RESERVATION: &str = "safetimer_port";
/// The highest in this host's queues but that of the frames whose departure is proven.
const PRIORITY: i32 = 6;
const UDP_HEADER: usize = 8;
const MAX_IPV4_HEADER: usize = 60;

/// It never blocks, and sending and receiving do not allocate.
pub struct Port {
    socket: UdpSocket,
    /// Whether the socket is a raw one, which writes and skips the headers itself.
    raw: bool,
    local: SocketAddr,
    _reservation: Reservation,
}

impl Port {
    /// Success shows that no other agent has this address and port, so none can extend a gate.
    pub fn open(local: SocketAddr) -> Result<Self> {
        let cannot = || format!("cannot use UDP port {} of {}", local.port(), local.ip());
        let reservation = Reservation::new(local).with_context(cannot)?;
        let bound = bind(local);
        let in_use = (bound.as_ref()).is_err_and(|it| it.kind() == ErrorKind::AddrInUse);
        if reservation.has_rival() || (in_use && is_bound_by_root(local)) {
            bail!("{}; is another agent running?", cannot());
        }
        let socket = if in_use { open_raw(local) } else { bound };
        Self::new(socket.with_context(cannot)?, local, reservation)
    }

    /// Goes on with the socket of the old agent, in an upgrade.
    pub fn inherit(socket: OwnedFd, local: SocketAddr) -> Result<Self> {
        Self::new(socket.into(), local, Reservation::new(local)?)
    }

    fn new(socket: UdpSocket, local: SocketAddr, _reservation: Reservation) -> Result<Self> {
        socket.set_nonblocking(true)?;
        // A watcher's kernel sends the packet itself back, so answers have the mark too.
        match local {
            SocketAddr::V4(_) => {
                socket::setsockopt(&socket, sockopt::Ipv4Tos, &TRAFFIC_CLASS.into())
            }
            SocketAddr::V6(_) => {
                socket::setsockopt(&socket, sockopt::Ipv6TClass, &TRAFFIC_CLASS.into())
            }
        }?;
        socket::setsockopt(&socket, sockopt::Priority, &PRIORITY)?;
        Ok(Self {
            raw: socket::getsockopt(&socket, sockopt::SockType)? == SockType::Raw,
            socket,
            local,
            _reservation,
        })
    }

    pub fn address(&self) -> IpAddr {
        self.local.ip()
    }

    /// Whether another program had bound the port first.
    pub fn is_shared(&self) -> bool {
        self.raw
    }

    pub fn send_to(&self, packet: &[u8], to: SocketAddr) -> io::Result<()> {
        if !self.raw {
            return self.socket.send_to(packet, to).map(drop);
        }
        // IPv4 lets the checksum be zero, and for IPv6 the kernel fills it in.
        let (mut datagram, len) = ([0; UDP_HEADER + MAX_PACKET], UDP_HEADER + packet.len());
        let header = [self.local.port(), to.port(), len as u16, 0].map(u16::to_be_bytes);
        datagram[..UDP_HEADER].copy_from_slice(header.as_flattened());
        datagram[UDP_HEADER..len].copy_from_slice(packet);
        (self.socket.send_to(&datagram[..len], (to.ip(), 0))).map(drop)
    }

    /// A packet that is longer than the buffer is cut short.
    pub fn receive(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        if !self.raw {
            return self.socket.recv_from(buffer);
        }
        let mut whole = [0; MAX_IPV4_HEADER + UDP_HEADER + MAX_PACKET + 1];
        let (len, mut source) = self.socket.recv_from(&mut whole)?;
        let ip_header = usize::from(source.is_ipv4()) * usize::from(whole[0] & 15) * 4;
        source.set_port(u16::from_be_bytes([whole[ip_header], whole[ip_header + 1]]));
        let packet = whole.get(ip_header + UDP_HEADER..len).unwrap_or_default();
        let len = packet.len().min(buffer.len());
        buffer[..len].copy_from_slice(&packet[..len]);
        Ok((len, source))
    }
}

impl AsFd for Port {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Also to an address that the host lacks for now, as when one of its networks is down.
pub fn bind(local: SocketAddr) -> io::Result<UdpSocket> {
    let family = match local {
        SocketAddr::V4(_) => AddressFamily::Inet,
        SocketAddr::V6(_) => AddressFamily::Inet6,
    };
    let fd = socket::socket(family, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None)?;
    socket::setsockopt(&fd, sockopt::IpFreebind, &true)?;
    socket::bind(fd.as_raw_fd(), &socket::SockaddrStorage::from(local))?;
    Ok(fd.into())
}

/// It gets a copy of each datagram for the port, whoever has bound that.
fn open_raw(local: SocketAddr) -> io::Result<UdpSocket> {
    use libc::{
        BPF_B, BPF_H, BPF_IMM, BPF_IND, BPF_JEQ, BPF_JMP, BPF_LD, BPF_LDX, BPF_MSH, BPF_RET,
    };
    let step = |code: u32, k, jf| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    // Only under IPv4 does the filter see the IP header.
    let (family, find_udp) = match local {
        SocketAddr::V4(_) => (AddressFamily::Inet, BPF_LDX | BPF_B | BPF_MSH),
        SocketAddr::V6(_) => (AddressFamily::Inet6, BPF_LDX | BPF_IMM),
    };
    let mut steps = [
        step(find_udp, 0, 0),
        step(BPF_LD | BPF_H | BPF_IND, 2, 0),
        step(BPF_JMP | BPF_JEQ, local.port().into(), 1),
        step(BPF_RET, u32::MAX, 0),
        step(BPF_RET, 0, 0),
    ];
    let filter = libc::sock_fprog {
        len: steps.len() as u16,
        filter: steps.as_mut_ptr(),
    };
    let fd = socket::socket(
        family,
        SockType::Raw,
        SockFlag::SOCK_CLOEXEC,
        SockProtocol::Udp,
    )?;
    set_option(&fd, libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, &filter)?;
    if local.is_ipv6() {
        let checksum_offset: libc::c_int = 6;
        set_option(
            &fd,
            libc::IPPROTO_IPV6,
            libc::IPV6_CHECKSUM,
            &checksum_offset,
        )?;
    }
    let address = socket::SockaddrStorage::from(SocketAddr::new(local.ip(), 0));
    socket::bind(fd.as_raw_fd(), &address)?;
    Ok(fd.into())
}

fn set_option<T>(fd: &OwnedFd, level: i32, option: i32, value: &T) -> io::Result<()> {
    let (value, len) = (std::ptr::from_ref(value).cast(), size_of::<T>() as _);
    // SAFETY: `value` is readable for `len` bytes, and the kernel copies all that it points to.
    Errno::result(unsafe { libc::setsockopt(fd.as_raw_fd(), level, option, value, len) })?;
    Ok(())
}

/// Such a socket may be an agent's, of a release that makes no reservation.
fn is_bound_by_root(local: SocketAddr) -> bool {
    let (table, octets) = match local.ip() {
        IpAddr::V4(address) => ("udp", address.octets().to_vec()),
        IpAddr::V6(address) => ("udp6", address.octets().to_vec()),
    };
    let words = octets.as_chunks().0.iter();
    let address = String::from_iter(words.map(|it| format!("{:08X}", u32::from_ne_bytes(*it))));
    let wanted = format!("{address}:{:04X}", local.port());
    let table = fs::read_to_string(format!("/proc/thread-self/net/{table}")).unwrap_or_default();
    table.lines().any(|line| {
        let mut fields = line.split_whitespace();
        fields.nth(1) == Some(&wanted) && fields.nth(5) == Some("0")
    })
}

/// An eBPF map that names the port. Only a privileged process can make one, and it goes with that
/// process.
struct Reservation {
    map: MapHandle,
    /// The network namespace, the address and the port.
    value: [u8; 26],
}

impl Reservation {
    /// Where users may use eBPF, they can make most other kinds.
    const KIND: MapType = MapType::LruHash;

    fn new(local: SocketAddr) -> Result<Self> {
        let mut value = [0; 26];
        value[..8].copy_from_slice(&namespace_cookie()?.to_ne_bytes());
        value[8..24].copy_from_slice(&octets(local.ip()));
        value[24..].copy_from_slice(&local.port().to_ne_bytes());
        let options = libbpf_sys::bpf_map_create_opts {
            sz: size_of::<libbpf_sys::bpf_map_create_opts>() as _,
            ..Default::default()
        };
        let len = value.len() as u32;
        let map = MapHandle::create(Self::KIND, Some(RESERVATION), 4, len, 1, &options)?;
        bpf::write(&map, 0u32, value)?;
        Ok(Self { map, value })
    }

    /// Of two agents that start together, at least one sees the other.
    fn has_rival(&self) -> bool {
        let own = self.map.info().map(|it| it.info.id).ok();
        let value_of = |id| bpf::read(&MapHandle::from_map_id(id).ok()?, 0u32).ok()?;
        let is_alike = |id| value_of(id) == Some(self.value);
        let found = || {
            let mut others = MapInfoIter::default().filter(|map| Some(map.id) != own);
            others.any(|map| map.ty == Self::KIND && map.name == RESERVATION && is_alike(map.id))
        };
        // Whoever lists the machine's maps can keep a dead agent's for a moment.
        found() && {
            std::thread::sleep(Duration::from_millis(100));
            found()
        }
    }
}
