//! One request to netlink, and its replies.

use std::io;

use netlink_packet_core::{
    NLM_F_ACK, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR, NetlinkHeader, NetlinkMessage,
    NetlinkPayload,
};
use netlink_packet_route::RouteNetlinkMessage as Message;
use netlink_sys::protocols::NETLINK_ROUTE;
use netlink_sys::{Socket, SocketAddr};

const HEADER: usize = 16;
/// The kernel fills no more than this for one read.
const BUFFER: usize = 32 << 10;
/// The bits of an attribute's kind that are not flags.
const KIND: u16 = 0x3fff;

pub(crate) fn request(message: Message, flags: u16) -> io::Result<Vec<Message>> {
    // A socket for each request means that no reply can be left over from another.
    let socket = Socket::new(NETLINK_ROUTE)?;
    let mut header = NetlinkHeader::default();
    header.flags = NLM_F_REQUEST | NLM_F_ACK | flags;
    let mut packet = NetlinkMessage::new(header, NetlinkPayload::InnerMessage(message));
    packet.finalize();
    let mut bytes = vec![0; packet.buffer_len()];
    packet.serialize(&mut bytes);
    socket.send_to(&bytes, &SocketAddr::new(0, 0), 0)?;

    let mut replies = Vec::new();
    loop {
        let (bytes, _) = socket.recv_from_full()?;
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let reply = NetlinkMessage::deserialize(rest).map_err(io::Error::other)?;
            let len = (reply.header.length as usize).next_multiple_of(4);
            rest = rest.get(len..).unwrap_or_default();
            match reply.payload {
                NetlinkPayload::InnerMessage(inner) => replies.push(inner),
                NetlinkPayload::Error(error) if error.code.is_some() => return Err(error.to_io()),
                NetlinkPayload::Error(_) | NetlinkPayload::Done(_) => return Ok(replies),
                _ => {}
            }
        }
    }
}

/// Succeeds too if there is nothing to delete.
pub(crate) fn delete(message: Message) -> io::Result<()> {
    use libc::{EADDRNOTAVAIL, ENODEV, ENOENT, ENXIO, ESRCH};
    let is_gone = |code| matches!(code, EADDRNOTAVAIL | ENODEV | ENOENT | ENXIO | ESRCH);
    match request(message, 0) {
        Err(error) if error.raw_os_error().is_some_and(is_gone) => Ok(()),
        outcome => outcome.map(drop),
    }
}

/// For dumps that are too long to decode into typed messages, which allocate for every attribute.
pub(crate) struct Raw {
    socket: Socket,
    buffer: Vec<u8>,
}

impl Raw {
    pub fn open(protocol: isize) -> io::Result<Self> {
        let (socket, buffer) = (Socket::new(protocol)?, Vec::with_capacity(BUFFER));
        Ok(Self { socket, buffer })
    }

    pub fn ask(
        &mut self,
        kind: u16,
        flags: u16,
        body: &[u8],
        mut visit: impl FnMut(&[u8]),
    ) -> io::Result<()> {
        let request = [
            &((HEADER + body.len()) as u32).to_ne_bytes()[..],
            &kind.to_ne_bytes(),
            &(NLM_F_REQUEST | flags).to_ne_bytes(),
            &[0; 8],
            body,
        ];
        self.socket.send(&request.concat(), 0)?;
        loop {
            self.buffer.clear();
            self.socket.recv(&mut self.buffer, 0)?;
            let mut rest = &self.buffer[..];
            while let Some(body) = rest.get(HEADER..u32::from_ne_bytes(field(rest, 0)) as usize) {
                match (
                    u16::from_ne_bytes(field(rest, 4)),
                    i32::from_ne_bytes(field(body, 0)),
                ) {
                    (NLMSG_DONE | NLMSG_ERROR, 0) => return Ok(()),
                    (NLMSG_DONE | NLMSG_ERROR, code) => {
                        return Err(io::Error::from_raw_os_error(-code));
                    }
                    _ => visit(body),
                }
                rest = rest
                    .get((HEADER + body.len()).next_multiple_of(4)..)
                    .unwrap_or_default();
            }
        }
    }
}

/// Zeros where an older kernel's structure has ended.
pub(crate) fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    bytes
        .get(at..)
        .and_then(<[u8]>::first_chunk)
        .copied()
        .unwrap_or([0; N])
}

/// The kind and the value of each.
pub(crate) fn attributes(mut rest: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let value = rest.get(4..u16::from_ne_bytes(field(rest, 0)).into())?;
        let kind = u16::from_ne_bytes(field(rest, 2)) & KIND;
        rest = (rest.get((4 + value.len()).next_multiple_of(4)..)).unwrap_or_default();
        Some((kind, value))
    })
}
