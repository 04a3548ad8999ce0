//! One direction of a connection: its data, and what the other side says about that data.

use super::ranges::Ranges;
use super::segment::{FIN, SYN, Segment};
use super::sizes::Sizes;
use super::trace::Trace;
use super::waits::{Episodes, Probes, Wait};
use super::{SECOND, Time};
use crate::Mark;

/// No stack's retransmission timer is shorter, in practice.
pub const SHORTEST_TIMEOUT: Time = 150_000;
/// A number further than this from the stream is noise, or from another connection.
const MAX_JUMP: i64 = 1 << 30;

#[derive(Default)]
pub struct Stream {
    /// Positions count from this sequence number.
    origin: Option<u32>,
    pub sent: i64,
    pub acked: Option<i64>,
    pub fin: Option<i64>,
    pub packets: u64,
    pub last_packet: Time,
    pub segments: u64,
    pub bytes: u64,
    pub resends: u64,
    pub resent_bytes: u64,
    pub largest_sent: u32,
    pub sizes: Sizes,
    /// When the other side last acknowledged something new.
    pub last_progress: Time,
    pub wait: Wait,
    pub probes: Probes,
    pub sacked: Ranges,
    pub resent: Ranges,
    /// What the sender skipped, as seen from here: it was lost before it reached the capture.
    pub unseen: Ranges,
    pub timeouts: Episodes,
    pub sacked_timeouts: u64,
    pub closed_since: Option<Time>,
    /// Data has been sent since the window was last seen closed, so its reopening may have been missed.
    sent_regardless: bool,
    pub closures: Episodes,
    pub window_probes: u64,
    pub last_ack: Time,
    /// The least time from data to its acknowledgement.
    pub round_trip: Option<Time>,
    repeated_acks: u32,
    /// Old data below this is a retransmission, because a loss is known. Else it is a copy.
    recovering_until: i64,
    pub trace: Option<Box<Trace>>,
}

impl Stream {
    fn position(&mut self, number: u32) -> i64 {
        let origin = *self.origin.get_or_insert(number);
        let near = self.sent.max(self.acked.unwrap_or(0));
        near + i64::from(number.wrapping_sub(origin.wrapping_add(near as u32)) as i32)
    }

    fn plot(&mut self, time: Time, mark: Mark, from: i64, to: i64) {
        if let Some(trace) = &mut self.trace {
            trace.add(time, mark, from, to);
        }
    }

    /// The last time at which the window is known to have been closed, if it is `now` at the latest.
    pub fn closed_until(&self, now: Time) -> Time {
        if self.sent_regardless {
            self.last_ack
        } else {
            now
        }
    }

    pub fn outstanding(&self) -> i64 {
        let end = self
            .fin
            .unwrap_or(self.sent.max(self.sacked.end().unwrap_or(0)));
        self.acked.map_or(0, |acked| (end - acked).max(0))
    }

    pub fn is_news(&mut self, segment: &Segment) -> bool {
        self.position(segment.seq) + i64::from(segment.len) > self.sent
    }

    /// Whether the segment shows that data before it has gone missing.
    pub fn skips(&mut self, segment: &Segment) -> bool {
        self.packets > 0 && self.position(segment.seq) > self.sent + i64::from(self.fin.is_some())
    }

    /// Slower paths need longer before a wait is a stall.
    pub fn threshold(&self, min_stall: Time) -> Time {
        min_stall.max(self.round_trip.unwrap_or(0).min(5 * SECOND) * 2)
    }

