//! What to say about each way in which a socket stalls.

mod queues;
mod sending;

pub use queues::*;
pub use sending::*;

use super::schedule::{Retries, patience};
use super::{Info, Socket, State};
use crate::words::{count, span};
use crate::{Cause, Fault, Finding, Mark, Plot, Point};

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
        finding.figures.extend(
            (self.info.bytes_acked > 0).then(|| ("bytes_acked", self.info.bytes_acked.into())),
        );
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
        Cause::ZeroWindow if info.unacked == 0 => {
            (retries.waited.max(info.last_send), socket.queued() as i64)
        }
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
