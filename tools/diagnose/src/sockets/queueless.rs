//! Rows that have ends and a state, and no queues: Windows' `netstat`, PowerShell's
//! `Get-NetTCPConnection`, and `lsof -i`.

use super::{Socket, State};
use crate::{Connection, Endpoint};

pub fn row(line: &str) -> Option<Socket> {
    let words = Vec::from_iter(line.split_whitespace().take(12));
    let is_tcp = |word: &str| word.eq_ignore_ascii_case("tcp");
    let pid = |word: &&str| word.parse::<u32>().ok();
    let (ends, state, process) = match words[..] {
        [protocol, from, to, state, ref rest @ ..] if is_tcp(protocol) => {
            let process = rest.first().and_then(pid).map(|pid| format!("pid {pid}"));
            ([from, to].map(Endpoint::parse), state, process)
        }
        [name, owner, .., protocol, ends, state] if is_tcp(protocol) && state.starts_with('(') => {
            let (from, to) = ends.split_once("->").unwrap_or((ends, "*:*"));
            let process = pid(&owner).map(|pid| format!("{name} (pid {pid})"));
            (
                [from, to].map(Endpoint::parse),
                state.trim_matches(['(', ')']),
                process,
            )
        }
        [from, port, to, other, state, ..]
            if pid(&port).and(pid(&other)).is_some() && from.contains(['.', ':']) =>
        {
            (
                [Endpoint::of(from, port), Endpoint::of(to, other)],
                state,
                None,
            )
        }
        _ => return None,
    };
    let [from, to] = ends;
    let mut socket = Socket::new(
        Connection {
            from: from?,
            to: to?,
        },
        State::named(state)?,
    );
    socket.process = process;
    Some(socket)
}
