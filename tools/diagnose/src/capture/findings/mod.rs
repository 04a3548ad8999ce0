//! What a finished flow shows.

mod ending;
mod episodes;
mod handshake;

use super::flow::Flow;
use super::stream::Stream;
use super::{Time, seconds};
use crate::words::span;
use crate::{Cause, Connection, Finding, Plot};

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
}
