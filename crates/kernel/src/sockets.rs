//! The sockets that a gate must outlast, and those that it cannot cover.

use std::collections::HashSet;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use netlink_packet_core::{NLM_F_DUMP, Nla as _};
use netlink_packet_sock_diag::inet::nlas::Nla;
use netlink_packet_sock_diag::inet::{ExtensionFlags, InetRequest, SocketId, StateFlags};
use netlink_packet_sock_diag::{
    AF_INET, AF_INET6, IPPROTO_TCP, IPPROTO_UDP, SockDiagDestroy, SockDiagMessage, TCP_FIN_WAIT2,
};
use netlink_sys::protocols::NETLINK_SOCK_DIAG;
use nix::sys::socket::{
    AddressFamily, ControlMessage, ControlMessageOwned, MsgFlags, SockaddrLike, SockaddrStorage,
    getsockname, recvmsg, sendmsg,
};

use crate::netlink;

const INET_DIAG_CGROUP_ID: u16 = 21;

/// A dump can skip a socket while others come and go, so it is repeated until it shows no new one.
const MAX_SWEEPS: usize = 8;

/// A socket, with IPv4 addresses in their own form even if its family is IPv6.
#[derive(Clone, Debug)]
pub struct Socket {
    pub local: SocketAddr,
    pub remote: SocketAddr,
    family: u8,
    state: u8,
    cgroup: Option<u64>,
    id: SocketId,
}

fn about(family: u8, protocol: u8, states: StateFlags, socket_id: SocketId) -> SockDiagMessage {
    SockDiagMessage::InetRequest(InetRequest {
        family,
        protocol,
        extensions: ExtensionFlags::empty(),
        states,
        socket_id,
    })
}

fn list(protocol: u8, states: StateFlags) -> io::Result<Vec<Socket>> {
    let mut sockets = Vec::new();
    for (family, any) in [
        (AF_INET, SocketId::new_v4()),
        (AF_INET6, SocketId::new_v6()),
    ] {
        let request = about(family, protocol, states.clone(), any);
        for reply in netlink::request(NETLINK_SOCK_DIAG, request, NLM_F_DUMP)? {
            if let SockDiagMessage::InetResponse(socket) = reply {
                let id = socket.header.socket_id;
                sockets.push(Socket {
                    local: (id.source_address.to_canonical(), id.source_port).into(),
                    remote: (id.destination_address.to_canonical(), id.destination_port).into(),
                    family,
                    state: socket.header.state,
                    cgroup: socket.nlas.iter().find_map(cgroup_of),
                    id,
                });
            }
        }
    }
    Ok(sockets)
}

pub fn tcp_listeners() -> io::Result<Vec<Socket>> {
    list(IPPROTO_TCP, StateFlags::LISTEN)
}

pub fn tcp_sessions() -> io::Result<Vec<Socket>> {
    list(IPPROTO_TCP, StateFlags::ESTABLISHED)
}

/// Those that are bound but not connected.
pub fn udp_listeners() -> io::Result<Vec<Socket>> {
    list(IPPROTO_UDP, StateFlags::CLOSE)
}

pub fn udp_sockets() -> io::Result<Vec<Socket>> {
    list(IPPROTO_UDP, StateFlags::all())
}

fn destroy(socket: &Socket) -> io::Result<()> {
    let id = socket.id.clone();
    let request = SockDiagDestroy::new(about(socket.family, IPPROTO_TCP, StateFlags::all(), id));
    match netlink::request::<_, SockDiagMessage>(NETLINK_SOCK_DIAG, request, 0) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESTALE)) => Ok(()),
        // Older kernels cannot destroy an orphan in this state, in which it has nothing to send.
        Err(_) if socket.state == TCP_FIN_WAIT2 => Ok(()),
        outcome => outcome.map(drop),
    }
}

