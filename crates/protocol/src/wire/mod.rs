//! Packets, as `docs/internals/protocols.md` lays them out. `bpf/common/packet.h` holds the same
//! header.
//!
//! The kernel reads the header and the list of ids or of entries, and checks the tag. The records that follow
//! are for the agent, which skips kinds that it does not know.

mod bytes;
mod entry;
mod record;
mod stage;

pub use crate::addresses::SlotKey;
pub use entry::{Entry, Op};
pub use record::{AddressGroup, Record, Span, Standing};
pub use stage::Stage;

use bytes::{Reader, Writer};
use safetimer_safety::Authentic;

use crate::{Cluster, Incarnation, Key, Label, Rejection};

pub const MAGIC: [u8; 4] = *b"STMR";
pub const VERSION: u8 = 2;
/// Never fragmented by the network, and small enough that drivers keep it in one piece.
pub const MAX_PACKET: usize = 1024;

/// The most that [`Builder::push_body`] takes.
pub const MAX_BODY: usize = MAX_PACKET - HEADER - WORD;

const HEADER: usize = 56;
const WORD: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Stamps its sender and the incarnations that it lists.
    SentHeartbeat = 1,
    /// Carries records that each name a fresh id, so that a replay changes nothing.
    Notice = 2,
    /// From a watcher to itself. `sequence` is the round's nonce.
    Barrier = 3,
    /// The heartbeat of the `quorum` rule, and the only packet that can take a slot.
    QuorumHeartbeat = 4,
    /// A heartbeat as a watcher's kernel has answered it. Its session is still the asker's.
    Ack = 5,
    /// Entries from the rest of the agent. `sequence` is the round's nonce.
    Question = 6,
    /// A question, answered likewise.
    Reply = 7,
    /// About service addresses' clients and links. It has a body in place of records, and no verdict rests on it.
    Aside = 8,
}

impl Kind {
    /// What a packet claims to be, before it has been checked.
    pub fn is_aside(bytes: &[u8]) -> bool {
        bytes.get(MAGIC.len() + 1) == Some(&(Self::Aside as u8))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub kind: Kind,
    pub generation: u32,
    /// Lets a host with another configuration know how long this one's silence can be.
    pub timeout_micros: u32,
    pub digest: u64,
    /// The fingerprint of the sending host's name.
    pub sender: u64,
    /// Random, and new at each start of an agent.
    pub session: u64,
    pub sequence: u64,
    /// Where the sender's barriers cover its receive rings, and so where it wants its heartbeats.
    /// Under `quorum` it is the second half of the [label](Self::label) instead.
    pub hardware_address: [u8; 6],
}

impl Header {
    /// The fields that are the same in all of an agent's packets.
    pub fn template(cluster: &Cluster, session: u64) -> Self {
        let micros = cluster.timing.timeout.as_micros();
        let [next @ .., _, _] = cluster.rules().label.next.to_le_bytes();
        Self {
            kind: Kind::Notice,
            generation: cluster.generation,
            timeout_micros: u32::try_from(micros).unwrap_or(u32::MAX),
            digest: cluster.digest(),
            sender: cluster.name(cluster.me).fingerprint(),
            session,
            sequence: 0,
            hardware_address: next,
        }
    }

    pub fn label(&self) -> Label {
        let mut next = [0; 8];
        next[..6].copy_from_slice(&self.hardware_address);
        Label::joint(self.digest, u64::from_le_bytes(next))
    }
}

/// Builds one packet after another in fixed buffers.
#[derive(Clone)]
pub struct Builder {
    /// Room for the header, then the words of the ids or entries so far.
    packet: [u8; MAX_PACKET],
    ids: usize,
    records: [u8; MAX_PACKET],
    records_len: usize,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            packet: [0; MAX_PACKET],
            ids: 0,
            records: [0; MAX_PACKET],
            records_len: 0,
        }
    }
}

impl Builder {
    /// Adds an id to stamp and the records about it: all of them, or none if they do not fit.
    #[must_use]
    pub fn push(&mut self, id: Option<Incarnation>, records: &[Record]) -> bool {
        self.push_each(id, records.iter().copied())
    }

    #[must_use]
    pub(crate) fn push_each(
        &mut self,
        id: Option<Incarnation>,
        records: impl Iterator<Item = Record>,
    ) -> bool {
        self.push_words(id.map(|id| id.0).into_iter(), records)
    }

    /// The same for entries. A packet has ids or entries, never both.
    #[must_use]
    pub fn push_entries(&mut self, entries: &[Entry], records: &[Record]) -> bool {
        let words = entries.iter().flat_map(Entry::encode);
        self.push_words(words, records.iter().copied())
    }

    /// Makes these bytes all that follows the header, unless there are too many.
    #[must_use]
    pub fn push_body(&mut self, body: &[u8]) -> bool {
        let fits = body.len() <= MAX_BODY;
        if fits {
            self.records[..body.len()].copy_from_slice(body);
            (self.ids, self.records_len) = (0, body.len());
        }
        fits
    }

