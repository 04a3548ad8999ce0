//! Brings together what different files say about one connection, one host or one peer.

mod ends;

use std::collections::BTreeSet;

pub use ends::Ends;

use crate::endpoint::{Host, Index};
use crate::words::{count, number};
use crate::{Cause, Endpoint, Fault, Finding};

/// A task's evidence names this many of its host's stalled sockets.
const MAX_NAMED: usize = 3;
/// Bounds the search among findings on ports that are used again and again.
const MAX_PER_CONNECTION: usize = 8;

fn is_about_sending(finding: &Finding) -> bool {
    matches!(
        finding.cause,
        Cause::Muted
            | Cause::NotLeavingHost
            | Cause::MtuBlackHole
            | Cause::PeerSilent
            | Cause::Loss
            | Cause::SendQueueStuck
            | Cause::ZeroWindow
    )
}

/// Whether two findings on one connection are views of one stall.
fn are_one(one: &Finding, other: &Finding) -> bool {
    let vague = |it: &Finding| it.fault == Fault::Unknown;
    one.cause == other.cause
        || is_about_sending(one)
            && is_about_sending(other)
            && (one.stuck && other.stuck || vague(one) || vague(other))
}

fn absorb(kept: &mut Finding, mut other: Finding) {
    // A socket is judged before a capture, and knows better, unless it could not tell. But packets
    // that a socket thinks it sent, and that a capture on its host lacks, did not leave.
    // Silence is also all that one end sees of what the other end, or ICMP, can explain.
    let explains = matches!(other.cause, Cause::NotLeavingHost | Cause::MtuBlackHole)
        || matches!(
            other.kind,
            Some(
                "acks-lost"
                    | "ignored"
                    | "unreachable"
                    | "prohibited"
                    | "refused"
                    | "ttl-exceeded"
                    | "reply-lost"
            )
        );
    let is_silence = kept.cause == Cause::PeerSilent && kept.kind.is_none()
        || matches!(kept.kind, Some("unanswered" | "repeated" | "silent"))
            && other.cause != Cause::NotLeavingHost
            && kept.kind != other.kind;
    let overruled = is_silence && explains;
    if kept.fault == Fault::Unknown && other.fault != Fault::Unknown || overruled {
        std::mem::swap(kept, &mut other);
    }
    let prefix = other
        .sources
        .first()
        .filter(|it| !kept.sources.contains(it));
    let prefix = prefix
        .map(|source| format!("In {source}: "))
        .unwrap_or_default();
    let fresh = other
        .evidence
        .iter()
        .filter(|line| !kept.evidence.contains(line) && **line != crate::advice::UNTOLD);
    let fresh = Vec::from_iter(fresh.map(|line| format!("{prefix}{line}")));
    kept.evidence.extend(fresh);
    for (name, value) in other.figures {
        kept.figures.entry(name).or_insert(value);
    }
    other.sources.iter().for_each(|source| kept.cite(source));
    kept.process = kept.process.take().or(other.process);
    if other.plot.as_ref().is_some_and(|it| !it.estimated)
        && kept.plot.as_ref().is_none_or(|it| it.estimated)
    {
        kept.plot = other.plot;
    }
}

