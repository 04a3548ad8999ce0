//! One connection in a capture: its handshake, its two streams, and copies of its packets.

use std::net::SocketAddr;

use super::exchange::{Exchange, PATIENCE};
use super::notices::Notices;
use super::segment::{ACK, FIN, Notice, RST, SYN, Segment};
use super::stream::{SHORTEST_TIMEOUT, Stream};
use super::{SECOND, Time};

/// A bridge, a bond or a mirror port shows a packet again well within this.
const COPY_WINDOW: Time = 50_000;
const RECENT: usize = 8;
/// SSH and HTTPS.
const SEALED_PORTS: [u16; 2] = [22, 443];

/// The SYNs or SYN-ACKs of one side.
#[derive(Clone, Copy, Default)]
pub struct Opening {
    pub sequence: Option<u32>,
    pub is_reply: bool,
    pub mss: u16,
    pub first: Time,
    pub last: Time,
    pub repeats: u64,
    /// Repeats that came after the other side had acknowledged it.
    pub ignored: u64,
}

#[derive(Default)]
pub struct Side {
    pub stream: Stream,
    pub opening: Opening,
    /// From its SYN or SYN-ACK to the answer, which tells how far the capture is from the other side.
    pub answered_in: Option<Time>,
    pub notices: Option<Box<Notices>>,
    tap: u32,
    /// A hash of each packet, and its time in milliseconds, which wraps.
    recent: [(u32, u32); RECENT],
}

pub struct Flow {
    pub ends: [SocketAddr; 2],
    pub sides: [Side; 2],
    pub exchange: Exchange,
    pub start: Time,
    pub now: Time,
    /// When, and by which side.
    pub reset: Option<(Time, usize)>,
}

impl Flow {
    pub fn new(ends: [SocketAddr; 2], start: Time, plots: bool) -> Self {
        let mut sides = <[Side; 2]>::default();
        for side in &mut sides {
            side.stream.trace = plots.then(Box::default);
        }
        let mut exchange = Exchange::default();
        exchange.sealed = ends.iter().any(|it| SEALED_PORTS.contains(&it.port()));
        Self {
            ends,
            sides,
            exchange,
            start,
            now: start,
            reset: None,
        }
    }

    fn side_of(&self, segment: &Segment) -> usize {
        usize::from(segment.from != self.ends[0])
    }

    /// The side that connected, or else the one with the higher port.
    pub fn client(&self) -> usize {
        match self
            .sides
            .each_ref()
            .map(|it| it.opening.sequence.map(|_| it.opening.is_reply))
        {
            [Some(is_reply), _] => is_reply.into(),
            [None, Some(is_reply)] => (!is_reply).into(),
            [None, None] => usize::from(self.ends[1].port() > self.ends[0].port()),
        }
    }

    pub fn hear(&mut self, notice: &Notice) {
        match &mut self.sides[usize::from(notice.from != self.ends[0])].notices {
            Some(notices) => notices.add(notice),
            none => *none = Some(Box::new(Notices::new(notice))),
        }
    }

    /// Whether the segment begins another connection between the same ports.
    pub fn is_replaced_by(&self, segment: &Segment) -> bool {
        if !segment.has(SYN) {
            return false;
        }
        let side = &self.sides[self.side_of(segment)];
        let closed = self.sides.iter().all(|it| it.stream.fin.is_some())
            || self.reset.is_some() && side.stream.segments > 0;
        match side.opening.sequence {
            Some(sequence) if sequence == segment.seq => {
                let was_used =
                    side.answered_in.is_some() && side.stream.segments > 0 && !segment.has(ACK);
                let pause = segment.time - self.now;
                // Time runs back where one capture has been appended to another.
                closed && pause.abs() > COPY_WINDOW
                    || was_used && !(-COPY_WINDOW..=SECOND).contains(&pause)
            }
            // A server that uses SYN cookies answers each SYN with another number.
            Some(_) => {
                !segment.has(ACK)
                    || side.stream.acked.is_none() && self.sides[1].stream.packets == 0
            }
            None => {
                side.stream.packets > 0
                    && (closed
                        || self.reset.is_some()
                        || !segment.has(ACK)
                        || segment.time - self.start > SECOND)
            }
        }
    }

