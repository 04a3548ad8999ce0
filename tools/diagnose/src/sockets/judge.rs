//! Which cause a socket's figures show, if any.

use super::findings::{self, Scene};
use super::schedule::Retries;
use super::{Gate, Info, Socket, State, TimerKind};
use crate::words::{count, span};
use crate::{Cause, Fault, Finding};

/// Less than this is a message that a pool left unread, not a reader that has stopped.
const MUCH_UNREAD: u64 = 64 << 10;
/// One timeout happens on any network.
const MIN_TRIES: u64 = 2;
/// In seconds. Loss on a connection that has been idle for longer is history.
const RECENT: f64 = 60.0;

#[derive(Clone, Copy, Debug)]
pub struct Judge {
    /// In seconds. A shorter wait is not a stall.
    pub min_stall: f64,
    /// `net.ipv4.tcp_retries2`, if it is known.
    pub retries2: Option<u64>,
    pub plots: bool,
}

impl Judge {
    /// `earlier` is the same socket, with the seconds since that sample if they are known.
    pub fn socket(
        &self,
        socket: &Socket,
        earlier: Option<(&Socket, Option<f64>)>,
    ) -> Option<Finding> {
        if !socket.is_waiting() && socket.info.is_none_or(|it| it.resent == 0) {
            return None;
        }
        let scene = Scene {
            socket,
            info: socket.info.unwrap_or_default(),
            retries: Retries::of(socket),
            retries2: self.retries2,
        };
        let sent = earlier.is_some_and(|(it, _)| socket.has_sent_since(it));
        let read = earlier.is_some_and(|(it, _)| socket.has_read_since(it));
        let mut finding = match socket.state {
            State::Listen => (socket.receive_queue > socket.send_queue?)
                .then(|| findings::accept_queue_full(&scene)),
            State::SynSent => (scene.retries.tries > 0).then(|| findings::connect_failing(&scene)),
            State::SynReceived | State::Passing => None,
            _ if !socket.is_waiting() => lossy(&scene),
            _ => (self.sending(&scene))
                .or_else(|| self.unread(&scene, read))
                .or_else(|| lossy(&scene)),
        }?;
        if finding.cause == Cause::ZeroWindow
            && let Some(loss) = lossy(&scene)
        {
            finding.evidence.extend(loss.evidence.into_iter().take(1));
        }
        if let Some(gate) = socket.gate.as_ref().filter(|gate| explains(gate, &finding)) {
            finding = findings::muted(&scene, gate);
        }
        let waited = match socket.queued() {
            0 => scene.info.last_ack,
            _ => scene.retries.waited,
        };
        finding.stuck &= !sent
            && (waited >= self.min_stall || socket.state != State::SynSent && socket.queued() > 0);
        if let Some((_, seconds)) = earlier.filter(|_| finding.stuck) {
            finding.evidence.push(match seconds {
                Some(seconds) => format!(
                    "Nothing was acknowledged while it was watched for {}.",
                    span(seconds)
                ),
                None => "Nothing was acknowledged since the snapshot before.".into(),
            });
        }
        if self.plots && socket.state != State::Listen {
            finding.plot = Some(findings::plot(&scene, finding.cause));
        }
        finding.process.clone_from(&socket.process);
        Some(finding.about(socket.connection.clone()))
    }

