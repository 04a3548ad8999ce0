//! Sequence numbers as they were on the wire. Without `-S`, tcpdump prints them in full until a
//! connection's first acknowledgement, and from then on counts from that packet. Without `-vv`,
//! it leaves a bare acknowledgement's own number out.

use std::net::SocketAddr;

use super::record::Tcp;
use crate::capture::Time;
use crate::capture::segment::{ACK, FIN, RST, SYN, Segment};
use crate::capture::stream::SHORTEST_TIMEOUT;

/// A first number below this is taken for an excerpt's, which is relative already.
const SMALL: u32 = 1 << 24;
/// As many as a capture may have.
const MAX_CONNECTIONS: usize = 4_000_000;

fn is_after(one: u32, other: u32) -> bool {
    (one.wrapping_sub(other) as i32) > 0
}

fn distance(one: u32, other: u32) -> u32 {
    (one.wrapping_sub(other) as i32).unsigned_abs()
}

/// The numbers of one direction's data.
#[derive(Clone, Copy, Default)]
struct Count {
    /// What tcpdump subtracts, if it subtracts anything.
    base: u32,
    is_relative: Option<bool>,
    from_syn: bool,
    next: Option<u32>,
    /// The other side's latest acknowledgement and window.
    acked: Option<(u32, u16)>,
}

impl Count {
    /// The first number after the base tells how all are printed.
    fn resolve(&mut self, printed: u32, is_ack: bool) -> u32 {
        let (base, next) = (self.base, self.next.unwrap_or(self.base));
        let off = |number| distance(number, base).min(distance(number, next));
        let is_relative = *self
            .is_relative
            .get_or_insert(match self.from_syn || base >= SMALL {
                true => off(printed.wrapping_add(base)) < off(printed),
                false => printed == 0 || is_ack && self.acked.is_some_and(|it| printed < it.0),
            });
        printed.wrapping_add(if is_relative { base } else { 0 })
    }

    fn reach(&mut self, number: u32) {
        self.next = self
            .next
            .filter(|it| is_after(*it, number))
            .or(Some(number));
    }
}

#[derive(Default)]
struct Conversation {
    counts: [Count; 2],
    has_bases: bool,
    last: Time,
}

#[derive(Default)]
pub struct Numbers(foldhash::HashMap<[SocketAddr; 2], Conversation>);

impl Numbers {
    pub fn segment(&mut self, time: Time, [from, to]: [SocketAddr; 2], tcp: &Tcp) -> Segment {
        let (key, mut spare) = ([from.min(to), from.max(to)], Conversation::default());
        let talk = match self.0.len() < MAX_CONNECTIONS || self.0.contains_key(&key) {
            true => self.0.entry(key).or_default(),
            false => &mut spare,
        };
        let has = |flags| tcp.flags & flags != 0;
        let quiet = time - std::mem::replace(&mut talk.last, time);
        let [first, second] = &mut talk.counts;
        let (own, other) = if from < to {
            (first, second)
        } else {
            (second, first)
        };
        let (mut seq, mut ack) = (tcp.seq, tcp.ack);
        if has(SYN) {
            (*own, *other) = Default::default();
            (own.from_syn, other.from_syn, talk.has_bases) = (true, has(ACK), false);
        }
        if has(ACK) && talk.has_bases {
            (seq, ack) = (
                seq.map(|it| own.resolve(it, false)),
                other.resolve(ack, true),
            );
        } else if has(ACK) {
            (own.base, other.base) = (seq.or(own.next).unwrap_or(0), ack.wrapping_sub(1));
            talk.has_bases = true;
        }
        if let Some(seq) = seq.filter(|_| !has(RST)) {
            own.reach(
                seq.wrapping_add(tcp.len)
                    .wrapping_add(has(SYN | FIN).into()),
            );
        }
        // An acknowledgement that answers nothing and says nothing new is a probe.
        let is_probe = quiet >= SHORTEST_TIMEOUT
            && own.acked.is_some()
            && other.acked == Some((ack, tcp.window));
        if has(ACK) {
            other.reach(ack);
            other.acked = Some((ack, tcp.window));
        }
        let seq = seq.or(own.next.map(|it| it.wrapping_sub(is_probe.into())));
        // The blocks of the very first packet are relative, though its acknowledgement is not.
        let block = |(left, right): (u32, u32)| {
            let is_relative = distance(left.wrapping_add(other.base), ack) < distance(left, ack);
            let base = if other.is_relative.unwrap_or(is_relative) {
                other.base
            } else {
                0
            };
            (left.wrapping_add(base), right.wrapping_add(base))
        };
        Segment {
            time,
            tap: tcp.tap,
            from,
            to,
            seq: seq.unwrap_or(0),
            has_seq: seq.is_some(),
            ack,
            flags: tcp.flags,
            window: tcp.window,
            len: tcp.len,
            mss: tcp.mss,
            sacks: tcp.sacks.map(|it| it.map(block)),
            stamp: u64::from(tcp.ticks.unwrap_or(0)) << 16 | u64::from(tcp.id),
            payload: tcp.payload,
        }
    }
}