    pub fn take(&mut self, segment: &Segment, min_stall: Time) {
        // Timestamps from several queues or interfaces can run backwards a little.
        let now = self.now.max(segment.time);
        let index = self.side_of(segment);
        let is_client = index == self.client();
        let [first, second] = &mut self.sides;
        let (side, other) = if index == 0 {
            (first, second)
        } else {
            (second, first)
        };
        if side.is_copy(segment, now) {
            return;
        }
        if segment.has(RST) {
            self.reset.get_or_insert((now, index));
            self.exchange.close(now, is_client);
            return;
        }
        if self.reset.is_some()
            && side.stream.is_news(segment)
            && other.stream.acked.is_some()
            && segment.len > 0
            && now - self.now > SECOND
        {
            // The connection lives on, so the reset was refused or was meant for an earlier one.
            self.reset = None;
        }
        self.now = now;
        if self.reset.is_some() && !segment.has(SYN) {
            return;
        }
        if segment.has(SYN) {
            side.open(segment, now);
            self.exchange.from_start = true;
            if segment.has(ACK) {
                self.reset = None;
            }
        }
        if segment.has(ACK) {
            if other.opening.sequence.is_some() && other.answered_in.is_none() {
                other.answered_in = Some(now - other.opening.last);
                other.stream.round_trip = other.answered_in;
                if let Some(back) = side.answered_in {
                    let whole = Some(back + now - other.opening.last);
                    (side.stream.round_trip, other.stream.round_trip) = (whole, whole);
                }
            }
            other.stream.acknowledge(segment, now, min_stall);
        }
        let streams = (&mut side.stream, &other.stream);
        converse(
            &mut self.exchange,
            streams,
            segment,
            is_client,
            (now, min_stall),
        );
        if segment.has_seq {
            side.stream.send(segment, now, min_stall);
        }
    }
}

/// Tells the exchange what a segment means, before its own stream has taken it in.
fn converse(
    exchange: &mut Exchange,
    (own, other): (&mut Stream, &Stream),
    segment: &Segment,
    is_client: bool,
    (now, min_stall): (Time, Time),
) {
    let patience = || other.threshold(min_stall) * PATIENCE;
    let is_news = segment.len > 0 && (own.packets == 0 || own.is_news(segment));
    if is_client {
        if is_news {
            exchange.ask(now, segment.len, segment.payload, patience());
        }
        if other.closed_since.is_some() {
            exchange.excuse();
        }
    } else {
        if segment.has_seq && own.skips(segment)
            || segment.len > 1 && !is_news && own.outstanding() > 0
        {
            exchange.excuse();
        }
        if other.acked.is_some_and(|acked| acked >= other.sent) {
            exchange.acknowledge(now);
        }
        if is_news {
            exchange.answer(now, segment.len, patience());
        }
    }
    if segment.has(FIN) {
        exchange.close(now, is_client);
    }
}

impl Side {
    fn open(&mut self, segment: &Segment, now: Time) {
        let opening = &mut self.opening;
        opening.mss = segment.mss;
        if opening.sequence.replace(segment.seq).is_none() {
            (opening.first, opening.last, opening.is_reply) = (now, now, segment.has(ACK));
        } else if now - opening.last >= SHORTEST_TIMEOUT {
            opening.last = now;
            opening.repeats += 1;
            opening.ignored += u64::from(self.answered_in.is_some());
        }
    }

    fn is_copy(&mut self, segment: &Segment, now: Time) -> bool {
        let stream = &mut self.stream;
        if stream.packets == 0 || now - stream.last_packet > 2 * COPY_WINDOW {
            self.tap = segment.tap;
        }
        // Offload cuts a packet up between one interface and the next, so such copies differ.
        if segment.tap != self.tap
            && segment.len > 0
            && !segment.has(FIN)
            && !stream.is_news(segment)
        {
            return true;
        }
        let header = [
            segment.seq,
            segment.ack,
            segment.len,
            segment.window.into(),
            segment.flags.into(),
        ];
        let sack = segment.sacks[0].unwrap_or_default();
        let rest = [
            sack.0,
            sack.1,
            segment.stamp as u32,
            (segment.stamp >> 32) as u32,
        ];
        let mix = |hash: u32, word: u32| (hash.rotate_left(5) ^ word).wrapping_mul(0x9e37_79b9);
        let print = header.into_iter().chain(rest).fold(1, mix);
        let millis = (now / 1000) as u32;
        let is_recent = |time| Time::from(millis.wrapping_sub(time)) * 1000 < COPY_WINDOW;
        if (self.recent.iter()).any(|(seen, time)| *seen == print && is_recent(*time)) {
            return true;
        }
        self.recent[stream.packets as usize % RECENT] = (print, millis);
        false
    }
}
