//! Linux's schedule of retries, from which a socket's timer tells how long it has been waiting.

use super::{Socket, State, TimerKind};

const RTO_MIN: f64 = 0.2;
const RTO_MAX: f64 = 120.0;
const SYN_RTO: f64 = 1.0;
/// A retry that a full queue refused is made again this soon, with no backing off.
const LOCAL_RETRY: f64 = 0.5;
/// The kernel's own count has eight bits.
const MAX_TRIES: u64 = 255;

/// The time from a segment's first sending to its retry number `tries`.
fn until_retry(first: f64, tries: u64) -> f64 {
    let interval = |n| (first * 2f64.powi(n as i32)).min(RTO_MAX);
    (0..tries.min(MAX_TRIES)).map(interval).sum()
}

/// How long the kernel retries in all: 924.6 s for the default `tcp_retries2` of 15.
pub fn patience(retries2: u64) -> f64 {
    until_retry(RTO_MIN, retries2.saturating_add(1))
}

/// A socket's present run of timeouts.
pub struct Retries {
    pub tries: u64,
    /// Seconds since the wait began.
    pub waited: f64,
    /// Seconds since the latest try, at most.
    pub since_last: f64,
    first: f64,
    backs_off: bool,
}

impl Retries {
    pub fn of(socket: &Socket) -> Self {
        let info = socket.info.unwrap_or_default();
        let timer = socket.timer.filter(|it| it.kind != TimerKind::KeepAlive);
        let counted = timer.map_or(0, |it| it.tries);
        // With no timer to count them, failed tries show as a long silence with nothing in flight.
        let refused = timer.is_none() && info.resent > 1 && info.resent_in_flight == 0;
        let hidden = match socket.state {
            State::SynSent => info.resent,
            _ if refused && info.backoff == 0 && info.lost > 0 && info.last_send < 1.0 => {
                let silence = (info.last_ack - info.last_send).min(info.busy);
                info.resent.min((silence / LOCAL_RETRY) as u64)
            }
            _ => 0,
        };
        let tries = counted.max(info.backoff).max(hidden).min(MAX_TRIES);
        let backs_off = !info.has_ages() || info.backoff * 2 >= tries;
        // While probing, the kernel leaves `rto` as it was and shifts it when it sets the timer.
        let (first, interval) = match info.unacked == 0 && info.has_ages() {
            _ if socket.state == State::SynSent => (SYN_RTO, info.rto),
            _ if !backs_off => (LOCAL_RETRY, info.rto.max(LOCAL_RETRY)),
            true => (info.rto, info.rto * 2f64.powi(tries as i32)),
            false if info.rto >= RTO_MAX => (RTO_MIN, RTO_MAX),
            false => (info.rto / 2f64.powi(tries as i32), info.rto),
        };
        let (first, interval) = (first.max(RTO_MIN), interval.min(RTO_MAX));
        let spent = timer.map(|it| (interval - it.left).max(0.0));
        let mut retries = Self {
            tries,
            waited: 0.0,
            since_last: spent.unwrap_or(interval),
            first,
            backs_off,
        };
        let fresh_send = Some(info.last_send).filter(|it| *it <= interval);
        retries.waited = retries.time_of(tries) + spent.or(fresh_send).unwrap_or(0.0);
        retries
    }

    pub fn time_of(&self, retry: u64) -> f64 {
        match self.backs_off {
            true => until_retry(self.first, retry),
            false => self.first * retry as f64,
        }
    }
}
