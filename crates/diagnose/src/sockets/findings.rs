//! What to say about each way in which a socket stalls.

use super::schedule::{Retries, patience};
use super::{Gate, Info, Socket, State};
use crate::words::{count, number, percent, span};
use crate::{Cause, Fault, Finding, Mark, Plot, Point, advice};

const DEFAULT_RETRIES2: u64 = 15;

pub struct Scene<'a> {
    pub socket: &'a Socket,
    pub info: Info,
    pub retries: Retries,
    pub retries2: Option<u64>,
}

impl Scene<'_> {
    fn tries(&self) -> String {
        count(self.retries.tries, "retry")
    }

    /// A finding about data that is not getting through.
    fn stalled(&self, cause: Cause, fault: Fault, summary: &str) -> Finding {
        let queued = self.socket.queued();
        let mut finding = Finding::new(cause, fault, summary).figure("send_queue", queued);
        finding.stuck = true;
        let closed = match self.socket.state {
            State::CloseWait => " The peer has closed its side (CLOSE-WAIT).",
            _ => "",
        };
        let waiting = format!("The send queue holds {}.{closed}", count(queued, "byte"));
        (finding
            .because(waiting)
            .figure("retries", self.retries.tries))
        .seconds("stalled_seconds", self.retries.waited)
    }

    fn with_deadline(&self, finding: Finding) -> Finding {
        let retries2 = self.retries2.unwrap_or(DEFAULT_RETRIES2);
        let total = patience(retries2);
        let next = self.socket.timer.map_or(0.0, |timer| timer.left);
        let left = (total - self.retries.waited).max(next);
        let basis = if self.retries2.is_some() {
            ""
        } else {
            "the default "
        };
        let deadline = format!(
            "The kernel will give up in about {}, after {total:.1} s in all ({basis}tcp_retries2 = \
             {retries2}), unless the application has set a timeout.",
            span(left)
        );
        (finding
            .because(deadline)
            .seconds("gives_up_in_seconds", left))
        .seconds("gives_up_after_seconds", total)
    }

    fn held_in_host(&self) -> Option<u64> {
        let held = self.socket.memory?.in_device_queue;
        // The kernel counts one byte for a socket that has nothing there.
        (held > 1).then_some(held)
    }
}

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
    let overfull = |it: &super::Memory| it.send_buffer > 0 && it.write_queue / 2 > it.send_buffer;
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
        .maybe((info.sacked > 0).then(|| advice::MTU_SIGN.into()))
        .seconds("last_send_seconds", info.last_send)
        .seconds("last_ack_seconds", info.last_ack);
    scene.with_deadline(finding.advise(advice::SILENT))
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
    let next = |timer: super::Timer| format!("; the next is due in {}", span(timer.left));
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

pub fn lossy(scene: &Scene<'_>) -> Finding {
    let Info {
        resent,
        data_segments_out: sent,
        ..
    } = scene.info;
    Finding::new(Cause::Loss, Fault::Network, advice::HEAVY_SUMMARY)
        .kind("heavy")
        .because(format!(
            "{} of {} ({}) were retransmissions.",
            number(resent),
            count(sent, "segment"),
            percent(resent, sent)
        ))
        .figure("retransmissions", resent)
        .advise(advice::LOSS)
}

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
        .advise(advice::ZERO_WINDOW)
}

pub fn unread(scene: &Scene<'_>) -> Finding {
    let Scene { socket, info, .. } = scene;
    let buffer = socket.memory.filter(|it| it.receive_buffer > 0);
    let full = |it: super::Memory| {
        format!(
            "The receive buffer is {} full.",
            percent(it.received, it.receive_buffer)
        )
    };
    let summary = "The application on this host is not reading what it was sent.";
    Finding::new(Cause::Unread, Fault::Application, summary)
        .because(format!("The receive queue holds {} unread.", count(socket.receive_queue, "byte")))
        .maybe(buffer.map(full))
        .because(match info.has_ages() {
            true => format!("The newest data came {} ago.", span(info.last_receive)),
            false => "This output does not show for how long; the reader may only be slow.".into(),
        })
        .figure("receive_queue", socket.receive_queue)
        .advise("Find what the reading thread is waiting for, with a stack dump (jstack, py-spy, gdb) or `strace -p`. A larger buffer only delays the stall.")
}

pub fn connect_failing(scene: &Scene<'_>) -> Finding {
    let info = &scene.info;
    let refused = info.resent > 0 && info.resent_in_flight == 0;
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

/// The stall from its start until now, counted from the first byte that is waiting.
pub fn plot(scene: &Scene<'_>, cause: Cause) -> Plot {
    let Scene {
        socket,
        info,
        retries,
        ..
    } = scene;
    let (now, queued) = match cause {
        Cause::Unread => (info.last_receive, socket.receive_queue as i64),
        _ => (retries.waited, socket.queued() as i64),
    };
    let point = |time, mark, to| Point {
        time,
        mark,
        from: 0,
        to,
    };
    let mut points = vec![point(0.0, Mark::Sent, queued), point(0.0, Mark::Acked, 0)];
    let retry = |number| match cause {
        Cause::ZeroWindow => point(retries.time_of(number), Mark::ZeroWindow, 0),
        _ => point(
            retries.time_of(number),
            Mark::Resent,
            queued.min(info.mss as i64),
        ),
    };
    points.extend((1..=retries.tries).map(retry));
    Plot {
        points,
        stalls: vec![(0.0, now)],
        estimated: true,
    }
}
