//! TCP sockets and counters, as the kernel reports them and as tools print them.

mod counters;
pub(crate) mod crowds;
pub(crate) mod far_end;
mod fields;
mod findings;
pub(crate) mod judge;
mod queueless;
mod schedule;
pub(crate) mod snapshots;
pub(crate) mod text;

pub use counters::Counters;
pub use judge::Judge;

use crate::Connection;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Listen,
    SynSent,
    SynReceived,
    /// A connection that is over.
    Passing,
    Open,
    CloseWait,
    /// Closed by this side, whose FIN counts as one byte of the send queue.
    Closing,
}

impl State {
    /// As any tool spells it.
    fn named(word: &str) -> Option<Self> {
        if !(5..=12).contains(&word.len()) {
            return None;
        }
        Some(match &*word.replace(['-', '_'], "").to_ascii_uppercase() {
            "LISTEN" | "LISTENING" => Self::Listen,
            "SYNSENT" => Self::SynSent,
            "SYNRECV" | "SYNRCVD" | "SYNRECEIVED" => Self::SynReceived,
            "CLOSEWAIT" => Self::CloseWait,
            "ESTAB" | "ESTABLISHED" => Self::Open,
            "FINWAIT1" | "FINWAIT2" | "LASTACK" | "CLOSING" => Self::Closing,
            "TIMEWAIT" | "CLOSE" | "CLOSED" | "UNCONN" | "BOUND" => Self::Passing,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimerKind {
    Retransmit,
    KeepAlive,
    Persist,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timer {
    pub kind: TimerKind,
    /// Seconds until it fires.
    pub left: f64,
    /// Retries or probes that are unanswered so far.
    pub tries: u64,
}

/// The socket's memory in bytes, as `ss -m` shows it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    pub received: u64,
    pub receive_buffer: u64,
    /// Handed to the layers below TCP, and not yet sent by them.
    pub in_device_queue: u64,
    pub send_buffer: u64,
    pub write_queue: u64,
    /// Packets that arrived and were dropped, mostly for want of room.
    pub drops: u64,
}

/// What `ss -i` shows, with times in seconds. It leaves out fields that are zero, and old versions
/// lack many, so a zero here can also mean that the field is not known.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Info {
    pub rto: f64,
    pub rtt: f64,
    pub backoff: u64,
    pub mss: u64,
    pub unacked: u64,
    pub sacked: u64,
    pub lost: u64,
    /// Retransmissions that the layers below TCP accepted, and that are still unacknowledged.
    pub resent_in_flight: u64,
    pub resent: u64,
    /// Retransmissions that the peer reported as duplicates.
    pub needless: u64,
    pub segments_out: u64,
    pub data_segments_out: u64,
    pub bytes_acked: u64,
    pub bytes_received: u64,
    pub last_send: f64,
    pub last_receive: f64,
    pub last_ack: f64,
    pub busy: f64,
    pub window_limited: f64,
    pub peer_window: Option<u64>,
}

impl Info {
    fn has_ages(&self) -> bool {
        self.last_send + self.last_receive + self.last_ack > 0.0 || self.bytes_received > 0
    }
}

/// A SafeTimer gate that is dropping a socket's packets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gate {
    Member(String),
    /// The gate of the member that the socket is a local client of.
    Server(String),
    Address,
    Host,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Socket {
    pub connection: Connection,
    pub state: State,
    pub receive_queue: u64,
    /// For a listener this is its backlog, which `netstat` does not show.
    pub send_queue: Option<u64>,
    pub timer: Option<Timer>,
    pub memory: Option<Memory>,
    pub info: Option<Info>,
    pub process: Option<String>,
    pub gate: Option<Gate>,
    /// The peer is on the same link, and does not answer ARP.
    pub unresolved: bool,
}

impl Socket {
    /// One of which nothing else is known.
    fn new(connection: Connection, state: State) -> Self {
        Self {
            connection,
            state,
            receive_queue: 0,
            send_queue: None,
            timer: None,
            memory: None,
            info: None,
            process: None,
            gate: None,
            unresolved: false,
        }
    }

    fn queued(&self) -> u64 {
        self.send_queue.unwrap_or(0)
    }

    fn timer(&self, kind: TimerKind) -> Option<Timer> {
        self.timer.filter(|timer| timer.kind == kind)
    }

    /// Whether it could be stalled at all. Most sockets of a host are not.
    pub fn is_waiting(&self) -> bool {
        let probing = self.timer.is_some_and(|timer| timer.tries > 0);
        match self.state {
            State::SynReceived | State::Passing => false,
            State::Listen => self.receive_queue > 0,
            // Clients often vanish without a goodbye, and nobody waits for it.
            State::Closing if self.queued() <= 1 && self.receive_queue == 0 => false,
            _ => self.receive_queue > 0 || self.queued() > 0 || probing,
        }
    }

    /// Whether a timeout has passed, so that a little more time may prove a stall.
    pub fn is_faltering(&self) -> bool {
        let retrying = self.timer.is_some_and(|timer| timer.tries > 0);
        self.state == State::SynSent
            || self.queued() > 0 && (retrying || self.info.is_some_and(|it| it.backoff > 0))
    }

    /// Whether the peer has acknowledged anything between `earlier` and this sample.
    pub fn has_sent_since(&self, earlier: &Self) -> bool {
        let acked = |socket: &Self| socket.info.map(|info| info.bytes_acked);
        acked(self)
            .zip(acked(earlier))
            .is_some_and(|(now, then)| now > then)
            || self.queued() < earlier.queued()
    }

    /// Whether the application has read anything between `earlier` and this sample.
    fn has_read_since(&self, earlier: &Self) -> bool {
        let read = |socket: &Self| {
            let received = socket.info.map(|info| info.bytes_received);
            received.map(|it| it.saturating_sub(socket.receive_queue))
        };
        read(self)
            .zip(read(earlier))
            .is_some_and(|(now, then)| now > then)
            || self.receive_queue < earlier.receive_queue
    }
}