/// Destroys the TCP sockets that a cgroup's dead processes left behind. Their gate keeps them mute
/// either way; this frees their ports, and lets peers get a reset instead of waiting.
pub fn destroy_in_cgroups(ids: &[u64]) -> io::Result<()> {
    let sockets = list(IPPROTO_TCP, StateFlags::all() - StateFlags::TIME_WAIT)?;
    let mut left = sockets
        .iter()
        .filter(|it| it.cgroup.is_some_and(|id| ids.contains(&id)));
    left.try_for_each(destroy)
}

/// Destroys the `stale` TCP connections with all that they have queued, and counts them. Listeners
/// stay, because their owners would not open them again.
pub fn destroy_connections(stale: impl Fn(&Socket) -> bool) -> io::Result<usize> {
    let idle = StateFlags::LISTEN | StateFlags::TIME_WAIT | StateFlags::CLOSE;
    let mut destroyed = HashSet::new();
    for _ in 0..MAX_SWEEPS {
        let before = destroyed.len();
        for socket in list(IPPROTO_TCP, StateFlags::all() - idle.clone())? {
            if stale(&socket) && destroyed.insert(socket.id.cookie) {
                destroy(&socket)?;
            }
        }
        if destroyed.len() == before {
            break;
        }
    }
    Ok(destroyed.len())
}

fn cgroup_of(attribute: &Nla) -> Option<u64> {
    let mut id = [0; 8];
    (attribute.kind() == INET_DIAG_CGROUP_ID && attribute.value_len() == id.len()).then(|| {
        attribute.emit_value(&mut id);
        u64::from_ne_bytes(id)
    })
}

/// A network socket among this process's descriptors. A gate covers only sockets that are created
/// inside its cgroup, so a child could speak through this one for ever.
pub fn inherited_network_socket() -> io::Result<Option<RawFd>> {
    let entries = std::fs::read_dir("/proc/self/fd")?.filter_map(Result::ok);
    let mut fds = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    Ok(fds.find(|fd| {
        use AddressFamily::{Inet, Inet6, Packet};
        let family = getsockname::<SockaddrStorage>(*fd).map(|address| address.family());
        matches!(family, Ok(Some(Inet | Inet6 | Packet)))
    }))
}

/// Whether the other end of a Unix socket has yet to read something.
pub fn has_unread_output(stream: BorrowedFd<'_>) -> bool {
    let mut queued: libc::c_int = 0;
    // SAFETY: the request writes one `int`.
    let status = unsafe { libc::ioctl(stream.as_raw_fd(), libc::TIOCOUTQ, &raw mut queued) };
    status == 0 && queued > 0
}

/// Sends bytes with a descriptor attached.
pub fn send_with_fd(stream: &UnixStream, bytes: &[u8], fd: BorrowedFd<'_>) -> io::Result<usize> {
    let (data, fds) = ([io::IoSlice::new(bytes)], [fd.as_raw_fd()]);
    let rights = [ControlMessage::ScmRights(&fds)];
    let flags = MsgFlags::MSG_NOSIGNAL;
    Ok(sendmsg::<()>(
        stream.as_raw_fd(),
        &data,
        &rights,
        flags,
        None,
    )?)
}

/// Reads bytes, and the descriptor that came with them, if one did.
pub fn receive_with_fd(
    stream: &UnixStream,
    buffer: &mut [u8],
) -> io::Result<(usize, Option<OwnedFd>)> {
    let mut data = [io::IoSliceMut::new(buffer)];
    let mut space = nix::cmsg_space!(RawFd);
    let flags = MsgFlags::MSG_CMSG_CLOEXEC;
    let message = recvmsg::<()>(stream.as_raw_fd(), &mut data, Some(&mut space), flags)?;
    let mut received = None;
    for control in message.cmsgs()? {
        if let ControlMessageOwned::ScmRights(fds) = control {
            for fd in fds {
                // SAFETY: the kernel has just made this descriptor, so nothing else owns it.
                received = Some(unsafe { OwnedFd::from_raw_fd(fd) });
            }
        }
    }
    Ok((message.bytes, received))
}
