//! What a finished flow shows.

mod ending;
mod episodes;
mod handshake;
mod path;
mod server;

use super::flow::Flow;
use super::legend::Legend;
use super::stream::Stream;
use super::{Time, seconds};
use crate::words::{count, span};
use crate::{Cause, Connection, Finding, Plot};

#[derive(Default)]
pub struct Verdicts {
    pub findings: Vec<Finding>,
    /// What the capture ends too soon to prove. It counts if a socket is stalled there.
    pub hints: Vec<Finding>,
    /// Late answers that look like long polls.
    polls: u64,
    first_poll: Option<Finding>,
}

impl Verdicts {
    pub fn polls_warning(&self) -> Option<String> {
        let Finding {
            subject, evidence, ..
        } = self.first_poll.as_ref()?;
        Some(format!(
            "answers on {} come late, each after the same time, and were taken for long polls. On {subject}: {}",
            count(self.polls, "connection"),
            evidence[0].trim_end_matches('.')
        ))
    }
}

/// One direction of a flow.
struct View<'a> {
    flow: &'a Flow,
    index: usize,
    stream: &'a Stream,
    /// When the connection or the capture ended.
    end: Time,
    min_stall: Time,
    legend: &'a Legend,
}

pub fn judge(
    flow: &mut Flow,
    capture_end: Time,
    min_stall: Time,
    legend: &Legend,
    verdicts: &mut Verdicts,
) {
    flow.exchange.finish();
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
            legend,
        };
        let ending = view.ending();
        if ending.is_none() {
            let hint = view
                .hole()
                .filter(|_| view.sees_the_sender())
                .or_else(|| view.abandoned());
            verdicts.hints.extend(hint.map(|it| view.place(it, &[])));
        }
        let fallback = view.fallback();
        let is_explained = ending.as_ref().is_some_and(|it| it.cause == Cause::Loss)
            || fallback.is_some() && stream.timeouts.count <= 1;
        let timeouts = view.timeouts().filter(|_| !is_explained);
        let mut slow = view.slow_server();
        if let Some(poll) = slow.take_if(|_| flow.exchange.polls()) {
            verdicts.polls += 1;
            verdicts.first_poll.get_or_insert(poll);
        }
        let opening = view.opening().filter(|_| {
            index == 0 || flow.sides[0].opening.repeats == 0 || flow.sides[1].opening.ignored > 1
        });
        let found = [
            opening,
            ending,
            view.errors_alone(),
            fallback,
            view.closures(),
            timeouts,
            slow,
        ];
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
        let [from, to] = [self.index, 1 - self.index].map(|it| self.legend.end(ends[it]));
        finding.about(Connection { from, to })
    }

    fn began(&self, time: Time) -> String {
        let offset = length(time - self.flow.start);
        format!(
            "It began {offset} after the connection's first packet, at {}.",
            self.legend.moment(time)
        )
    }
}
