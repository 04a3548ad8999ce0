//! The rows of `ss` and `netstat`. They are read as words, not columns, so that any version, any
//! choice of options and any wrapping of lines reads the same.

use super::{Counters, Socket, State, fields, queueless};
use crate::endpoint::Port;
use crate::input::unwrap;
use crate::{Connection, Endpoint};

/// The words that belong to one socket are far fewer.
const MAX_FIELDS: usize = 4096;

#[derive(Default)]
pub struct Dump {
    pub sockets: Vec<Socket>,
    pub counters: Counters,
    /// It has a table's heading or other kinds of socket, so it is a dump even with no TCP in it.
    pub titled: bool,
    /// The lines that look like TCP's rows and could not be read: how many, and the first.
    pub unread: (u64, String),
}

impl Dump {
    pub fn parse(text: &str) -> Self {
        let lines = unwrap::lines(text, starts_row);
        let (mut words, mut line_starts) = (Vec::new(), Vec::new());
        for line in &lines {
            line_starts.push(words.len());
            words.extend(line.split_whitespace());
        }
        let (mut sockets, rows) = sockets(&words, &line_starts);
        let mut unread = (0, String::new());
        for (line, start) in lines.iter().zip(line_starts) {
            // A row that is wrapped has its state a few words from its queues.
            let next_row = rows.get(rows.partition_point(|it| it + 4 < start));
            let end = start + line.split_whitespace().count();
            if next_row.is_some_and(|it| *it < end + 2) {
                continue;
            }
            match queueless::row(line) {
                Some(socket) => sockets.push(socket),
                None if looks_like_row(&words[start..end]) => {
                    unread.0 += 1;
                    if unread.0 == 1 {
                        unread.1 = crate::words::excerpt(&words[start..end].join(" "), 100);
                    }
                }
                None => {}
            }
        }
        Self {
            sockets,
            unread,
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

/// Whether the word names TCP, if it names a protocol.
fn is_tcp(word: &str) -> Option<bool> {
    // `grep` puts the file's name first.
    match word.rsplit(':').next()?.trim_end_matches(['4', '6']) {
        "tcp" | "TCP" | "Tcp" => Some(true),
        "udp" | "UDP" | "udplite" | "raw" | "icmp" | "sctp" | "mptcp" | "dccp" | "nl" | "unix"
        | "icm" | "div" | "tipc" | "ip" | "u_str" | "u_dgr" | "u_seq" | "p_raw" | "p_dgr"
        | "v_str" | "v_dgr" | "xdp" | "???" => Some(false),
        _ => None,
    }
}

fn starts_row(line: &str) -> bool {
    let words = Vec::from_iter(line.split_whitespace().take(12));
    let first = words.first().copied().unwrap_or_default();
    line.starts_with('\t')
        || State::named(first).is_some()
        || is_tcp(first).is_some()
        || queueless::row(line).is_some()
        // The end of a folded row can have an address and a state too, but has fewer words.
        || words.len() >= 7 && looks_like_row(&words)
}

/// It has an address, and begins with TCP's name or has one of its states.
fn looks_like_row(words: &[&str]) -> bool {
    let is_state = |word: &&str| !word.contains(char::is_lowercase) && State::named(word).is_some();
    let is_named = words.first().and_then(|it| is_tcp(it));
    (is_named.unwrap_or_else(|| words.iter().any(is_state)))
        && words.iter().any(|it| {
            it.contains(|letter: char| letter.is_ascii_digit()) && Endpoint::parse(it).is_some()
        })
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

/// The TCP sockets, and where the queues of each row are, of any protocol.
fn sockets(words: &[&str], line_starts: &[usize]) -> (Vec<Socket>, Vec<usize>) {
    let (mut sockets, mut rows) = (Vec::new(), Vec::new());
    let (mut titled, mut has_protocols) = (false, false);
    for at in 0..words.len() {
        if words[at].eq_ignore_ascii_case("Recv-Q") {
            let heading = &words[at.saturating_sub(2)..at];
            let is_protocol = |it: &&str| {
                ["Proto", "Netid"]
                    .iter()
                    .any(|name| it.eq_ignore_ascii_case(name))
            };
            (titled, has_protocols) = (true, heading.iter().any(is_protocol));
        }
        let Some((receive_queue, send_queue, connection)) = core(&words[at..]) else {
            continue;
        };
        rows.push(at);
        let before = |back: usize| at.checked_sub(back).map_or("", |index| words[index]);
        // `ss` puts the state first, unless it was asked for one state. `netstat` puts it last.
        let leading = State::named(before(1));
        let back = if leading.is_some() { 2 } else { 1 };
        // Under a column of protocols, whatever begins the row is one, known or not.
        let begins_row = at >= back
            && line_starts.binary_search(&(at - back)).is_ok()
            && line_starts.binary_search(&(at - back + 1)).is_err();
        let protocol = is_tcp(before(back)).or((has_protocols && begins_row).then_some(false));
        let mut rest = &words[at + 3..];
        let trailing = (rest.get(1)).filter(|_| leading.is_none() && protocol.is_some());
        let trailing = trailing.and_then(|word| State::named(word));
        let ends = |index: &usize| {
            let word = rest[*index];
            is_tcp(word).is_some() || word == "Recv-Q" || core(&rest[*index..]).is_some()
        };
        let most = rest.len().min(MAX_FIELDS);
        rest = &rest[..(1..most).find(ends).unwrap_or(most)];

        let mut socket = Socket::new(connection, State::Open);
        (socket.receive_queue, socket.send_queue) = (receive_queue, Some(send_queue));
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
    (sockets, rows)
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
