//! What a packet tells, whether it was captured or printed.

use std::net::SocketAddr;

use super::Time;
use super::payload::Payload;

pub const FIN: u8 = 1;
pub const SYN: u8 = 2;
pub const RST: u8 = 4;
pub const ACK: u8 = 16;

#[derive(Clone, Copy)]
pub struct Segment {
    pub time: Time,
    /// Tells the places at which one capture sees the same packet.
    pub tap: u32,
    pub from: SocketAddr,
    pub to: SocketAddr,
    pub seq: u32,
    /// False where tcpdump has printed no `seq`, and nothing before tells it.
    pub has_seq: bool,
    pub ack: u32,
    pub flags: u8,
    pub window: u16,
    pub len: u32,
    /// Zero if it has no such option.
    pub mss: u16,
    pub sacks: [Option<(u32, u32)>; 4],
    /// The IP identifier and TCP's timestamp, in which a retransmission differs from a copy.
    pub stamp: u64,
    pub payload: Payload,
}

impl Segment {
    pub fn has(&self, flags: u8) -> bool {
        self.flags & flags != 0
    }
}

/// Why a packet was not delivered, as ICMP or ICMPv6 puts it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Problem {
    /// With the next link's MTU, which old routers leave at zero.
    TooBig(u32),
    Unreachable,
    Prohibited,
    PortClosed,
    Expired,
}

/// An ICMP error about a segment that went `from` one end `to` the other.
#[derive(Clone, Copy)]
pub struct Notice {
    pub time: Time,
    /// Its port is zero.
    pub reporter: SocketAddr,
    pub problem: Problem,
    pub from: SocketAddr,
    pub to: SocketAddr,
}

pub enum Packet {
    Tcp(Segment),
    Icmp(Notice),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Skipped {
    Udp,
    Icmp,
    /// ARP, routing protocols, later fragments and such.
    Other,
    Encrypted,
    UnknownLink(i32),
    UnknownEtherType(u16),
    UnknownProtocol(u8),
    TooShort,
    Malformed,
    TooDeep,
    Excess,
    Terse,
    Garbled,
}
