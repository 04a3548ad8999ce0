//! Requests that arrive, and wait for the server.

use super::{View, length};
use crate::capture::exchange::{PATIENCE, Request};
use crate::capture::payload::Payload;
use crate::capture::{Time, seconds};
use crate::words::count;
use crate::{Cause, Fault, Finding};

/// The web and the usual databases, where a client that speaks wants an answer.
const ANSWERING_PORTS: [u16; 9] = [80, 443, 1433, 1521, 3306, 5432, 8000, 8080, 8443];
/// More than this, with never an answer, is an upload.
const MAX_REQUEST: u32 = 16 << 10;
const ADVICE: &str = "The network delivered the request, so look at the server's application: its \
    log at that time, its queue and threads, and what it waits for in turn, such as a database, a \
    lock or DNS. If it holds requests on purpose, as in a long poll, nothing is wrong.";

impl View<'_> {
    fn delayed(
        &self,
        summary: &str,
        request: Request,
        what: String,
        waits: &[(Time, Time)],
    ) -> Finding {
        let acked = request.acked.unwrap_or(request.sent);
        let finding = Finding::new(Cause::SlowServer, Fault::Application, summary)
            .because(format!(
                "A request of {} was acknowledged in {}, and {what}.",
                count(request.len.into(), "byte"),
                length(acked - request.sent)
            ))
            .because(self.began(request.sent))
            .advise(ADVICE);
        self.place(finding, waits)
    }

    pub(super) fn slow_server(&self) -> Option<Finding> {
        let exchange = &self.flow.exchange;
        if self.index != self.flow.client() || !exchange.takes_turns() {
            return None;
        }
        self.late_answers().or_else(|| self.no_answer())
    }

    fn late_answers(&self) -> Option<Finding> {
        let exchange = &self.flow.exchange;
        let delays = exchange.delays.as_ref()?;
        let (request, waits) = (delays.longest?, &delays.waits);
        let took = waits.longest + request.acked? - request.sent;
        let summary =
            "The wait was in the server's application: it had the request, and was slow to answer.";
        let what = format!("answered after {}", length(took));
        let finding = self.delayed(summary, request, what, &waits.stalls);
        let others = (waits.count > 1).then(|| {
            let (late, all) = (count(waits.count, "answer"), length(waits.total));
            format!("{late} were late, by {all} in all.")
        });
        let finding = finding
            .kind("late")
            .maybe(others)
            .figure("stalls", waits.count);
        Some(finding.seconds("stalled_seconds", seconds(took)))
    }

    fn no_answer(&self) -> Option<Finding> {
        let exchange = &self.flow.exchange;
        let request = exchange.unanswered()?;
        let (acked, until) = (request.acked?, exchange.closed.map_or(self.end, |it| it.0));
        let port = self.flow.ends[1 - self.index].port();
        let gave_up = matches!(exchange.closed, Some((_, true)))
            && exchange.from_start
            && request.len <= MAX_REQUEST
            && ANSWERING_PORTS.contains(&port);
        let is_hello =
            request.payload == Payload::Sealed && exchange.from_start && exchange.turns == 1;
        let was_awaited = request.payload == Payload::Request || is_hello || gave_up;
        if !was_awaited || until - acked < self.stream.threshold(self.min_stall) * PATIENCE {
            return None;
        }
        let ended = match exchange.closed {
            Some((_, true)) => "the client gave up",
            Some((_, false)) => "the server closed the connection",
            None => "the capture ends",
        };
        let what = format!(
            "had no answer when {ended}, {} later",
            length(until - request.sent)
        );
        let summary = "The server's host took the request, and no answer came.";
        let mut finding = self.delayed(summary, request, what, &[(acked, until)]);
        finding.advice +=
            " If the server did answer, a capture there will show its packets being lost.";
        Some(
            finding
                .kind("unanswered")
                .seconds("stalled_seconds", seconds(until - request.sent)),
        )
    }
}