    pub fn send(&mut self, segment: &Segment, now: Time, min_stall: Time) {
        let from = self.position(segment.seq) + i64::from(segment.has(SYN));
        let to = from + i64::from(segment.len);
        let is_first = self.packets == 0;
        if !is_first && (from - self.sent).abs() > MAX_JUMP {
            return;
        }
        let quiet_since = std::mem::replace(&mut self.last_packet, now);
        self.packets += 1;
        if is_first {
            self.sent = from;
        }
        if segment.has(FIN) {
            self.fin = Some(to);
        }
        let known = self
            .sent
            .max(self.acked.unwrap_or(0))
            .min(self.fin.map_or(i64::MAX, |it| it + 1));
        // One byte that is not acknowledged is data, and is retransmitted like any other.
        let owed = segment.len == 1 && self.acked.is_some_and(|acked| acked < to);
        let behind = from == known - 1 || self.acked.is_some_and(|acked| from == acked - 1);
        let probe =
            segment.len <= 1 && !segment.has(SYN | FIN) && behind && !owed && to <= self.sent;
        if self.closed_since.is_some() && (probe || segment.len > 0) {
            self.window_probes += 1;
            self.sent_regardless = segment.len > 1;
        }
        if probe && self.fin.is_none() {
            self.probe(now);
        } else if segment.len > 0 {
            self.data(from, to, now, quiet_since, min_stall);
        }
    }

    fn probe(&mut self, now: Time) {
        let probes = &mut self.probes;
        let gap = now - probes.last;
        if probes.count == 0 {
            probes.first = now;
        } else if gap < SHORTEST_TIMEOUT {
            return;
        } else {
            let doubled = (probes.gap * 3 / 2..=probes.gap * 5 / 2).contains(&gap);
            probes.doublings += u64::from(doubled);
            probes.gap = gap;
        }
        (probes.count, probes.unanswered, probes.last) =
            (probes.count + 1, probes.unanswered + 1, now);
    }

    fn data(&mut self, from: i64, to: i64, now: Time, quiet_since: Time, min_stall: Time) {
        let is_first = self.segments == 0;
        self.segments += 1;
        self.bytes += to.abs_diff(from);
        // After a probe of one byte, the next segment starts with that byte again.
        if from >= self.sent || from + 1 == self.sent && to > self.sent {
            if self.acked.is_none() {
                // With one direction alone, new data is the only sign that a wait is over.
                self.end_wait(min_stall);
                self.end_probing(now, min_stall);
            }
            if is_first || self.acked.is_none() || self.outstanding() == 0 || self.wait.needless {
                self.end_wait(min_stall);
                self.wait = Wait {
                    since: now,
                    byte: from,
                    ..Wait::default()
                };
            }
            if self.acked.is_some() {
                self.unseen.add(self.sent, from);
            }
            (self.sent, self.probes) = (to, Probes::default());
            self.largest_sent = self.largest_sent.max((to - from) as u32);
            return self.plot(now, Mark::Sent, from, to);
        }
        let needless = self.acked.is_some_and(|acked| to <= acked);
        let timed_out = now - self.wait.since.max(self.wait.last_resend) >= SHORTEST_TIMEOUT;
        if timed_out || self.repeated_acks >= 3 || !self.sacked.is_empty() {
            self.recovering_until = self.sent;
        }
        self.sent = self.sent.max(to);
        let one_way = self.acked.is_none();
        let is_resend =
            from < self.recovering_until || one_way && self.wait.since < now - SHORTEST_TIMEOUT;
        if !is_resend || self.closed_since.is_some() {
            return;
        }
        self.resends += 1;
        self.resent_bytes += to.abs_diff(from);
        self.plot(now, Mark::Resent, from, to);
        if !one_way && !needless {
            self.resent.add(from, to);
        }
        let is_oldest = self.acked.is_none_or(|acked| from <= acked);
        if !is_oldest || needless && self.outstanding() > 0 {
            return;
        }
        // Where acknowledgements tell nothing, a wait is over when the sender moves on.
        if one_way || needless {
            if self.wait.resends > 0 && from > self.wait.byte {
                self.end_wait(min_stall);
                self.wait.since = quiet_since;
            }
            (self.wait.byte, self.wait.needless) = (from, needless);
        }
        let wait = &mut self.wait;
        if wait.resends == 0 {
            wait.first_resend = now;
        }
        if wait.resends == 0 || timed_out {
            wait.resends += 1;
            self.sizes.resend((to - from) as u32);
        }
        (wait.last_resend, wait.resent_len) = (now, (to - from) as u32);
    }

