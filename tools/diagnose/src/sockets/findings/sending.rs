//! Data that does not get through.

use super::Scene;
use crate::sockets::{Gate, Memory, Timer};
use crate::words::{count, number, percent, span};
use crate::{Cause, Fault, Finding, advice};

pub fn not_leaving(scene: &Scene<'_>, stale: bool) -> Finding {
    let Scene { socket, info, .. } = scene;
    let summary = "Retransmissions never leave this host.";
    let finding = scene.stalled(Cause::NotLeavingHost, Fault::ThisHost, summary);
    let finding = match stale {
        true => finding
            .seconds("last_send_seconds", info.last_send)
            .because(format!(
                "{}, yet nothing has been sent for {}.",
                scene.tries(),
                span(info.last_send)
            )),
        false => finding.because(format!(
            "{}, yet none is in flight (retrans:0/{}): this host refused each one.",
            scene.tries(),
            info.resent
        )),
    };
    let overfull = |it: &Memory| it.send_buffer > 0 && it.write_queue / 2 > it.send_buffer;
    let finding = match (socket.memory.filter(overfull), scene.held_in_host()) {
        (Some(memory), None) if stale => (finding.kind("tcp-fragment"))
            .because(format!(
                "The write queue ({} bytes) is over twice the send buffer ({} bytes).",
                number(memory.write_queue),
                number(memory.send_buffer)
            ))
            .because(advice::FRAGMENT_CAUSE)
            .figure("write_queue", memory.write_queue)
            .figure("send_buffer", memory.send_buffer)
            .advise(advice::FRAGMENT),
        (_, Some(held)) => (finding.kind("queued"))
            .because(format!(
                "{} are held in this host's own queues.",
                count(held, "byte")
            ))
            .advise(advice::QUEUED),
        _ if stale => finding.advise(advice::NOT_RESENT),
        _ => finding.kind("dropped").advise(advice::DROPPED),
    };
    scene.with_deadline(finding)
}

pub fn never_sent(scene: &Scene<'_>) -> Finding {
    let summary = "New data never leaves this host.";
    let window = match scene.info.peer_window {
        Some(window) => format!("has room for {}", count(window, "byte")),
        None => "has never closed its window".into(),
    };
    (scene
        .stalled(Cause::NotLeavingHost, Fault::ThisHost, summary)
        .kind("dropped"))
    .because(format!(
        "The peer {window}, yet nothing is in flight: this host refuses each send."
    ))
    .advise(advice::DROPPED)
}

pub fn muted(scene: &Scene<'_>, gate: &Gate) -> Finding {
    let summary = "A SafeTimer gate is muting this socket, on purpose.";
    let (kind, reason, advice) = match gate {
        Gate::Member(name) => (
            "process",
            format!("It belongs to the member `{name}`, whose gate is closed."),
            "The member missed its heartbeat, or was fenced. `safetimer status` and the agent's log \
             say why; check that the agent is running. Do not look for a fault in the network.",
        ),
        Gate::Server(name) => (
            "server",
            format!("Its server is the member `{name}` on this host, whose gate is closed."),
            "`safetimer status` says why the member is muted. Until it resumes, it answers nobody.",
        ),
        Gate::Address => (
            "address",
            "It sends from a service address that this host holds no open lease for.".into(),
            "Only the role's holder may speak from this address. `safetimer status` shows who \
             holds it; check that the agent is running.",
        ),
        Gate::Host => (
            "host",
            "The whole host is fenced, because its member under `--scope host` lost its lease."
                .into(),
            "`safetimer status` says why. Once it is safe for this host to speak again, run \
             `safetimer unfence`.",
        ),
    };
    let mut finding = scene.stalled(Cause::Muted, Fault::ThisHost, summary);
    // A retry would be muted too, and the gate may yet open.
    finding.stuck = false;
    finding.kind(kind).because(reason).advise(advice)
}

pub fn peer_silent(scene: &Scene<'_>) -> Finding {
    let info = &scene.info;
    let summary = advice::SILENT_SUMMARY;
    let is_first_large =
        (1..info.mss).contains(&info.bytes_acked) && scene.socket.queued() >= info.mss;
    let later = "The peer did get one later segment, so check whether the path drops only large ones (its MTU).";
    let finding = (scene.stalled(Cause::PeerSilent, Fault::Network, summary))
        .because(format!(
            "{}; the last one was sent {} ago.",
            scene.tries(),
            span(info.last_send)
        ))
        .because(format!(
            "Nothing has been acknowledged for {}.",
            span(info.last_ack)
        ))
        .maybe(is_first_large.then(|| advice::mtu_hint(info.bytes_acked)))
        .maybe((info.sacked == 1).then(|| later.into()))
        .seconds("last_send_seconds", info.last_send)
        .seconds("last_ack_seconds", info.last_ack);
    scene.with_deadline(finding.advise(advice::SILENT))
}

