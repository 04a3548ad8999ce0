//! The sockets that a gate must outlast, and those that it cannot cover.

use std::collections::HashSet;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use libc::{IPPROTO_TCP, IPPROTO_UDP};
use nix::sys::socket::{
    AddressFamily, ControlMessage, ControlMessageOwned, MsgFlags, SockaddrLike, SockaddrStorage,
    getsockname, recvmsg, sendmsg,
};

pub use crate::sock_diag::Socket;
use crate::sock_diag::{Table, state};

/// A dump can skip a socket while others come and go, so it is repeated until it shows no new one.
const MAX_SWEEPS: usize = 8;

pub fn tcp_listeners() -> io::Result<Vec<Socket>> {
    Table::open()?.list(IPPROTO_TCP, state::LISTEN)
}

pub fn tcp_sessions() -> io::Result<Vec<Socket>> {
    Table::open()?.list(IPPROTO_TCP, state::ESTABLISHED)
}

/// Those that are bound but not connected.
pub fn udp_listeners() -> io::Result<Vec<Socket>> {
    Table::open()?.list(IPPROTO_UDP, state::CLOSE)
}

pub fn udp_sockets() -> io::Result<Vec<Socket>> {
    Table::open()?.list(IPPROTO_UDP, state::ANY)
}

/// Destroys the TCP sockets that these cgroups' dead processes left behind. Their gate keeps them
/// mute either way; this frees their ports, and lets peers get a reset instead of waiting.
pub fn destroy_in_cgroups(ids: &[u64]) -> io::Result<usize> {
    destroy(state::ANY & !state::TIME_WAIT, |it| {
        ids.contains(&it.cgroup)
    })
}

/// Destroys the `stale` TCP connections with all that they have queued, and counts them. Listeners
/// stay, because their owners would not open them again.
pub fn destroy_connections(stale: impl Fn(&Socket) -> bool) -> io::Result<usize> {
    let idle = state::LISTEN | state::TIME_WAIT | state::CLOSE;
    destroy(state::ANY & !idle, stale)
}

fn destroy(states: u32, doomed: impl Fn(&Socket) -> bool) -> io::Result<usize> {
    let (mut table, mut destroyed) = (Table::open()?, HashSet::new());
    for _ in 0..MAX_SWEEPS {
        let before = destroyed.len();
        let mut found = Vec::new();
        table.skim(IPPROTO_TCP, states, |it| {
            found.extend(doomed(&it).then(|| (it.id, it.is_in(state::FIN_WAIT2))));
        })?;
        for (id, is_finished) in found {
            if destroyed.insert(id)
                && let Err(error) = table.destroy(&id)
                // Older kernels cannot destroy an orphan in that state, which has nothing to send.
                && !is_finished
            {
                return Err(error);
            }
        }
        if destroyed.len() == before {
            break;
        }
    }
    Ok(destroyed.len())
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
pub fn send_with_fds(
    stream: &UnixStream,
    bytes: &[u8],
    fds: &[BorrowedFd<'_>],
) -> io::Result<usize> {
    let data = [io::IoSlice::new(bytes)];
    let fds = Vec::from_iter(fds.iter().map(AsRawFd::as_raw_fd));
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

/// Reads bytes, and up to two descriptors that came with them.
pub fn receive_with_fds(
    stream: &UnixStream,
    buffer: &mut [u8],
) -> io::Result<(usize, Vec<OwnedFd>)> {
    let mut data = [io::IoSliceMut::new(buffer)];
    let mut space = nix::cmsg_space!([RawFd; 2]);
    let flags = MsgFlags::MSG_CMSG_CLOEXEC;
    let message = recvmsg::<()>(stream.as_raw_fd(), &mut data, Some(&mut space), flags)?;
    let mut received = Vec::new();
    for control in message.cmsgs()? {
        if let ControlMessageOwned::ScmRights(fds) = control {
            for fd in fds {
                // SAFETY: the kernel has just made this descriptor, so nothing else owns it.
                received.push(unsafe { OwnedFd::from_raw_fd(fd) });
            }
        }
    }
    Ok((message.bytes, received))
}