    fn end_wait(&mut self, min_stall: Time) {
        let wait = self.wait;
        let length = wait.last_resend - wait.since;
        let round_trip = self.round_trip.unwrap_or(0);
        // One late copy of acknowledged data delays nobody.
        let matters = wait.resends > u64::from(wait.needless);
        if matters && length >= SHORTEST_TIMEOUT.max(round_trip * 3 / 2) {
            let is_stall = length >= self.threshold(min_stall);
            self.timeouts.add(wait.since, wait.last_resend, is_stall);
            self.sacked_timeouts += u64::from(is_stall && !self.sacked.is_empty());
        }
        (self.wait.resends, self.wait.needless) = (0, false);
    }

    pub fn end_probing(&mut self, now: Time, min_stall: Time) {
        if self.probes.doublings >= 2 {
            self.window_probes += self.probes.count;
            self.closures
                .add(self.wait.since, now, now - self.wait.since >= min_stall);
        }
    }

    /// Takes in a segment from the other side.
    pub fn acknowledge(&mut self, segment: &Segment, now: Time, min_stall: Time) {
        let acked = self.position(segment.ack);
        let before = self.acked.unwrap_or(i64::MIN);
        if self.acked.is_some() && (acked < before || acked - before.max(self.sent) > MAX_JUMP) {
            return;
        }
        let previous_ack = std::mem::replace(&mut self.last_ack, now);
        let missed_reopening = std::mem::take(&mut self.sent_regardless);
        self.probes.unanswered = 0;
        if acked > before {
            self.advance(acked, now, min_stall);
        } else if segment.len == 0 && self.outstanding() > 0 {
            self.repeated_acks = self.repeated_acks.saturating_add(1);
        }
        for (from, to) in segment.sacks.into_iter().flatten() {
            let (from, to) = (self.position(from), self.position(to));
            // A block at or below the acknowledged byte reports a duplicate.
            if from > acked && to - acked < MAX_JUMP {
                if self.outstanding() == 0 {
                    self.wait.since = now;
                }
                self.sacked.add(from, to.min(self.fin.unwrap_or(to)));
                self.plot(now, Mark::Sacked, from, to);
            }
        }
        if segment.window == 0 && !segment.has(SYN) && self.fin.is_none_or(|fin| acked < fin) {
            self.closed_since.get_or_insert(now);
            self.plot(now, Mark::ZeroWindow, acked, acked);
        } else if let Some(since) = self.closed_since.take() {
            let until = if missed_reopening { previous_ack } else { now };
            self.closures
                .add(since, until, until - since >= self.threshold(min_stall));
            self.wait = Wait {
                since: now,
                ..Wait::default()
            };
        }
    }

    fn advance(&mut self, acked: i64, now: Time, min_stall: Time) {
        if self.packets == 0 && !self.sacked.is_empty() {
            // Only acknowledgements were captured, but a hole can be filled only by a resend.
            (self.wait.resends, self.wait.last_resend) = (1, now);
        }
        if self.wait.resends == 0
            && self.segments > 0
            && acked >= self.sent
            && self.outstanding() > 0
        {
            let sample = now - self.wait.since;
            self.round_trip = self
                .round_trip
                .or(Some(sample).filter(|it| *it < SECOND * 2));
        }
        if let Some(before) = self.acked {
            let len = (acked - before).min(self.largest_sent.into()) as u32;
            let wait = (self.wait.since, self.wait.last_resend);
            self.sizes.acknowledge(len, self.sacked.longest(), wait);
        }
        self.last_progress = now;
        // The first acknowledgement in a capture may be for older data than the wait's.
        if self.acked.is_some() || self.segments == 0 || acked > self.wait.byte {
            self.end_wait(min_stall);
            self.wait.since = now;
        }
        (self.acked, self.repeated_acks) = (Some(acked), 0);
        for ranges in [&mut self.sacked, &mut self.resent, &mut self.unseen] {
            ranges.drop_below(acked);
        }
        self.plot(now, Mark::Acked, acked, acked);
    }
}
