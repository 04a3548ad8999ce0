//! What the socket at a connection's other end says of a finding.

use super::{Socket, State};
use crate::words::{count, number, percent, span};
use crate::{Cause, Fault, Finding, advice};

/// Revises a finding that blames the network or the peer. `peer` is the peer's own socket.
pub fn weigh(finding: &mut Finding, peer: &Socket) {
    let is_undelivered = match finding.cause {
        Cause::PeerSilent => matches!(finding.kind, None | Some("ignored")),
        Cause::Loss => !matches!(finding.kind, Some("acks-lost" | "hole")),
        cause => cause == Cause::SendQueueStuck,
    };
    if finding.is_over {
        return;
    }
    // A few drops at the receiver do not account for many retransmissions of a moving transfer.
    let drops = peer.memory.map_or(0, |it| it.drops);
    let resent = finding
        .get("retransmissions")
        .filter(|_| finding.cause == Cause::Loss && !finding.stuck);
    let is_more = drops > 0 && resent.is_some_and(|it| it > 5 * drops);
    if is_undelivered && is_dropping(peer) && !is_more {
        receiver_drops(finding, peer);
    } else if is_undelivered && finding.stuck {
        one_way(finding, peer);
    } else if finding.cause == Cause::ZeroWindow && is_drained(peer) {
        disputed(finding, peer);
    } else if finding.kind == Some("unanswered")
        && finding.cause == Cause::ConnectFailing
        && peer.state == State::SynReceived
    {
        finding.revise(
            Cause::ConnectFailing,
            Fault::Network,
            "reply-lost",
            advice::REPLY_LOST_SUMMARY,
            advice::RETURN_PATH,
        );
        finding
            .evidence
            .push("The server has the connection in SYN-RECV, so the SYN did arrive.".into());
    }
}

/// The kernel drops what comes once a socket's memory passes its buffer, whatever window it offered.
fn is_dropping(peer: &Socket) -> bool {
    let is_full = |it: super::Memory| {
        it.receive_buffer > 0
            && (it.received >= it.receive_buffer
                || it.drops > 0 && it.received * 2 >= it.receive_buffer)
    };
    peer.receive_queue > 0 && peer.memory.is_some_and(is_full)
}

fn is_drained(peer: &Socket) -> bool {
    peer.receive_queue == 0
        && peer.state != State::Passing
        && peer
            .memory
            .is_none_or(|it| it.received * 2 <= it.receive_buffer)
}

fn receiver_drops(finding: &mut Finding, peer: &Socket) {
    let memory = peer.memory.unwrap_or_default();
    let summary =
        "The receiver does not read, and its full buffer drops the sender's retransmissions.";
    let drops = match memory.drops {
        0 => String::new(),
        drops => format!(
            ", and has dropped {} (skmem d{drops})",
            count(drops, "packet")
        ),
    };
    let sender = finding
        .process
        .as_ref()
        .map(|it| format!(", {it},"))
        .unwrap_or_default();
    let retries = finding
        .get("retries")
        .filter(|it| *it > 0)
        .map(|it| format!(" after {}", count(it, "retry")));
    let mut unread = Finding::new(Cause::Unread, Fault::Application, summary)
        .kind("dropping")
        .because(format!(
            "The receive queue holds {} unread.",
            count(peer.receive_queue, "byte")
        ))
        .because(format!(
            "The receive buffer is {} full{drops}.",
            percent(memory.received, memory.receive_buffer)
        ))
        .maybe(finding.get("send_queue").map(|queued| {
            format!(
                "The sender{sender} still has {} to deliver{}.",
                count(queued, "byte"),
                retries.unwrap_or_default()
            )
        }))
        .advise(format!("The network is not at fault. {}", advice::UNREAD))
        .about(peer.connection.clone());
    unread.figures = std::mem::take(&mut finding.figures);
    (unread.sources, unread.plot) = (std::mem::take(&mut finding.sources), finding.plot.take());
    unread.process.clone_from(&peer.process);
    *finding = unread.figure("receive_queue", peer.receive_queue);
}

/// The peer is up, so its socket tells which direction is broken.
fn one_way(finding: &mut Finding, peer: &Socket) {
    let Some(info) = peer.info.filter(|it| it.has_ages()) else {
        return;
    };
    // A client counts its SYN among the bytes acknowledged, and a server does not count it as received.
    let ahead = finding
        .get("bytes_acked")
        .map(|it| info.bytes_received.saturating_sub(it));
    let queued = finding.get("send_queue").unwrap_or(0);
    let stalled = finding
        .figures
        .get("stalled_seconds")
        .and_then(|it| it.as_f64())
        .unwrap_or(0.0);
    if let Some(ahead) = ahead.filter(|it| (1..=queued).contains(it)) {
        finding.revise(
            Cause::Loss,
            Fault::Network,
            "acks-lost",
            advice::ACKS_LOST_SUMMARY,
            advice::RETURN_PATH,
        );
        finding.evidence.push(format!(
            "The peer's socket has received {} bytes more than the sender knows of.",
            number(ahead)
        ));
    } else if finding.cause == Cause::PeerSilent
        && finding.kind.is_none()
        && info.last_ack * 2.0 >= stalled
    {
        finding.evidence.push(format!(
            "The peer is up and holds the connection, but has heard nothing on it for {}.",
            span(info.last_ack)
        ));
        finding.advice = "Packets are lost on the way to the peer. Check the firewalls, NAT timeouts, routes and MTU in that direction, and the peer's own firewall. `safetimer diagnose --abort` ends the wait.".into();
    }
}

fn disputed(finding: &mut Finding, peer: &Socket) {
    let summary = "The two ends disagree about the window: the sender sees it closed, and the receiver has nothing unread.";
    let advice = "The receiving application is not at fault. Look at both ends again at one moment. \
        If they still disagree, capture at both: a firewall or proxy between may rewrite the window \
        or drop its updates, or the receiver's kernel may be short of TCP memory (`nstat -az \
        TcpExtTCPMemoryPressures`). Reconnecting clears it.";
    finding.revise(
        Cause::ZeroWindow,
        Fault::Unknown,
        "disputed",
        summary,
        advice,
    );
    let name = peer
        .process
        .as_ref()
        .map(|it| format!(", of {it},"))
        .unwrap_or_default();
    let buffer = if peer.memory.is_some_and(|it| it.received == 0) {
        " and an empty buffer"
    } else {
        ""
    };
    finding.evidence.push(format!(
        "The peer's socket{name} has Recv-Q 0{buffer}, so its application is reading."
    ));
}