/// `hints` are too weak to stand alone, and only add to a finding.
pub fn connections(
    findings: Vec<Finding>,
    hints: Vec<Finding>,
    warnings: &mut Vec<String>,
) -> Vec<Finding> {
    let (mut joined, mut index) = (Vec::<Finding>::new(), Index::<Vec<usize>>::default());
    let mut unproven = Vec::new();
    let hints = hints.into_iter().map(|hint| {
        (
            Finding {
                stuck: true,
                ..hint
            },
            false,
        )
    });
    for (finding, stands_alone) in findings.into_iter().map(|it| (it, true)).chain(hints) {
        let Some(connection) = finding.connection.clone() else {
            continue;
        };
        let mut places = index.get(&connection).cloned().unwrap_or_default();
        // Two findings from one file are two stalls, or two connections on the same ports.
        let same = |at: &&usize| {
            are_one(&joined[**at], &finding)
                && !joined[**at]
                    .sources
                    .iter()
                    .any(|it| finding.sources.contains(it))
        };
        match places.iter().find(same) {
            Some(at) if stands_alone || joined[*at].cause != Cause::PeerSilent => {
                absorb(&mut joined[*at], finding)
            }
            None if stands_alone => {
                places.truncate(MAX_PER_CONNECTION);
                places.push(joined.len());
                index.insert(&connection, places);
                joined.push(finding);
            }
            None => unproven.push(finding),
            Some(_) => {}
        }
    }
    if let Some(Finding {
        sources,
        subject,
        evidence,
        ..
    }) = unproven.first()
    {
        let many = count(unproven.len() as u64, "connection");
        warnings.push(format!("{}: {many} may be stalled, but the capture ends before that is certain. On {subject}, {} Add `ss -tanmoi` from the sender, or a longer capture", sources.join(", "), evidence.join(" ")));
    }
    for finding in &mut joined {
        if let Some(queue) = finding
            .get("send_queue")
            .filter(|it| finding.get("outstanding") == Some(*it))
        {
            finding.evidence.push(format!(
                "The capture and the socket agree on those {} bytes.",
                number(queue)
            ));
        }
    }
    joined
}

/// A counter supports the connections that have its cause, and is a finding only if none has.
pub fn counters(findings: &mut Vec<Finding>, counters: Vec<Finding>) {
    let connections = findings.len();
    for counter in counters {
        let alike = |it: &&mut Finding| {
            it.cause == counter.cause
                && (counter.kind != Some("tcp-fragment")
                    || !matches!(it.kind, Some("dropped" | "queued")))
        };
        let mut supported = false;
        for finding in findings[..connections].iter_mut().filter(alike) {
            let fresh = Vec::from_iter(
                counter
                    .evidence
                    .iter()
                    .filter(|it| !finding.evidence.contains(it))
                    .cloned(),
            );
            finding.evidence.extend(fresh);
            finding.figures.extend(counter.figures.clone());
            counter
                .sources
                .iter()
                .for_each(|source| finding.cite(source));
            if counter.kind == Some("tcp-fragment") {
                (finding.kind, finding.advice) = (counter.kind, counter.advice.clone());
            }
            supported = true;
        }
        if !supported {
            findings.push(counter);
        }
    }
}

pub fn task(task: &mut Finding, connections: &[Finding]) {
    let Some(host) = task.host.as_deref().map(Host::parse) else {
        return;
    };
    let on_host = |it: &&Finding| {
        it.connection
            .as_ref()
            .is_some_and(|it| it.from.host.is(&host) == Some(true))
    };
    let stalled = Vec::from_iter(connections.iter().filter(on_host));
    for socket in stalled.iter().take(MAX_NAMED) {
        task.evidence.push(format!(
            "Its host has a stalled socket: {} ({}).",
            socket.subject,
            socket.cause.name()
        ));
        socket.sources.iter().for_each(|source| task.cite(source));
    }
    if let Some(first) = stalled
        .first()
        .filter(|_| matches!(task.kind, Some("stall" | "unknown")))
    {
        (task.kind, task.fault) = (Some("stall"), first.fault);
        task.summary =
            "A stall: the task probably waits on a stalled connection of its host.".into();
        task.advice = format!(
            "Fix {} as its finding says. Meanwhile spark.speculation=true helps, because a second copy of the task uses another connection.",
            first.subject
        );
    }
}

pub fn log(log: &mut Finding, peers: &BTreeSet<Endpoint>, connections: &[Finding]) {
    let named = |it: &&Finding| {
        it.connection
            .as_ref()
            .is_some_and(|it| peers.contains(&it.to) || peers.contains(&it.from))
    };
    if let Some(socket) = connections.iter().find(named) {
        log.fault = socket.fault;
        log.evidence.push(format!(
            "Its lines name an end of {} ({}).",
            socket.subject,
            socket.cause.name()
        ));
    }
}