    fn sending(&self, scene: &Scene<'_>) -> Option<Finding> {
        let Scene {
            socket,
            info,
            retries,
            ..
        } = scene;
        if socket.queued() == 0 {
            let probes = socket.timer(TimerKind::KeepAlive)?.tries;
            return (probes >= MIN_TRIES).then(|| findings::keepalives_unanswered(scene, probes));
        }
        let nothing_in_flight = socket.timer.is_none() && info.unacked == 0 && info.has_ages();
        if socket.timer(TimerKind::Persist).is_some() || nothing_in_flight {
            return self.probing(scene);
        }
        if retries.tries < MIN_TRIES || retries.waited < self.min_stall {
            return half_closed(scene).or_else(|| self.long_timeout(scene));
        }
        if !info.has_ages() {
            return Some(findings::retransmitting(scene));
        }
        // The clock of the last send is set before a packet filter has its say, so a filter shows
        // only in that no retransmission is in flight.
        let stale = info.last_send > retries.since_last + info.rto / 4.0 + 1.0;
        let refused = info.resent > 0 && info.resent_in_flight == 0;
        let answers = info.last_ack < retries.waited / 2.0;
        // A peer that takes back its window answers each retry, so the kernel counts none of them.
        let uncounted = socket.timer.is_none_or(|timer| timer.tries == 0);
        // `ss` leaves out a window of zero.
        let may_be_closed =
            is_closed(info) == Some(true) || socket.timer.is_some() && info.peer_window.is_none();
        Some(if answers && uncounted && may_be_closed {
            findings::zero_window(scene, retries.waited)
        } else if socket.unresolved && !answers {
            findings::no_arp_reply(scene)
        } else if stale || refused {
            findings::not_leaving(scene, stale)
        } else if passes_only_small(socket, info, answers) {
            findings::mtu_black_hole(scene)
        } else if answers {
            findings::segment_lost(scene)
        } else {
            findings::peer_silent(scene)
        })
    }

    /// Losses can stretch the timer so far that a single timeout is a stall.
    fn long_timeout(&self, scene: &Scene<'_>) -> Option<Finding> {
        let Scene { info, retries, .. } = scene;
        let waited = retries.waited.min(info.last_ack);
        let is_long = waited >= (self.min_stall * 3.0).max(info.rtt * 4.0);
        (retries.tries == 1 && info.unacked > 0 && is_long)
            .then(|| lossy(scene).unwrap_or_else(|| findings::timed_out(scene)))
    }

    /// Data is queued and none is in flight: the window is closed, or the first send failed.
    fn probing(&self, scene: &Scene<'_>) -> Option<Finding> {
        let Scene {
            socket,
            info,
            retries,
            ..
        } = scene;
        let timer = socket.timer(TimerKind::Persist);
        // Each wait is about as long as all those before it.
        let waited = match info.has_ages() {
            true if retries.tries == 0 => timer.map_or(0.0, |it| info.last_send.min(it.left * 2.0)),
            // The kernel's count of probes stops at 15, and probes do not count as sending.
            true if is_closed(info) != Some(false) => retries.waited.max(info.last_send),
            true => retries.waited,
            false => retries.waited.max(timer?.left * 2.0),
        };
        let overdue = match is_closed(info) {
            Some(false) => {
                retries.tries >= MIN_TRIES && info.last_ack >= retries.time_of(retries.tries) * 0.9
            }
            _ => {
                // Nothing has come since before the last probe but one.
                let earlier = info.last_send - retries.time_of(retries.tries.saturating_sub(1));
                let missed_two = retries.tries > MIN_TRIES
                    && info.last_ack > earlier.max(retries.since_last) * 1.2;
                missed_two || info.last_ack > retries.since_last * 1.5 + 1.0
            }
        };
        let unanswered = timer.map_or(overdue, |it| it.tries >= MIN_TRIES);
        // A host that refuses a packet for want of room is tried again with no backing off.
        let refusing = info.last_ack.min(info.busy) >= self.min_stall * 2.0
            && (timer.is_none() && info.last_send < 1.0 && is_closed(info) == Some(false));
        if waited < self.min_stall && !refusing {
            return None;
        }
        match (is_closed(info), unanswered || refusing) {
            (Some(false), true) => Some(findings::never_sent(scene)),
            (Some(true), true) => Some(findings::probes_unanswered(scene)),
            (None, true) => Some(findings::retransmitting(scene)),
            (Some(false), false)
                if info.peer_window.is_some() || timer.is_none_or(|it| it.tries > 0) =>
            {
                None
            }
            (_, false) => Some(findings::zero_window(scene, waited)),
        }
    }

