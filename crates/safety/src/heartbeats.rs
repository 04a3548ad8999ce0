//! The heartbeats that a host has built. A lease counts from before one was built, and never from
//! when its proof came.

use crate::{Instant, MAX_MEMBERS};

/// A proof that is this many packets late comes long after the lease has lapsed.
const REMEMBERED: usize = 512;

/// The places of the members that one packet lists.
#[derive(Clone, Copy, Debug, Default)]
pub struct Listed([u64; MAX_MEMBERS / 64]);

impl Listed {
    pub fn add(&mut self, place: usize) {
        self.0[place / 64] |= 1 << (place % 64);
    }

    pub fn has(&self, place: usize) -> bool {
        self.0[place / 64] & (1 << (place % 64)) != 0
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Heartbeat {
    pub(crate) sequence: u64,
    pub(crate) before: Instant,
    pub(crate) listed: Listed,
    /// Under `sent`, one bit for each host that it has left for, and whether it has been counted.
    pub(crate) left_for: u32,
    pub(crate) counted: bool,
    /// Likewise, for each that has acknowledged it.
    pub(crate) stamped_by: u32,
}

impl Heartbeat {
    pub fn before(&self) -> Instant {
        self.before
    }
}

#[derive(Clone)]
pub struct Heartbeats(Box<[Option<Heartbeat>]>);

impl Default for Heartbeats {
    fn default() -> Self {
        Self(vec![None; REMEMBERED].into())
    }
}

impl Heartbeats {
    /// `before` is read before the packet is built.
    pub fn add(&mut self, sequence: u64, before: Instant, listed: Listed) {
        self.0[place(sequence)] = Some(Heartbeat {
            sequence,
            before,
            listed,
            left_for: 0,
            counted: false,
            stamped_by: 0,
        });
    }

    pub fn find(&mut self, sequence: u64) -> Option<&mut Heartbeat> {
        (self.0[place(sequence)].as_mut()).filter(|it| it.sequence == sequence)
    }
}

fn place(sequence: u64) -> usize {
    (sequence % REMEMBERED as u64) as usize
}
