//! The rows of `ss` and `netstat`. They are read as words, not columns, so that any version, any
//! choice of options and any wrapping of lines reads the same.

use super::{Counters, Socket, State, fields, unwrap};
use crate::endpoint::Port;
use crate::{Connection, Endpoint};

/// The words that belong to one socket are far fewer.
const MAX_FIELDS: usize = 4096;

#[derive(Default)]
pub struct Dump {
    pub sockets: Vec<Socket>,
    pub counters: Counters,
    /// It has a table's heading or other kinds of socket, so it is a dump even with no TCP in it.
    pub titled: bool,
}

impl Dump {
    pub fn parse(text: &str) -> Self {
        let lines = unwrap::lines(text, starts_row);
        let (mut words, mut line_starts) = (Vec::new(), Vec::new());
        for line in &lines {
            line_starts.push(words.len());
            words.extend(line.split_whitespace());
        }
        Self {
            sockets: sockets(&words, &line_starts),
            counters: Counters::parse(text),
            titled: words
                .windows(2)
                .any(|pair| matches!(pair, ["Recv-Q", "Send-Q"] | ["u_str", "ESTAB"])),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.sockets.is_empty() && self.counters.is_empty() && !self.titled
    }
}

fn state(word: &str) -> Option<State> {
    if word.len() > 12 {
        return None;
    }
    Some(match &*word.replace(['-', '_'], "") {
        "LISTEN" | "LISTENING" => State::Listen,
        "SYNSENT" => State::SynSent,
        "CLOSEWAIT" => State::CloseWait,
        "ESTAB" | "ESTABLISHED" => State::Open,
        "FINWAIT1" | "FINWAIT2" | "LASTACK" | "CLOSING" => State::Closing,
        "SYNRECV" | "SYNRCVD" | "TIMEWAIT" | "CLOSE" | "CLOSED" | "UNCONN" => State::Passing,
        _ => return None,
    })
}

/// Whether the word names TCP, if it names a protocol.
fn is_tcp(word: &str) -> Option<bool> {
    match word.trim_end_matches(['4', '6']) {
        "tcp" | "TCP" => Some(true),
        "udp" | "UDP" | "udplite" | "raw" | "icmp" | "sctp" | "mptcp" | "dccp" | "nl" | "unix"
        | "u_str" | "u_dgr" | "u_seq" | "p_raw" | "p_dgr" | "v_str" | "v_dgr" | "xdp" | "???" => {
            Some(false)
        }
        _ => None,
    }
}

fn starts_row(line: &str) -> bool {
    let first = line.split(' ').next().unwrap_or_default();
    line.starts_with('\t') || state(first).is_some() || is_tcp(first).is_some()
}

/// Two queues and two endpoints, which every row has.
fn core(words: &[&str]) -> Option<(u64, u64, Connection)> {
    let [receive, send, from, to, ..] = words else {
        return None;
    };
    let (receive, send) = (receive.parse::<u32>().ok()?, send.parse::<u32>().ok()?);
    let (from, to) = (Endpoint::parse(from)?, peer(to)?);
    Some((receive.into(), send.into(), Connection { from, to }))
}

/// Some versions of `ss` leave no space before the next column.
fn peer(word: &str) -> Option<Endpoint> {
    let glued = ["users:(", "timer:("].iter().find_map(|it| word.find(it));
    Endpoint::parse(&word[..glued.unwrap_or(word.len())])
}

fn sockets(words: &[&str], line_starts: &[usize]) -> Vec<Socket> {
    let mut sockets = Vec::new();
    let mut titled = false;
    for at in 0..words.len() {
        titled |= words[at] == "Recv-Q";
        let Some((receive_queue, send_queue, connection)) = core(&words[at..]) else {
            continue;
        };
        let before = |back: usize| at.checked_sub(back).map_or("", |index| words[index]);
        // `ss` puts the state first, unless it was asked for one state. `netstat` puts it last.
        let leading = state(before(1));
        let protocol = is_tcp(before(if leading.is_some() { 2 } else { 1 }));
        let mut rest = &words[at + 3..];
        let trailing = (rest.get(1)).filter(|_| leading.is_none() && protocol.is_some());
        let trailing = trailing.and_then(|word| state(word));
        let ends = |index: &usize| {
            let word = rest[*index];
            is_tcp(word).is_some() || word == "Recv-Q" || core(&rest[*index..]).is_some()
        };
        let most = rest.len().min(MAX_FIELDS);
        rest = &rest[..(1..most).find(ends).unwrap_or(most)];

        let mut socket = Socket {
            connection,
            state: State::Open,
            receive_queue,
            send_queue: Some(send_queue),
            timer: None,
            memory: None,
            info: None,
            process: None,
            gate: None,
            unresolved: false,
        };
        fields::read(&mut socket, rest);
        let stated = leading.or(trailing);
        let labelled = titled || stated.is_some() || protocol.is_some();
        let bare = || line_starts.binary_search(&at).is_ok() && is_bare_row(&socket);
        if protocol == Some(false) || before(1) == "UNCONN" || !(labelled || bare()) {
            continue;
        }
        socket.state = stated.unwrap_or_else(|| infer_state(&socket));
        if trailing == Some(State::Listen) && send_queue == 0 {
            socket.send_queue = None;
        }
        sockets.push(socket);
    }
    sockets
}

/// With `-H` and a state filter nothing labels a row, and a log's line must not pass for one.
fn is_bare_row(socket: &Socket) -> bool {
    let Connection { from, to } = &socket.connection;
    let numeric = |end: &Endpoint| matches!(end.host, crate::endpoint::Host::Address(_));
    socket.info.is_some() || to.port == Port::Any || numeric(from) && numeric(to)
}

fn infer_state(socket: &Socket) -> State {
    let never_answered = |info: super::Info| info.rtt == 0.0 && info.bytes_acked == 0;
    if socket.connection.to.port == Port::Any {
        State::Listen
    } else if socket.queued() == 1 && socket.info.is_some_and(never_answered) {
        State::SynSent
    } else {
        State::Open
    }
}