    fn push_words(
        &mut self,
        words: impl Iterator<Item = u64> + Clone,
        records: impl Iterator<Item = Record>,
    ) -> bool {
        let ids = self.ids + words.clone().count();
        let mut len = self.records_len;
        for record in records {
            match record.encode(&mut self.records[len..]) {
                Some(written) => len += written,
                None => return false,
            }
        }
        if HEADER + ids * WORD + len + WORD > MAX_PACKET {
            return false;
        }
        for (place, word) in (self.ids..).zip(words) {
            let at = HEADER + place * WORD;
            self.packet[at..at + WORD].copy_from_slice(&word.to_le_bytes());
        }
        (self.ids, self.records_len) = (ids, len);
        true
    }

    /// Seals the packet, and starts the next.
    pub fn finish(&mut self, header: &Header, key: &Key) -> &[u8] {
        let start = HEADER + self.ids * WORD;
        let end = start + self.records_len;
        let sealed = end.next_multiple_of(WORD);
        let length = sealed + WORD;
        let mut out = Writer::new(&mut self.packet);
        let fields: [&[u8]; 11] = [
            &MAGIC,
            &[VERSION, header.kind as u8],
            &(length as u16).to_le_bytes(),
            &header.generation.to_le_bytes(),
            &header.timeout_micros.to_le_bytes(),
            &header.digest.to_le_bytes(),
            &header.sender.to_le_bytes(),
            &header.session.to_le_bytes(),
            &header.sequence.to_le_bytes(),
            &header.hardware_address,
            &(self.ids as u16).to_le_bytes(),
        ];
        out.put_all(&fields).expect("the header fits");
        self.packet[start..end].copy_from_slice(&self.records[..self.records_len]);
        self.packet[end..sealed].fill(0);
        let tag = key.tag(&self.packet[..sealed]);
        self.packet[sealed..length].copy_from_slice(&tag.to_le_bytes());
        (self.ids, self.records_len) = (0, 0);
        &self.packet[..length]
    }
}

/// A packet whose tag has been checked.
#[derive(Clone, Copy, Debug)]
pub struct Packet<'a> {
    pub header: Header,
    pub(crate) authentic: Authentic,
    ids: &'a [u8],
    records: &'a [u8],
}

impl<'a> Packet<'a> {
    pub fn decode(bytes: &'a [u8], key: &Key) -> Result<Self, Rejection> {
        use Rejection::Malformed;
        let mut input = Reader(bytes);
        if bytes.len() < HEADER + WORD || input.array() != Some(MAGIC) {
            return Err(Malformed);
        }
        if input.u8() != Some(VERSION) {
            return Err(Rejection::Version);
        }
        let kind = input.u8();
        let length = usize::from(input.u16().ok_or(Malformed)?);
        if length != bytes.len() || length > MAX_PACKET || !length.is_multiple_of(WORD) {
            return Err(Malformed);
        }
        let (sealed, tag) = bytes.split_at(length - WORD);
        let authentic = Reader(tag).u64().and_then(|tag| key.verify(sealed, tag));
        let authentic = authentic.ok_or(Rejection::Unauthentic)?;
        let kind = match kind {
            Some(1) => Kind::SentHeartbeat,
            Some(2) => Kind::Notice,
            Some(3) => Kind::Barrier,
            Some(4) => Kind::QuorumHeartbeat,
            Some(5) => Kind::Ack,
            Some(6) => Kind::Question,
            Some(7) => Kind::Reply,
            Some(8) => Kind::Aside,
            _ => return Err(Rejection::Version),
        };
        Self::read_rest(kind, authentic, Reader(&sealed[WORD..])).ok_or(Malformed)
    }

    /// With either of the cluster's keys.
    pub fn open(bytes: &'a [u8], cluster: &Cluster) -> Result<Self, Rejection> {
        match (Self::decode(bytes, &cluster.key), &cluster.second_key) {
            (Err(Rejection::Unauthentic), Some(key)) => Self::decode(bytes, key),
            (outcome, _) => outcome,
        }
    }

    fn read_rest(kind: Kind, authentic: Authentic, mut input: Reader<'a>) -> Option<Self> {
        let header = Header {
            kind,
            generation: input.u32()?,
            timeout_micros: input.u32()?,
            digest: input.u64()?,
            sender: input.u64()?,
            session: input.u64()?,
            sequence: input.u64()?,
            hardware_address: input.array()?,
        };
        let count = usize::from(input.u16()?);
        Some(Self {
            header,
            authentic,
            ids: input.take(count * WORD)?,
            records: input.0,
        })
    }

    /// The incarnations that this packet stamps.
    pub fn ids(&self) -> impl Iterator<Item = Incarnation> + use<'a> {
        let mut input = Reader(self.ids);
        std::iter::from_fn(move || input.u64().map(Incarnation))
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry> + use<'a> {
        let mut input = Reader(self.ids);
        let words = move || Some([input.u64()?, input.u64()?, input.u64()?, input.u64()?]);
        std::iter::from_fn(words).map(Entry::decode)
    }

    /// That of an aside, with any padding.
    pub fn body(&self) -> Option<&'a [u8]> {
        Some(self.records).filter(|_| self.header.kind == Kind::Aside)
    }

    pub fn records(&self) -> impl Iterator<Item = Record> + use<'a> {
        let mut input = Reader(self.body().map_or(self.records, |_| &[]));
        let framed = move || {
            let (kind, len) = (input.u8()?, input.u8()?);
            Some((kind, input.take(usize::from(len))?))
        };
        std::iter::from_fn(framed).filter_map(|(kind, body)| Record::decode(kind, Reader(body)))
    }
}
