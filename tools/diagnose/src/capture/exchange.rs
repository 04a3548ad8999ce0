//! A connection's requests and answers, from which a slow server is told. Packets do not say which
//! silences somebody waits on, so most of this rules out those that nobody does.

use super::payload::Payload;
use super::waits::Episodes;
use super::{SECOND, Time};

/// A server may take this many times `--min-stall`.
pub const PATIENCE: Time = 3;
/// What follows within this is a reaction.
const PROMPT: Time = SECOND;
/// Receipts, pings, the end of a TLS handshake and goodbyes are no larger.
const SMALL: u32 = 100;
/// No query is shorter.
const TINY: u32 = 16;
/// TLS 1.3 sends its tickets, and HTTP/2 its settings, before the first answer.
const PREAMBLE: u32 = 1000;
/// The length of `HTTP/1.1 100 Continue`, after which the same request goes on.
const CONTINUE: u32 = 25;
const OPENING_TURNS: u32 = 3;
const SHORTEST_POLL: Time = 10 * SECOND;

#[derive(Clone, Copy)]
pub struct Request {
    pub len: u32,
    /// When its last byte was sent.
    pub sent: Time,
    pub acked: Option<Time>,
    pub payload: Payload,
    /// It came hard on the server's data.
    trails: bool,
    /// The bytes that the server has sent since.
    answered: u32,
}

/// A late answer, which may yet turn out to be a goodbye or news.
#[derive(Clone, Copy)]
struct Late {
    request: Request,
    came: Time,
    len: u32,
    after_preamble: bool,
}

/// The answers that were late.
#[derive(Default)]
pub struct Delays {
    pub waits: Episodes,
    pub longest: Option<Request>,
    /// How many took as long as the longest, and were followed by the next request at once.
    polls: u32,
    pending: Option<Late>,
}

#[derive(Default)]
pub struct Exchange {
    /// The handshake was seen, so nothing came before.
    pub from_start: bool,
    pub sealed: bool,
    request: Option<Request>,
    pub turns: u32,
    last_answer: Option<Time>,
    /// One side speaks without being asked, so a silence is no wait.
    unprompted: bool,
    is_http: bool,
    /// When the connection was first closed, and whether by the client.
    pub closed: Option<(Time, bool)>,
    pub delays: Option<Box<Delays>>,
}

impl Exchange {
    /// New data from the client.
    pub fn ask(&mut self, now: Time, len: u32, payload: Payload, patience: Time) {
        self.sealed |= payload == Payload::Sealed;
        self.is_http |= payload == Payload::Request;
        let goes_on = self
            .request
            .filter(|it| it.answered == CONTINUE && payload == Payload::Unknown);
        let payload = goes_on.map_or(payload, |it| it.payload);
        let trails = self.last_answer.is_some_and(|it| now - it < PROMPT);
        let fresh = Request {
            len,
            sent: now,
            acked: None,
            payload,
            trails,
            answered: 0,
        };
        let is_receipt = self.is_receipt(&fresh);
        match &mut self.request {
            Some(open) if open.answered == 0 && now - open.sent < patience => {
                (open.len, open.sent, open.acked) = (open.len.saturating_add(len), now, None);
            }
            Some(open) if open.answered == 0 => {
                self.unprompted |= open.len > SMALL || !open.trails;
                *open = fresh;
            }
            _ if is_receipt => {}
            _ => {
                self.settle(Next::Request { at_once: trails });
                (self.request, self.turns) = (Some(fresh), self.turns.saturating_add(1));
            }
        }
    }

    fn is_receipt(&self, request: &Request) -> bool {
        let most = if self.sealed || !self.from_start {
            SMALL
        } else {
            TINY
        };
        request.trails && request.len <= most && request.payload != Payload::Request
    }

    /// The server has acknowledged all that the client sent.
    pub fn acknowledge(&mut self, now: Time) {
        if let Some(request) = &mut self.request {
            request.acked.get_or_insert(now);
        }
    }

