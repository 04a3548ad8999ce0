//! The part of a `quorum` packet that a watcher's kernel answers in place. `bpf/quorum/slots.h` holds the
//! same layout.

use std::time::Duration;

use safetimer_safety::quorum::Reading;

use crate::Cause;
use crate::addresses::SlotKey;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Peek = 0,
    /// Stamps the slot if this id occupies it, and takes it if it is free.
    Take = 1,
    /// The id will never be used again. If it has a gate, that is shut.
    Release = 2,
    /// From a watcher to itself: forget the slot if it has long been silent.
    Retire = 3,
    /// A peek that first seals the slot, if its occupant has been silent for a hold.
    Seal = 4,
    /// From a member that is muted: stamps the slot only if this id has it, and it is not sealed.
    Keep = 5,
}

/// A request about one slot, or the answer to it. A watcher that cannot answer leaves the silences
/// at zero and grants nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub key: SlotKey,
    /// In an answer, the occupant, or zero if there has been none.
    pub id: u64,
    /// The time since the occupant was last granted the slot.
    pub silence: Duration,
    /// The time since any other id that has not been released may have been.
    pub others: Duration,
    pub op: Op,
    /// With the slot's token, which takes the place of the silences.
    pub granted: Option<u64>,
    pub sealed: bool,
    pub released: Option<Cause>,
    /// The asker's own note, which the answer repeats.
    pub cookie: u32,
}

const GRANTED: u8 = 1;
const RELEASED: u8 = 2;
const SEALED: u8 = 4;

impl Entry {
    pub const WORDS: usize = 4;
    pub const HOST: u64 = 1;

    pub fn ask(op: Op, key: SlotKey, id: u64) -> Self {
        Self {
            key,
            id,
            silence: Duration::ZERO,
            others: Duration::ZERO,
            op,
            granted: None,
            sealed: false,
            released: None,
            cookie: 0,
        }
    }

    pub fn release(key: SlotKey, id: u64, cause: Cause) -> Self {
        let released = Some(cause);
        Self {
            released,
            ..Self::ask(Op::Release, key, id)
        }
    }

    pub(crate) fn reading(&self) -> Reading {
        Reading {
            occupant: self.id,
            silence: self.silence,
            others: self.others,
            granted: self.granted,
            sealed: self.sealed,
            released: self.released,
        }
    }

    pub(super) fn encode(&self) -> [u64; Self::WORDS] {
        let micros = |span: Duration| span.as_micros().min(u32::MAX.into()) as u64;
        let flags = u8::from(self.granted.is_some()) * GRANTED
            + u8::from(self.released.is_some()) * RELEASED
            + u8::from(self.sealed) * SEALED;
        let cause = self.released.map_or(0, |cause| cause as u8);
        let state = u32::from_le_bytes([self.op as u8, flags, cause, 0]);
        [
            self.key.0,
            self.id,
            (self.granted).unwrap_or(micros(self.silence) | micros(self.others) << 32),
            u64::from(state) | u64::from(self.cookie) << 32,
        ]
    }

    pub(super) fn decode([key, id, shared, state]: [u64; Self::WORDS]) -> Self {
        let [op, flags, cause, ..] = state.to_le_bytes();
        let mut known = [Op::Take, Op::Release, Op::Retire, Op::Seal, Op::Keep].into_iter();
        let granted = (flags & GRANTED != 0).then_some(shared);
        let silences = if granted.is_some() { 0 } else { shared };
        Self {
            key: SlotKey(key),
            id,
            silence: Duration::from_micros(silences & 0xffff_ffff),
            others: Duration::from_micros(silences >> 32),
            op: known.find(|it| *it as u8 == op).unwrap_or(Op::Peek),
            granted,
            sealed: flags & SEALED != 0,
            released: (flags & RELEASED != 0).then(|| Cause::from_code(cause)),
            cookie: (state >> 32) as u32,
        }
    }
}
