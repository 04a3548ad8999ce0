//! What only many sockets together show.

use std::collections::{BTreeMap, BTreeSet};

use super::{Judge, Socket, State};
use crate::endpoint::{Host, Port};
use crate::words::{count, number, span};
use crate::{Cause, Connection, Endpoint, Fault, Finding, advice};

/// A pool of idle connections that the server has closed holds fewer.
pub const MIN_LEAK: usize = 20;
/// With nothing in common but their host, they may be the pools of many programs.
const MIN_SCATTERED: usize = 100;
/// An application may take this many times `--min-stall` to finish a request and close.
const CLOSING_TIME: f64 = 5.0;
/// A browser or a pool opens a few at once.
const MIN_PENDING: usize = 8;
const MAX_NAMED: usize = 3;

fn anyone() -> Endpoint {
    Endpoint {
        host: Host::Name("*".into()),
        port: Port::Any,
    }
}

/// Takes out the sockets of each key that at least `least` share.
fn take_crowds<'a, K: Ord>(
    sockets: &mut Vec<&'a Socket>,
    least: usize,
    key: impl Fn(&'a Socket) -> Option<K>,
) -> Vec<Vec<&'a Socket>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    sockets
        .drain(..)
        .for_each(|it| groups.entry(key(it)).or_default().push(it));
    let mut crowds = Vec::new();
    for (key, group) in groups {
        match key.is_some() && group.len() >= least {
            true => crowds.push(group),
            false => sockets.extend(group),
        }
    }
    crowds
}

/// A finding about the crowd, with `*` for whatever its sockets do not share.
fn about(crowd: &[&Socket], mut finding: Finding) -> Finding {
    let shared = |end: fn(&Socket) -> &Endpoint| {
        let (first, mut ends) = (end(crowd[0]), crowd.iter().map(|it| end(it)));
        let mut shared = anyone();
        if ends.clone().all(|it| it.host == first.host) {
            shared.host = first.host.clone();
        }
        if ends.all(|it| it.port == first.port) {
            shared.port = first.port.clone();
        }
        shared
    };
    let owners = BTreeSet::from_iter(crowd.iter().filter_map(|it| it.process.as_deref()));
    let mut named = Vec::from_iter(owners.iter().copied().take(MAX_NAMED)).join(", ");
    if owners.len() > MAX_NAMED {
        named += &format!(" and {} more", owners.len() - MAX_NAMED);
    }
    finding.process = Some(named).filter(|it| !it.is_empty());
    let (from, to) = (
        shared(|it| &it.connection.from),
        shared(|it| &it.connection.to),
    );
    finding
        .figure("sockets", crowd.len() as u64)
        .about(Connection { from, to })
}

/// How long nothing has passed, the peer's FIN included.
fn silence(socket: &Socket) -> Option<f64> {
    let info = socket.info.filter(|it| it.has_ages())?;
    let ages = [info.last_send, info.last_receive, info.last_ack];
    ages.into_iter()
        .filter(|it| *it > 0.0)
        .reduce(f64::min)
        .or(Some(0.0))
}

impl Judge {
    /// Whether the peer has closed it, and its application has had the time to do so too.
    pub fn is_left_open(&self, socket: &Socket) -> bool {
        let is_old = |it| it >= self.min_stall * CLOSING_TIME;
        socket.state == State::CloseWait
            && socket.queued() == 0
            && silence(socket).is_none_or(is_old)
    }

    pub fn leaks<'a>(&self, sockets: impl Iterator<Item = &'a Socket>) -> Vec<Finding> {
        let mut left = Vec::from_iter(sockets.filter(|it| self.is_left_open(it)));
        let mut crowds = take_crowds(&mut left, MIN_LEAK, |it| Some(&it.connection.from));
        crowds.extend(take_crowds(&mut left, MIN_LEAK, |it| it.process.as_ref()));
        crowds.extend(take_crowds(&mut left, MIN_LEAK, |it| {
            Some(&it.connection.to)
        }));
        crowds.extend(take_crowds(&mut left, MIN_SCATTERED, |_| Some(())));
        crowds.iter().map(|it| leak(it)).collect()
    }
}

fn leak(crowd: &[&Socket]) -> Finding {
    let summary = "The application does not close connections that their peers have closed.";
    let oldest = crowd.iter().filter_map(|it| silence(it)).reduce(f64::max);
    // The peer's FIN counts as one byte.
    let unread = crowd.iter().filter(|it| it.receive_queue > 1).count() as u64;
    let finding = Finding::new(Cause::CloseWaitLeak, Fault::Application, summary)
        .because(format!("{} are in CLOSE-WAIT.", count(crowd.len() as u64, "socket")))
        .because(match oldest {
            Some(oldest) => format!("The oldest has been idle for {}.", span(oldest)),
            None => "This output does not show for how long.".into(),
        })
        .maybe((unread > 0).then(|| format!("{} of them hold data that was never read.", number(unread))))
        .advise(
            "Each holds a file descriptor until the process closes it, and no kernel setting frees \
             it. Look for a path that skips close(), such as an error or an unread response, for a \
             pool that never drops idle connections, or for blocked threads. A restart clears them.",
        );
    about(crowd, finding)
}

/// Connects with no timer to tell their age. A handshake is so short that a snapshot catches few,
/// so many to one peer are failing. Returns a warning about the others.
pub fn pending<'a>(
    sockets: impl Iterator<Item = &'a Socket> + Clone,
) -> (Vec<Finding>, Option<String>) {
    let is_bare =
        |it: &&Socket| it.state == State::SynSent && it.timer.is_none() && it.info.is_none();
    let mut pending = Vec::from_iter(sockets.clone().filter(is_bare));
    let mut open = foldhash::HashMap::<&Endpoint, usize>::default();
    for socket in sockets.filter(|it| it.state == State::Open && !pending.is_empty()) {
        *open.entry(&socket.connection.to).or_default() += 1;
    }
    let mut findings = Vec::new();
    for crowd in take_crowds(&mut pending, MIN_PENDING, |it| Some(&it.connection.to)) {
        let open = open.get(&crowd[0].connection.to).copied().unwrap_or(0);
        if open >= crowd.len() {
            pending.extend(crowd);
            continue;
        }
        let summary = "Many connects to one peer are waiting for an answer.";
        let (waiting, open) = (count(crowd.len() as u64, "socket"), number(open as u64));
        let finding = Finding::new(Cause::ConnectFailing, Fault::Unknown, summary)
            .kind("pending")
            .because(format!("{waiting} are in SYN-SENT, and {open} connected."))
            .advise(advice::CONNECT);
        findings.push(about(&crowd, finding));
    }
    let warning = pending.first().map(|first| {
        format!(
            "{} in SYN-SENT, such as {}, could not be judged without timers; if they are still there a few seconds later, those connects are failing",
            count(pending.len() as u64, "connection"),
            first.connection
        )
    });
    (findings, warning)
}
