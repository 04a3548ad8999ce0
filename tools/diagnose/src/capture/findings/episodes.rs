//! Closed windows and timeouts, over the whole of a connection.

use super::{View, length};
use crate::capture::waits::Episodes;
use crate::capture::{Time, is_heavy_loss, seconds};
use crate::words::{count, number, percent};
use crate::{Cause, Fault, Finding, advice};

impl View<'_> {
    /// Many short waits are a stall too, if they take up much of the connection's life.
    fn adds_up(&self, episodes: &Episodes, share: Time) -> bool {
        episodes.waited >= self.min_stall * 3
            && episodes.waited >= (self.flow.now - self.flow.start) / share
    }

    pub(super) fn closures(&self) -> Option<Finding> {
        let (stream, past) = (self.stream, &self.stream.closures);
        let until = self
            .flow
            .reset
            .map_or(self.flow.now, |(time, _)| time.max(self.flow.now));
        let until = stream.closed_until(until);
        let open = (stream.closed_since.map(|since| (since, until)))
            .filter(|(since, until)| until - since >= stream.threshold(self.min_stall));
        let stalls = Vec::from_iter(past.stalls.iter().copied().chain(open));
        if stalls.is_empty() && !self.adds_up(past, 2) {
            return None;
        }
        let longest = past
            .longest
            .max(open.map_or(0, |(since, until)| until - since));
        let reopened = match past.count {
            0 if open.is_some() => None,
            0 => Some(format!(
                "The window closed {}, for {} in all.",
                count(past.waits, "time"),
                length(past.waited)
            )),
            1 => Some(format!(
                "The window was closed for {:.2} s, and then reopened.",
                seconds(past.longest)
            )),
            _ => Some(format!(
                "The window was closed {} for long: {} in all, and {} at the most.",
                count(past.count, "time"),
                length(past.total),
                length(past.longest)
            )),
        };
        let probes = match stream.acked {
            None => format!(
                "The capture has one direction only, but {} at doubling intervals show it.",
                count(stream.window_probes, "probe")
            ),
            Some(_) => format!(
                "The sender probed it {}.",
                count(stream.window_probes, "time")
            ),
        };
        let mut finding = Finding::new(Cause::ZeroWindow, Fault::Peer, advice::ZERO_WINDOW_SUMMARY)
            .maybe(reopened)
            .maybe(open.map(|(since, until)| {
                format!(
                    "The window was still closed at the last packet, after {}.",
                    length(until - since)
                )
            }))
            .maybe((stream.window_probes > 0).then_some(probes))
            .maybe(stalls.first().map(|stall| self.began(stall.0)))
            .seconds(
                "stalled_seconds",
                seconds(if longest > 0 { longest } else { past.waited }),
            )
            .figure("probes", stream.window_probes);
        finding.is_over = open.is_none();
        Some(self.place(finding.advise(advice::ZERO_WINDOW), &stalls))
    }

    pub(super) fn timeouts(&self) -> Option<Finding> {
        let (stream, past) = (self.stream, &self.stream.timeouts);
        let heavy = is_heavy_loss(stream.resends, stream.segments)
            && is_heavy_loss(stream.resent_bytes, stream.bytes);
        let (kind, summary, first) = match past.count {
            0 if self.adds_up(past, 5) => (
                "timeouts",
                "Losses keep the sender waiting for timeouts.",
                Some(format!(
                    "{} cost {} in all.",
                    count(past.waits, "timeout"),
                    length(past.waited)
                )),
            ),
            0 if heavy => ("heavy", advice::HEAVY_SUMMARY, None),
            0 => return None,
            stalls => {
                let lengths = match stalls {
                    1 => format!("{}, ended", length(past.longest)),
                    _ => format!(
                        "{} to {}, {} in all, each ended",
                        length(past.shortest),
                        length(past.longest),
                        length(past.total)
                    ),
                };
                let stalled = format!(
                    "{} of {lengths} by a timeout retransmission.",
                    count(stalls, "stall")
                );
                (
                    "timeouts",
                    "Packets were lost, and the sender stalled until its timer fired.",
                    Some(stalled),
                )
            }
        };
        let resent = format!(
            "{} of {} ({}) were retransmissions.",
            number(stream.resends),
            count(stream.segments, "data packet"),
            percent(stream.resends, stream.segments)
        );
        let finding = Finding::new(Cause::Loss, Fault::Network, summary)
            .kind(kind)
            .maybe(first)
            .maybe((stream.sacked_timeouts > 0).then(|| {
                format!(
                    "In {} of them, SACK had already reported the hole.",
                    stream.sacked_timeouts
                )
            }))
            .maybe((stream.resends > 0).then_some(resent))
            .maybe(past.stalls.first().map(|stall| self.began(stall.0)))
            .figure("stalls", past.count)
            .figure("retransmissions", stream.resends)
            .seconds("longest_stall_seconds", seconds(past.longest))
            .seconds(
                "stalled_seconds",
                seconds(if past.count > 0 {
                    past.total
                } else {
                    past.waited
                }),
            );
        Some(self.place(finding.advise(advice::LOSS), &past.stalls))
    }
}