    /// The network or the client's window holds the answer up, if there is one.
    pub fn excuse(&mut self) {
        self.request = None;
    }

    /// New data from the server.
    pub fn answer(&mut self, now: Time, len: u32, patience: Time) {
        let quiet = self.last_answer.replace(now).map(|last| now - last);
        let is_apart = quiet.is_some_and(|it| it >= patience);
        let waited = |it: &Request| it.acked.is_some_and(|acked| now - acked >= patience);
        let is_opening = self.sealed && self.from_start && self.turns <= OPENING_TURNS;
        let late = self.request.filter(waited).filter(|it| {
            it.answered == 0
                || is_opening && is_apart && it.answered <= PREAMBLE && !self.unprompted
        });
        if let Some(request) =
            late.filter(|_| self.delays.as_ref().is_none_or(|it| it.pending.is_none()))
        {
            let after_preamble = request.answered > 0;
            let late = Late {
                request,
                came: now,
                len: 0,
                after_preamble,
            };
            self.delays.get_or_insert_default().pending = Some(late);
        } else if is_apart && self.request.is_none_or(|it| it.answered > 0) {
            // A goodbye is unprompted too, but nothing follows it.
            self.settle(Next::Nothing);
            self.unprompted |= len > SMALL || self.request.is_none();
        }
        if let Some(late) = self.delays.as_mut().and_then(|it| it.pending.as_mut()) {
            late.len = late.len.saturating_add(len);
        }
        if let Some(request) = &mut self.request {
            request.answered = request.answered.saturating_add(len);
        }
    }

    /// A FIN or a reset.
    pub fn close(&mut self, now: Time, by_client: bool) {
        let at_once = self.last_answer.is_some_and(|it| now - it < PROMPT);
        self.settle(match (at_once, by_client) {
            (true, true) => Next::ClientLeft,
            (true, false) => Next::ServerLeft,
            (false, _) => Next::Nothing,
        });
        self.closed.get_or_insert((now, by_client));
    }

    pub fn finish(&mut self) {
        self.settle(Next::Nothing);
    }

    fn settle(&mut self, next: Next) {
        let Some(delays) = &mut self.delays else {
            return;
        };
        let Some(late) = delays.pending.take() else {
            return;
        };
        let request = late.request;
        let is_goodbye = late.len <= SMALL && next == Next::ServerLeft && self.turns > 1;
        let was_awaited = match request.payload {
            Payload::Request => true,
            Payload::Poll => false,
            // The connection has been upgraded to another protocol.
            _ if self.is_http => false,
            _ if late.after_preamble => {
                late.len > SMALL && matches!(next, Next::ClientLeft | Next::ServerLeft)
            }
            _ => !is_goodbye,
        };
        if !was_awaited {
            self.unprompted |= late.after_preamble && late.len > SMALL;
            return;
        }
        let since = request.acked.unwrap_or(request.sent);
        let (wait, longest) = (late.came - since, delays.waits.longest);
        let is_alike = (wait - longest).abs() < wait / 50;
        if wait > longest {
            delays.longest = Some(request);
            delays.polls *= u32::from(is_alike);
        }
        let repeats = next == Next::Request { at_once: true } || delays.polls > 0;
        delays.polls += u32::from((is_alike || wait > longest) && repeats && wait >= SHORTEST_POLL);
        delays.waits.add(since, late.came, true);
    }

    /// Whether the two sides take turns, so that a request calls for an answer.
    pub fn takes_turns(&self) -> bool {
        self.is_http || !self.unprompted
    }

    /// Long polls run into the same limit again and again, and are renewed at once.
    pub fn polls(&self) -> bool {
        self.delays.as_ref().is_some_and(|it| it.polls >= 2)
    }

    pub fn unanswered(&self) -> Option<Request> {
        self.request
            .filter(|it| it.answered == 0 && it.payload != Payload::Poll)
    }
}

/// What followed a late answer.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Next {
    Request { at_once: bool },
    ClientLeft,
    ServerLeft,
    Nothing,
}
