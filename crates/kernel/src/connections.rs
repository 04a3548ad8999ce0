//! The TCP connections of service addresses: finding them, and making their clients speak up.

use std::collections::HashSet;
use std::hash::{Hash, Hasher};
use std::io;
use std::net::{IpAddr, SocketAddr, SocketAddrV6, UdpSocket};
use std::os::fd::AsRawFd;

use etherparse::PacketBuilder;
use nix::sys::socket::{self, AddressFamily, SockFlag, SockProtocol, SockType, sockopt};
use serde::{Deserialize, Serialize};

use crate::address::octets;
use crate::sock_diag::{Table, state};
use crate::{conntrack, routing, sockets};

/// Packets for neighbours that do not answer wait for seconds, and must not hold up the others.
const SEND_BUFFER: usize = 8 << 20;
const HOP_LIMIT: u8 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Connection {
    /// The service address.
    pub local: IpAddr,
    pub remote: IpAddr,
    pub local_port: u16,
    pub remote_port: u16,
}

impl Connection {
    pub fn new(local: SocketAddr, remote: SocketAddr) -> Self {
        Self {
            local: local.ip(),
            remote: remote.ip(),
            local_port: local.port(),
            remote_port: remote.port(),
        }
    }
}

/// Three words, where the derived one would feed a dozen pieces.
impl Hash for Connection {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u128(u128::from_ne_bytes(octets(self.local)));
        state.write_u128(u128::from_ne_bytes(octets(self.remote)));
        state.write_u32(u32::from(self.local_port) << 16 | u32::from(self.remote_port));
    }
}

/// Those whose peers may be waiting, whether they end at a socket or pass through NAT.
pub fn census(is_wanted: impl Fn(IpAddr) -> bool) -> io::Result<Vec<Connection>> {
    use state::{CLOSE_WAIT, CLOSING, ESTABLISHED, FIN_WAIT1, LAST_ACK, SYN_RECV};
    let mut found = Vec::new();
    let mut note = |local: SocketAddr, remote| {
        found.extend(is_wanted(local.ip()).then(|| Connection::new(local, remote)));
    };
    // In the last three, the FIN may have been muted.
    let states = SYN_RECV | ESTABLISHED | CLOSE_WAIT | FIN_WAIT1 | CLOSING | LAST_ACK;
    Table::open()?.skim(libc::IPPROTO_TCP, states, |it| note(it.local, it.remote))?;
    let _needs_a_module = conntrack::each_rewritten(note);
    Ok(found)
}

/// Undoes what a [`Tickler`] has left in connection tracking. A client that came back from the same port
/// would match that entry, and so get round NAT to its server.
pub fn untrack(connections: &[Connection]) {
    let ends = |it: &Connection| {
        (
            (it.local, it.local_port).into(),
            (it.remote, it.remote_port).into(),
        )
    };
    if !connections.is_empty() {
        let _needs_a_module = conntrack::forget(connections.iter().map(ends));
    }
}

/// Ends those whose clients are on this host. In IPv6, such a client keeps its route to the last holder.
pub fn abort_own<'a>(connections: impl Iterator<Item = &'a Connection>) -> io::Result<()> {
    let own = HashSet::<IpAddr>::from_iter(routing::addresses()?.into_iter().map(|(it, _)| it));
    let doomed = HashSet::<_>::from_iter(connections.filter(|it| own.contains(&it.remote)));
    if !doomed.is_empty() {
        sockets::destroy_connections(|it| doomed.contains(&Connection::new(it.remote, it.local)))?;
    }
    Ok(())
}

/// An empty segment, whose numbers are likely to be outside the client's window if they are random.
#[derive(Clone, Copy, Debug)]
pub struct Tickle {
    pub sequence: u32,
    pub acknowledged: u32,
    /// A client's stateful firewall lets a SYN-ACK through whatever its numbers, as a repeat of the first.
    pub syn: bool,
}

/// Sends [`Tickle`]s from one address. A client answers one with its own sequence numbers, and
/// this host's kernel, which has no such connection, answers that with a reset.
///
/// They go through the IP stack, so they pass the gate, and a stateful firewall here expects the answers.
pub struct Tickler {
    socket: UdpSocket,
    link: u32,
}

impl Tickler {
    pub fn open(address: IpAddr, link: u32) -> io::Result<Self> {
        let family = if address.is_ipv4() {
            AddressFamily::Inet
        } else {
            AddressFamily::Inet6
        };
        let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
        let fd = socket::socket(family, SockType::Raw, flags, SockProtocol::Raw)?;
        let _the_default_then = socket::setsockopt(&fd, sockopt::SndBufForce, &SEND_BUFFER);
        // Routing may go by the source.
        socket::bind(
            fd.as_raw_fd(),
            &socket::SockaddrStorage::from(on_link(address, link)),
        )?;
        Ok(Self {
            socket: fd.into(),
            link,
        })
    }

    /// It never blocks.
    pub fn send(&self, connection: &Connection, tickle: Tickle) -> io::Result<()> {
        let ip = match (connection.local, connection.remote) {
            (IpAddr::V4(from), IpAddr::V4(to)) => {
                PacketBuilder::ipv4(from.octets(), to.octets(), HOP_LIMIT)
            }
            (IpAddr::V6(from), IpAddr::V6(to)) => {
                PacketBuilder::ipv6(from.octets(), to.octets(), HOP_LIMIT)
            }
            _ => return Err(io::ErrorKind::InvalidInput.into()),
        };
        let tcp = ip.tcp(
            connection.local_port,
            connection.remote_port,
            tickle.sequence,
            u16::MAX,
        );
        let tcp = if tickle.syn { tcp.syn() } else { tcp }.ack(tickle.acknowledged);
        let (len, mut packet) = (tcp.size(0), [0; 60]);
        tcp.write(&mut &mut packet[..], &[])
            .map_err(io::Error::other)?;
        (self
            .socket
            .send_to(&packet[..len], on_link(connection.remote, self.link)))
        .map(drop)
    }
}

/// The link counts only for a link-local address.
fn on_link(address: IpAddr, link: u32) -> SocketAddr {
    match address {
        IpAddr::V4(_) => (address, 0).into(),
        IpAddr::V6(address) => SocketAddrV6::new(address, 0, 0, link).into(),
    }
}