pub fn no_arp_reply(scene: &Scene<'_>) -> Finding {
    let summary = "The peer does not answer ARP, so nothing can be sent to it.";
    let finding = (scene
        .stalled(Cause::PeerSilent, Fault::Network, summary)
        .kind("arp"))
    .because(format!(
        "{}, and the peer's entry in `ip neigh` is incomplete.",
        scene.tries()
    ))
    .advise(
        "The peer is down, or is cut off from this link. Check its power, cable, VLAN and address.",
    );
    scene.with_deadline(finding)
}

pub fn keepalives_unanswered(scene: &Scene<'_>, probes: u64) -> Finding {
    let summary = "The connection is idle, and its keep-alive probes get no answer.";
    let silence = scene.info.last_ack;
    let mut finding = Finding::new(Cause::PeerSilent, Fault::Network, summary)
        .kind("keep-alive")
        .because(format!(
            "{} in a row went unanswered.",
            count(probes, "probe")
        ))
        .maybe((silence > 0.0).then(|| format!("The peer was last heard {} ago.", span(silence))))
        .figure("probes", probes);
    finding.stuck = true;
    finding.advise(advice::SILENT)
}

pub fn probes_unanswered(scene: &Scene<'_>) -> Finding {
    let summary = "The peer closed its window, and now answers no probes.";
    (scene
        .stalled(Cause::PeerSilent, Fault::Network, summary)
        .kind("window-probe"))
    .because(format!(
        "The peer was last heard {} ago.",
        span(scene.info.last_ack)
    ))
    .advise(advice::SILENT)
}

pub fn segment_lost(scene: &Scene<'_>) -> Finding {
    let summary = advice::REPEATED_SUMMARY;
    let finding = (scene
        .stalled(Cause::Loss, Fault::Network, summary)
        .kind("repeated"))
    .because(format!(
        "{} in {}, though the peer's last packet came {} ago.",
        scene.tries(),
        span(scene.retries.waited),
        span(scene.info.last_ack)
    ));
    scene.with_deadline(finding.advise(advice::ONE_WAY))
}

pub fn retransmitting(scene: &Scene<'_>) -> Finding {
    let summary = "The socket is retransmitting, and getting no acknowledgement.";
    let next = |timer: Timer| format!("; the next is due in {}", span(timer.left));
    let next = scene.socket.timer.map(next).unwrap_or_default();
    (scene
        .stalled(Cause::Loss, Fault::Unknown, summary)
        .kind("retransmitting"))
    .because(format!("{} so far{next}.", scene.tries()))
    .because(advice::UNTOLD)
    .advise(advice::LOOK_CLOSER)
}

pub fn half_closed(scene: &Scene<'_>) -> Finding {
    let summary = "The peer has closed the connection, and data for it is still waiting.";
    let unread = count(scene.socket.receive_queue, "byte");
    let mut finding = (scene.stalled(Cause::SendQueueStuck, Fault::Unknown, summary))
        .because(format!(
            "Its last {unread} are unread, so the application is probably blocked in a write."
        ))
        .advise(advice::LOOK_CLOSER);
    finding.figures.retain(|name, _| *name == "send_queue");
    finding
}

/// How long the socket has been waiting, if a timeout has passed.
fn timeout(scene: &Scene<'_>) -> Option<String> {
    let info = &scene.info;
    (info.backoff > 0 && info.has_ages()).then(|| {
        format!(
            "Nothing has been acknowledged for {}, with backoff {} and a timeout of {}.",
            span(info.last_ack),
            info.backoff,
            span(info.rto)
        )
    })
}

pub fn timed_out(scene: &Scene<'_>) -> Finding {
    let summary = "A packet was lost, and the sender is waiting out a long timeout.";
    let mut finding = scene.stalled(Cause::Loss, Fault::Network, summary);
    finding.stuck = false;
    finding
        .kind("timeouts")
        .maybe(timeout(scene))
        .advise(advice::LOSS)
}

pub fn lossy(scene: &Scene<'_>, resent: u64, sent: u64) -> Finding {
    Finding::new(Cause::Loss, Fault::Network, advice::HEAVY_SUMMARY)
        .kind("heavy")
        .because(format!(
            "{} of {} ({}) were retransmissions.",
            number(resent),
            count(sent, "segment"),
            percent(resent, sent)
        ))
        .maybe(timeout(scene))
        .figure("retransmissions", resent)
        .advise(advice::LOSS)
}

pub fn mtu_black_hole(scene: &Scene<'_>) -> Finding {
    let info = &scene.info;
    let small = match info.sacked {
        0 => "the peer is still heard from",
        _ => "the short one behind them was (sacked:1)",
    };
    let finding = (scene.stalled(Cause::MtuBlackHole, Fault::Network, advice::MTU_SUMMARY))
        .kind("silent")
        .because(format!(
            "Segments of {} bytes are not acknowledged after {}, while {small}.",
            number(info.mss),
            scene.tries()
        ))
        .because(format!(
            "Only {} got through before, in small segments.",
            count(info.bytes_acked, "byte")
        ))
        .figure("lost_segment_bytes", info.mss);
    scene.with_deadline(finding.advise(advice::MTU))
}