    fn unread(&self, scene: &Scene<'_>, is_reading: bool) -> Option<Finding> {
        let Scene { socket, info, .. } = scene;
        let buffer = socket.memory.filter(|it| it.receive_buffer > 0);
        let share = buffer.map(|it| it.received as f64 / it.receive_buffer as f64);
        let much = socket.receive_queue >= MUCH_UNREAD && !is_reading;
        let stopped = match info.has_ages() {
            true if share.map_or(much, |share| share >= 0.5) => info.last_receive >= self.min_stall,
            // While the buffer has room, nobody is held up yet.
            true => much && info.last_receive >= self.min_stall * 5.0,
            false => share.map_or(much, |share| share >= 0.75),
        };
        (socket.receive_queue > 0 && stopped).then(|| findings::unread(scene))
    }
}

/// Whether the peer's window is closed, if the figures tell.
fn is_closed(info: &Info) -> Option<bool> {
    match info.peer_window {
        Some(window) => Some(window < info.mss.clamp(1, 1460)),
        None if info.window_limited > 0.0 => Some(true),
        None => (info.busy > 0.0).then_some(false),
    }
}

/// The one stall that queues alone show: the peer has had its say and gone, and nobody has read it.
fn half_closed(scene: &Scene<'_>) -> Option<Finding> {
    let socket = scene.socket;
    let bare = socket.info.is_none() && socket.timer.is_none();
    // The peer's FIN counts as one byte.
    let both_ways = socket.receive_queue > 1 && socket.queued() > 1;
    (socket.state == State::CloseWait && bare && both_ways).then(|| findings::half_closed(scene))
}

/// Full segments are being resent, and the peer has only ever had small ones, of which one came
/// after the stall began.
fn passes_only_small(socket: &Socket, info: &Info, answers: bool) -> bool {
    let delivered = info
        .data_segments_out
        .saturating_sub(info.resent + info.unacked);
    let were_small = info.bytes_acked < info.mss.max(delivered.saturating_mul(info.mss) / 3);
    let is_large = info.mss > 536 && socket.queued() > info.mss && info.data_segments_out > 0;
    is_large && were_small && (info.sacked == 1 || answers && info.sacked == 0)
}

fn lossy(scene: &Scene<'_>) -> Option<Finding> {
    let info = &scene.info;
    // Older versions count only all segments, or only bytes.
    let counts = [info.data_segments_out, info.segments_out];
    let by_bytes = info
        .bytes_acked
        .checked_div(info.mss)
        .filter(|it| *it >= 100);
    let sent = (counts.into_iter().find(|it| *it > 0)).or(by_bytes.map(|it| it + info.resent))?;
    let resent = info.resent.saturating_sub(info.needless).min(sent);
    // A few resends may be from one outage that is over, so they count only while more are under way.
    let is_recovering = info.backoff + info.lost + info.resent_in_flight > 0;
    let heavy = crate::capture::is_heavy_loss(resent, sent)
        || is_recovering && resent >= 5 && resent * 5 >= sent;
    let is_in_use = info.unacked > 0 || info.has_ages() && info.last_send < RECENT;
    (heavy && is_in_use).then(|| findings::lossy(scene, resent, sent))
}

/// The host's gate has exemptions, so it is blamed only for packets that are not seen to leave.
fn explains(gate: &Gate, finding: &Finding) -> bool {
    match gate {
        Gate::Host => finding.fault == Fault::ThisHost || finding.kind == Some("arp"),
        _ => !matches!(finding.cause, Cause::Unread | Cause::AcceptQueueFull),
    }
}

/// A warning about sockets that have data waiting, and nothing to tell a stall from a transfer.
pub(crate) fn unjudged<'a>(
    sockets: impl Iterator<Item = &'a Socket>,
    has_timers: bool,
) -> Option<String> {
    // After one timeout, a timer alone cannot tell heavy loss from bad luck.
    let bare = |it: &&Socket| {
        it.info.is_none()
            && !matches!(it.state, State::Listen | State::SynSent)
            && (!has_timers || it.is_faltering())
    };
    let mut waiting = sockets
        .filter(bare)
        .filter(|it| it.queued() > 0 && it.is_waiting());
    let first = waiting.next()?;
    Some(format!(
        "{} with data queued, such as {}, could not be judged without more figures; save `ss -tanmoi`",
        count(waiting.count() as u64 + 1, "socket"),
        first.connection
    ))
}
