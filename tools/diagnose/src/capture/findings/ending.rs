//! Stalls that last until the connection or the capture ends.

use super::{View, length};
use crate::capture::sizes::ALWAYS_FITS;
use crate::capture::{SECOND, Time, seconds};
use crate::words::{count, number};
use crate::{Cause, Fault, Finding, advice};

/// Linux retransmits at least this often, with a margin for its coarse timers.
const LONGEST_TIMEOUT: Time = 135 * SECOND;
/// A round trip that is longer has crossed a network.
const FAR: Time = 2000;

impl View<'_> {
    /// The bytes that the receiver reported missing, and that were not sent again.
    pub(super) fn hole(&self) -> Option<Finding> {
        let stream = self.stream;
        let (acked, top) = (stream.acked?, stream.sacked.end()?);
        let (sacked, outstanding) = (stream.sacked.bytes(), stream.outstanding() as u64);
        let missing = top
            .abs_diff(acked)
            .saturating_sub(stream.sacked.union(&stream.resent).bytes_below(top));
        if missing == 0 || stream.packets == 0 {
            return None;
        }
        let sum = match missing + sacked == outstanding {
            true => format!("which add up to the {} bytes", number(outstanding)),
            false => format!("of the {} bytes", number(outstanding)),
        };
        let summary = "The peer reported a hole, and the sender never retransmitted it.";
        let finding = Finding::new(Cause::NotLeavingHost, Fault::ThisHost, summary)
            .kind("never-resent")
            .because(format!(
                "{} bytes were never resent and {} were SACKed, {sum} in the send queue.",
                number(missing),
                number(sacked)
            ))
            .figure("never_resent", missing)
            .figure("sacked", sacked)
            .figure("outstanding", outstanding);
        Some(finding.advise(advice::NOT_RESENT))
    }

    /// Data that was sent once and never acknowledged, unless the capture missed that.
    pub(super) fn abandoned(&self) -> Option<Finding> {
        let stream = self.stream;
        let silence = self.end - stream.wait.since;
        let is_idle =
            stream.wait.resends == 0 && stream.closed_since.is_none() && self.flow.reset.is_none();
        (is_idle && stream.outstanding() > 0 && silence >= stream.threshold(self.min_stall) * 3)
            .then(|| self.unacknowledged())
    }

    fn unacknowledged(&self) -> Finding {
        let (bytes, resends) = (self.stream.outstanding() as u64, self.stream.wait.resends);
        let summary = "Data went unacknowledged, and the sender stopped retransmitting it.";
        Finding::new(Cause::NotLeavingHost, Fault::ThisHost, summary)
            .kind("never-resent")
            .because(format!(
                "{} went unacknowledged, with {}.",
                count(bytes, "byte"),
                count(resends, "retransmission")
            ))
            .figure("outstanding", bytes)
            .advise(advice::NOT_RESENT)
    }

    /// A retransmission that was lost before the capture cannot be told from one that was never made.
    pub(super) fn sees_the_sender(&self) -> bool {
        let [to_peer, to_sender] =
            [self.index, 1 - self.index].map(|it| self.flow.sides[it].answered_in);
        let is_near = to_peer
            .zip(to_sender)
            .is_some_and(|(peer, sender)| sender * 8 < peer && peer > 200);
        is_near
            || self.stream.acked.is_some_and(|acked| {
                acked < self.stream.sent && !self.stream.unseen.contains(acked)
            })
    }

    /// The capture was taken at the receiver's host, so what it shows did arrive there.
    fn is_at_the_receiver(&self) -> bool {
        let [to_peer, to_sender] =
            [self.index, 1 - self.index].map(|it| self.flow.sides[it].answered_in);
        (to_peer.zip(to_sender)).is_some_and(|(peer, sender)| peer < 200 && sender > FAR)
    }

    /// A stall that lasts to the end.
    pub(super) fn ending(&self) -> Option<Finding> {
        let (stream, wait) = (self.stream, self.stream.wait);
        let threshold = stream.threshold(self.min_stall);
        let retried = wait.last_resend - wait.since;
        let (mut finding, since) = if stream.probes.unanswered >= 3 && stream.acked.is_some() {
            let summary = "The sender's probes get no answer.";
            let finding = Finding::new(Cause::PeerSilent, Fault::Network, summary)
                .kind(if stream.closed_since.is_some() {
                    "window-probe"
                } else {
                    "keep-alive"
                })
                .because(format!(
                    "{} in a row went unanswered.",
                    count(stream.probes.unanswered, "probe")
                ));
            (finding.advise(advice::SILENT), stream.last_ack)
        } else if stream.closed_since.is_some() {
            return None;
        } else if wait.resends >= 2 && retried >= threshold && self.is_unresolved() {
            (self.unanswered(), wait.since)
        } else if stream.outstanding() > 0 && self.end - wait.since >= threshold {
            (self.not_resent(threshold)?, wait.since)
        } else {
            return None;
        };
        let reset = |(_, by): (Time, usize)| {
            format!(
                "{} reset the connection",
                self.legend.end(self.flow.ends[by])
            )
        };
        let until = self.flow.reset.map_or("the capture ends".into(), reset);
        finding = finding
            .because(format!(
                "There was no progress for {}, until {until}.",
                length(self.end - since)
            ))
            .because(self.began(since))
            .seconds("stalled_seconds", seconds(self.end - since));
        finding.stuck = true;
        Some(self.place(finding, &[(since, self.end)]))
    }

    fn is_unresolved(&self) -> bool {
        let stream = self.stream;
        let finished = stream.fin.is_some() && stream.last_packet > stream.wait.last_resend;
        stream.outstanding() > 0 || (stream.acked.is_none() || stream.wait.needless) && !finished
    }

    fn unanswered(&self) -> Finding {
        let (stream, wait) = (self.stream, self.stream.wait);
        let resent = format!(
            "The same data was retransmitted {} in {}",
            count(wait.resends, "time"),
            length(wait.last_resend - wait.since)
        );
        let heard = stream.acked.is_some()
            && stream.last_ack > wait.first_resend + (wait.last_resend - wait.first_resend) / 2;
        let finding = if wait.needless {
            Finding::new(Cause::Loss, Fault::Network, advice::ACKS_LOST_SUMMARY)
                .kind("acks-lost")
                .because(format!(
                    "{resent}, though this capture shows it acknowledged."
                ))
                .advise(advice::RETURN_PATH)
        } else if let Some(finding) = self
            .oversize()
            .or_else(|| self.rejection(Cause::PeerSilent, wait.since))
        {
            finding.because(format!("{resent}, and never acknowledged."))
        } else if heard {
            Finding::new(Cause::Loss, Fault::Network, advice::REPEATED_SUMMARY)
                .kind("repeated")
                .because(format!("{resent}, while the peer kept asking for it."))
                .advise(advice::ONE_WAY)
        } else if self.is_at_the_receiver() {
            Finding::new(
                Cause::PeerSilent,
                Fault::Peer,
                "Retransmissions reach the peer's host, and it acknowledges none.",
            )
            .kind("ignored")
            .because(format!(
                "{resent}. The handshake's timing puts this capture at the peer."
            ))
            .advise(advice::IGNORED)
        } else {
            let delivered = stream.sizes.delivered;
            let large =
                wait.resent_len > ALWAYS_FITS * 2 && (1..wait.resent_len).contains(&delivered);
            Finding::new(Cause::PeerSilent, Fault::Network, advice::SILENT_SUMMARY)
                .because(format!("{resent}, and never acknowledged."))
                .maybe(large.then(|| advice::mtu_hint(delivered.into())))
                .maybe(
                    stream
                        .acked
                        .is_none()
                        .then(|| "The capture has no packet from the peer.".into()),
                )
                .advise(advice::SILENT)
        };
        finding
            .figure("retries", wait.resends)
            .figure("outstanding", stream.outstanding() as u64)
    }

    fn not_resent(&self, threshold: Time) -> Option<Finding> {
        let (stream, wait) = (self.stream, self.stream.wait);
        let given_up = self.end - wait.last_resend
            > LONGEST_TIMEOUT.min((wait.last_resend - wait.since) * 8 + 10 * SECOND);
        // Silence alone may be an acknowledgement that the capture missed.
        let still_asks = stream.last_ack - wait.since >= threshold;
        if wait.resends > 0 && !given_up || stream.sacked.is_empty() && !still_asks {
            return None;
        }
        let asked = still_asks.then(|| {
            format!(
                "The peer was still missing it {} later.",
                length(stream.last_ack - wait.since)
            )
        });
        if !self.sees_the_sender() {
            if let Some(finding) = self.only_tails() {
                return Some(finding.maybe(asked));
            }
            let summary = "A hole in the data is never filled.";
            let hole = self
                .hole()
                .map(|it| (it.evidence, it.figures))
                .unwrap_or_default();
            let mut finding = Finding::new(Cause::Loss, Fault::Unknown, summary).kind("hole");
            (finding.evidence, finding.figures) = hole;
            let blind = "The missing data never passed this capture, so any retransmission was lost before it, or was never sent.";
            return Some(
                finding
                    .maybe(asked)
                    .because(blind)
                    .advise(advice::LOOK_CLOSER),
            );
        }
        Some(
            self.hole()
                .unwrap_or_else(|| self.unacknowledged())
                .maybe(asked),
        )
    }
}
