//! Queues that an application does not drain, and connects that fail.

use super::Scene;
use crate::sockets::Memory;
use crate::words::{count, percent, span};
use crate::{Cause, Fault, Finding, advice};

pub fn zero_window(scene: &Scene<'_>, waited: f64) -> Finding {
    let Scene { socket, info, .. } = scene;
    let limited = format!(
        "The peer's window has held it back for {} in all, and the peer was last heard {} ago.",
        span(info.window_limited),
        span(info.last_ack)
    );
    Finding::new(Cause::ZeroWindow, Fault::Peer, advice::ZERO_WINDOW_SUMMARY)
        .because(format!(
            "The send queue holds {}.",
            count(socket.queued(), "byte")
        ))
        .because(match info.has_ages() {
            true => format!(
                "The window has been closed for about {}, and probes are answered.",
                span(waited)
            ),
            false => "The socket is probing a closed window, and probes are answered.".into(),
        })
        .maybe((info.window_limited > 0.0).then_some(limited))
        .figure("send_queue", socket.queued())
        .seconds("stalled_seconds", waited)
        .advise(advice::ZERO_WINDOW)
}

pub fn unread(scene: &Scene<'_>) -> Finding {
    let Scene { socket, info, .. } = scene;
    let buffer = socket.memory.filter(|it| it.receive_buffer > 0);
    let full = |it: Memory| {
        format!(
            "The receive buffer is {} full.",
            percent(it.received, it.receive_buffer)
        )
    };
    let summary = "The application on this host is not reading what it was sent.";
    Finding::new(Cause::Unread, Fault::Application, summary)
        .because(format!(
            "The receive queue holds {} unread.",
            count(socket.receive_queue, "byte")
        ))
        .maybe(buffer.map(full))
        .because(match info.has_ages() {
            true => format!("The newest data came {} ago.", span(info.last_receive)),
            false => "This output does not show for how long; the reader may only be slow.".into(),
        })
        .figure("receive_queue", socket.receive_queue)
        .advise(advice::UNREAD)
}

pub fn connect_failing(scene: &Scene<'_>) -> Finding {
    let info = &scene.info;
    let waits_for_arp = scene.socket.unresolved || scene.held_in_host().is_some();
    let refused = info.resent > 0 && info.resent_in_flight == 0 && !waits_for_arp;
    let (fault, summary, advice) = match refused {
        true => (
            Fault::ThisHost,
            "The connect fails, because this host drops its own SYNs.",
            advice::DROPPED,
        ),
        false => (Fault::Network, advice::CONNECT_SUMMARY, advice::CONNECT),
    };
    let held = "A SYN is still held in this host, as when the next hop does not answer ARP.";
    let mut finding = Finding::new(Cause::ConnectFailing, fault, summary)
        .kind(if refused { "dropped" } else { "unanswered" })
        .because(format!(
            "The socket is in SYN-SENT after {}.",
            scene.tries()
        ))
        .maybe(refused.then(|| format!("None is in flight (retrans:0/{}).", info.resent)))
        .maybe(scene.held_in_host().map(|_| held.into()))
        .figure("retries", scene.retries.tries);
    finding.stuck = scene.retries.tries > 1;
    finding.advise(advice)
}

pub fn accept_queue_full(scene: &Scene<'_>) -> Finding {
    let (waiting, backlog) = (scene.socket.receive_queue, scene.socket.queued());
    let summary = "The accept queue is full, so new connections are dropped.";
    Finding::new(Cause::AcceptQueueFull, Fault::Application, summary)
        .because(format!(
            "It holds {}, with a backlog of {backlog}.",
            count(waiting, "connection")
        ))
        .figure("waiting", waiting)
        .figure("backlog", backlog)
        .advise(advice::ACCEPT)
}
