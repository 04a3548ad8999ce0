//! Where the evidence has both ends of a connection, each is asked before the other is blamed.

use crate::endpoint::{Host, Index, Port};
use crate::sockets::{Socket, State, far_end};
use crate::words::count;
use crate::{Cause, Endpoint, Fault, Finding};

/// The saved sockets, and the files that they are from.
#[derive(Default)]
pub struct Ends {
    sockets: Index<(Box<Socket>, usize)>,
    /// Each file's name, and the addresses that its connections have on its own host.
    files: Vec<(String, foldhash::HashSet<Host>)>,
}

impl Ends {
    pub fn add<'a>(&mut self, name: &str, sockets: impl Iterator<Item = &'a Socket>) {
        let mut hosts = foldhash::HashSet::default();
        for socket in sockets.filter(|it| it.state != State::Listen) {
            hosts.insert(socket.connection.from.host.clone());
            // `netstat` must not replace what `ss -i` has told.
            let known = self.sockets.get(&socket.connection);
            if socket.info.is_some() || known.is_none_or(|it| it.0.info.is_none()) {
                let entry = (Box::new(socket.clone()), self.files.len());
                self.sockets.insert(&socket.connection, entry);
            }
        }
        self.files.push((name.into(), hosts));
    }

    pub fn weigh(&self, findings: &mut Vec<Finding>) {
        for finding in findings.iter_mut() {
            let reversed = finding.connection.as_ref().map(|it| it.reversed());
            if let Some((peer, file)) = reversed.and_then(|it| self.sockets.get(&it)) {
                let before = (finding.cause, finding.evidence.len());
                far_end::weigh(finding, peer);
                if before != (finding.cause, finding.evidence.len()) {
                    finding.cite(&self.files[*file].0);
                }
            }
        }
        self.accept_queues(findings);
        opposites(findings);
    }

    /// A full accept queue drops SYNs, which the client takes for the network's doing.
    fn accept_queues(&self, findings: &mut [Finding]) {
        let listener = |it: &Finding| {
            let connection = it
                .connection
                .as_ref()
                .filter(|it| it.to.port == Port::Any)?;
            (it.cause == Cause::AcceptQueueFull)
                .then(|| (connection.from.clone(), it.sources.clone()))
        };
        let mut full = foldhash::HashMap::<Port, Vec<_>>::default();
        for (at, sources) in findings.iter().filter_map(listener) {
            full.entry(at.port.clone()).or_default().push((at, sources));
        }
        let serves = |at: &Endpoint, sources: &[String], host: &Host| {
            let is_any = matches!(&*at.host.to_string(), "*" | "0.0.0.0" | "::");
            let mut files = self.files.iter().filter(|it| sources.contains(&it.0));
            at.host == *host || is_any && files.any(|it| it.1.contains(host))
        };
        let is_unanswered = |it: &&mut Finding| {
            it.cause == Cause::ConnectFailing
                && matches!(it.kind, Some("unanswered" | "delayed" | "pending"))
        };
        for finding in findings.iter_mut().filter(is_unanswered) {
            let Some(to) = finding.connection.as_ref().map(|it| it.to.clone()) else {
                continue;
            };
            let mut listeners = full.get(&to.port).into_iter().flatten();
            if let Some((at, sources)) = listeners.find(|it| serves(&it.0, &it.1, &to.host)) {
                let summary = "The server drops the connect, because its accept queue is full.";
                finding.revise(
                    Cause::ConnectFailing,
                    Fault::Peer,
                    "accept-queue-full",
                    summary,
                    crate::advice::ACCEPT,
                );
                finding.evidence.push(format!(
                    "The server's listener on {at} is over its backlog."
                ));
                sources.iter().for_each(|it| finding.cite(it));
            }
        }
    }
}

/// Weighs each finding against those on the other direction of its connection.
fn opposites(findings: &mut Vec<Finding>) {
    let mut index = Index::<Vec<usize>>::default();
    for (at, finding) in findings.iter().enumerate() {
        if let Some(connection) = &finding.connection {
            let mut places = index.get(connection).cloned().unwrap_or_default();
            places.truncate(super::MAX_PER_CONNECTION);
            places.push(at);
            index.insert(connection, places);
        }
    }
    let mut is_kept = vec![true; findings.len()];
    for at in 0..findings.len() {
        let Some(connection) = findings[at].connection.clone() else {
            continue;
        };
        if findings[at].kind == Some("dropping") {
            // The receiver's own finding says the same.
            for other in index.get(&connection).into_iter().flatten() {
                is_kept[*other] &=
                    findings[*other].cause != Cause::Unread || findings[*other].kind.is_some();
            }
        }
        for other in index.get(&connection.reversed()).into_iter().flatten() {
            if let Ok([own, other]) = findings.get_disjoint_mut([at, *other]) {
                is_kept[at] &= stands(own, other);
            }
        }
    }
    let mut is_kept = is_kept.into_iter();
    findings.retain(|_| is_kept.next().unwrap_or(true));
}

/// Whether `own` still stands, given what was found on the way back.
fn stands(own: &mut Finding, other: &Finding) -> bool {
    match (own.cause, other.cause) {
        (Cause::ZeroWindow, Cause::Unread) => {
            let name = other
                .process
                .as_ref()
                .map(|it| format!(", {it},"))
                .unwrap_or_default();
            let unread = count(other.get("receive_queue").unwrap_or(0), "byte");
            own.evidence
                .push(format!("The receiver{name} has {unread} unread."));
        }
        (Cause::PeerSilent, Cause::Muted | Cause::NotLeavingHost) => {
            let summary = "The peer is silent because its own host holds its packets back.";
            let advice = format!("Fix {} as its finding says.", other.subject);
            own.revise(
                Cause::PeerSilent,
                Fault::Peer,
                "held-at-peer",
                summary,
                &advice,
            );
            own.evidence
                .push(format!("The peer's end is {}.", other.cause.name()));
            other.sources.iter().for_each(|it| own.cite(it));
        }
        // The server did answer, and the answer was held up.
        (
            Cause::SlowServer,
            Cause::Muted
            | Cause::NotLeavingHost
            | Cause::PeerSilent
            | Cause::MtuBlackHole
            | Cause::Loss,
        ) => {
            return own.kind == Some("late") && other.sources == own.sources;
        }
        _ => {}
    }
    true
}
