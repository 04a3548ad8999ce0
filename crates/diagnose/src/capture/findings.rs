//! What a finished flow shows.

use super::flow::Flow;
use super::stream::{Episodes, Stream};
use super::{SECOND, Time, is_heavy_loss, seconds};
use crate::words::{count, number, percent, span};
use crate::{Cause, Connection, Fault, Finding, Plot, advice};

/// Linux retransmits at least this often, with a margin for its coarse timers.
const LONGEST_TIMEOUT: Time = 135 * SECOND;
const LARGE_SEGMENT: u32 = 1200;

pub struct Verdicts {
    pub findings: Vec<Finding>,
    /// What the capture ends too soon to prove. It counts if a socket is stalled there.
    pub hints: Vec<Finding>,
}

/// One direction of a flow.
struct View<'a> {
    flow: &'a Flow,
    index: usize,
    stream: &'a Stream,
    /// When the connection or the capture ended.
    end: Time,
    min_stall: Time,
}

pub fn judge(flow: &mut Flow, capture_end: Time, min_stall: Time, verdicts: &mut Verdicts) {
    for side in flow.sides.iter_mut().filter(|it| it.stream.acked.is_none()) {
        side.stream.end_probing(side.stream.probes.last, min_stall);
    }
    for index in [0, 1] {
        let stream = &flow.sides[index].stream;
        let end = flow
            .reset
            .map_or(capture_end, |(time, _)| time)
            .max(flow.now);
        let view = View {
            flow,
            index,
            stream,
            end,
            min_stall,
        };
        let ending = view.ending();
        if ending.is_none() {
            let hint = view
                .hole()
                .filter(|_| view.sees_the_sender())
                .or_else(|| view.abandoned());
            verdicts.hints.extend(hint.map(|it| view.place(it, &[])));
        }
        let timeouts = view
            .timeouts()
            .filter(|_| ending.as_ref().is_none_or(|it| it.cause != Cause::Loss));
        let opening = view.opening().filter(|_| {
            index == 0 || flow.sides[0].opening.repeats == 0 || flow.sides[1].opening.ignored > 1
        });
        let found = [opening, ending, view.closures(), timeouts];
        verdicts.findings.extend(found.into_iter().flatten());
    }
}

fn length(time: Time) -> String {
    span(seconds(time))
}

impl View<'_> {
    fn place(&self, mut finding: Finding, stalls: &[(Time, Time)]) -> Finding {
        let Flow { ends, start, .. } = *self.flow;
        let relative = |stall: &(Time, Time)| (seconds(stall.0 - start), seconds(stall.1 - start));
        finding.plot = self.stream.trace.as_ref().map(|trace| Plot {
            points: trace.points(start),
            stalls: stalls.iter().map(relative).collect(),
            estimated: false,
        });
        finding.about(Connection::between(ends[self.index], ends[1 - self.index]))
    }

    fn began(&self, time: Time) -> String {
        let clock =
            std::time::UNIX_EPOCH + std::time::Duration::from_micros(time.clamp(0, 1 << 53) as u64);
        let offset = length(time - self.flow.start);
        format!(
            "It began {offset} after the connection's first packet, at {}.",
            humantime::format_rfc3339_millis(clock)
        )
    }

    fn opening(&self) -> Option<Finding> {
        let (side, other) = (
            &self.flow.sides[self.index],
            &self.flow.sides[1 - self.index],
        );
        let opening = side.opening;
        opening.sequence?;
        let took = length(opening.last - opening.first);
        let sent = format!("sent {} in {took}", count(opening.repeats + 1, "time"));
        let connected = side.answered_in.is_some() || side.stream.packets > opening.repeats + 1;
        let refused = !connected && self.flow.reset.is_some_and(|(_, by)| by != self.index);
        let failing = |fault, summary: &str| Finding::new(Cause::ConnectFailing, fault, summary);
        let finding = match opening.is_reply {
            true if opening.ignored > 1 => {
                let summary = "The server ignores the handshake's last step, as it does when its accept queue is full.";
                Finding::new(Cause::AcceptQueueFull, Fault::Application, summary)
                    .because(format!("The SYN-ACK was {sent}, though the client had acknowledged it."))
                    .advise(advice::ACCEPT)
            }
            true if opening.repeats > 1 => failing(Fault::Network, "The client never answers the server's SYN-ACK.")
                .kind("reply-lost")
                .because(format!("The SYN-ACK was {sent}."))
                .advise(advice::RETURN_PATH),
            false if refused => failing(Fault::Peer, "The peer refuses the connect.")
                .kind("refused")
                .because(format!("The SYN was answered with a reset, and was {}.", if opening.repeats > 0 { &sent } else { "sent once" }))
                .advise("Nothing listens on that port, or a firewall rejects it. Check the address, and that the service is running."),
            false if opening.repeats > 0 && other.opening.sequence.is_some() && other.opening.first < opening.last - SECOND / 10 => {
                failing(Fault::Network, "The server answers the connect, but its answer is lost.")
                    .kind("reply-lost")
                    .because(format!("The SYN was {sent}, though a SYN-ACK had passed this point."))
                    .advise(advice::RETURN_PATH)
            }
            false if opening.repeats > 0 => failing(Fault::Network, advice::CONNECT_SUMMARY)
                .kind(if connected { "delayed" } else { "unanswered" })
                .because(format!("The SYN was {sent}{}.", if connected { " before one got through" } else { ", with no answer" }))
                .advise(advice::CONNECT),
            _ => return None,
        };
        let finding = finding
            .because(self.began(opening.first))
            .figure("retries", opening.repeats);
        Some(self.place(finding, &[(opening.first, opening.last)]))
    }

    /// The bytes that the receiver reported missing, and that were not sent again.
    fn hole(&self) -> Option<Finding> {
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
    fn abandoned(&self) -> Option<Finding> {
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
    fn sees_the_sender(&self) -> bool {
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

    /// A stall that lasts to the end.
    fn ending(&self) -> Option<Finding> {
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
        let reset = |(_, by): (Time, usize)| format!("{} reset the connection", self.flow.ends[by]);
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
            Finding::new(
                Cause::Loss,
                Fault::Network,
                "The receiver's acknowledgements do not reach the sender.",
            )
            .kind("acks-lost")
            .because(format!(
                "{resent}, though this capture shows it acknowledged."
            ))
            .advise(advice::RETURN_PATH)
        } else if heard {
            Finding::new(Cause::Loss, Fault::Network, advice::REPEATED_SUMMARY)
                .kind("repeated")
                .because(format!("{resent}, while the peer kept asking for it."))
                .advise(advice::ONE_WAY)
        } else {
            let large = wait.resent_len >= LARGE_SEGMENT && !stream.sacked.is_empty();
            Finding::new(Cause::PeerSilent, Fault::Network, advice::SILENT_SUMMARY)
                .because(format!("{resent}, and never acknowledged."))
                .maybe(large.then(|| advice::MTU_SIGN.into()))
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

    /// Many short waits are a stall too, if they take up much of the connection's life.
    fn adds_up(&self, episodes: &Episodes, share: Time) -> bool {
        episodes.waited >= self.min_stall * 3
            && episodes.waited >= (self.flow.now - self.flow.start) / share
    }

    fn closures(&self) -> Option<Finding> {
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
        let finding = Finding::new(Cause::ZeroWindow, Fault::Peer, advice::ZERO_WINDOW_SUMMARY)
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
        Some(self.place(finding.advise(advice::ZERO_WINDOW), &stalls))
    }

    fn timeouts(&self) -> Option<Finding> {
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
