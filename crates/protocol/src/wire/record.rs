//! The part of a packet that the agent reads: a kind, a length, then the fields.

use super::bytes::{Reader, Writer};
use super::stage::Stage;
use crate::addresses::{ShortKey, SlotKey};
use crate::{Cause, Claim, ClaimId, Epoch, Incarnation, Name, Rest, Stance, Stand, Trust};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Record {
    /// Names an incarnation that this heartbeat lists.
    Member {
        id: Incarnation,
        age_millis: u64,
        name: Name,
    },
    /// That incarnation wants, or holds, a role.
    Claim { id: Incarnation, claim: Claim },
    /// The next claim in this packet also covers these service addresses.
    Addresses(AddressGroup),
    /// The sender has shut this incarnation's gate.
    Goodbye {
        id: Incarnation,
        cause: Cause,
        name: Name,
    },
    /// The sender does not hold the role, and has withdrawn any claim it had made.
    Yield { claim: ClaimId },
    /// The receiver must shut this incarnation's gate.
    Stop { id: Incarnation, cause: Cause },
    /// The sender has declared the receiver's incarnation dead, and asks whether its gate is open.
    Summons { id: Incarnation, nonce: u64 },
    /// It was, after that summons came.
    Appeal { id: Incarnation, nonce: u64 },
    /// How that incarnation stands for its role.
    Stand { id: Incarnation, stand: Stand },
    /// The receiver's incarnation should hand its role to the host with this fingerprint.
    Switchover { id: Incarnation, to: u64 },
    /// Asks a watcher for its changes after `cursor`, which counts only in that `session` of it.
    Follow {
        nonce: u64,
        session: u64,
        cursor: u64,
    },
    /// Opens a packet of gossip.
    Span(Span),
    /// What the sender makes of an incarnation. `host` is a fingerprint, or zero.
    Gossip {
        id: Incarnation,
        host: u64,
        standing: Standing,
        name: Name,
    },
    /// Asks a watcher to store this epoch if it is greater than its own, and to tell its own.
    EpochAsk {
        nonce: u64,
        epoch: Epoch,
        role: Name,
    },
    /// The greatest epoch of the role that the sender has on its disk.
    EpochTell {
        nonce: u64,
        epoch: Epoch,
        role: Name,
    },
    /// Where the sender stands in a change. If it `asks`, the receiver answers with its own.
    Stage {
        nonce: u64,
        asks: bool,
        stage: Stage,
    },
    /// From a watcher that has lost its epochs.
    FloorAsk { nonce: u64 },
    /// The greatest epoch of any role that the sender has on its disk.
    FloorTell {
        nonce: u64,
        highest: u64,
        trust: Trust,
    },
    /// The sender's agent is stopping, and so many of its members still need their leases.
    Stopping { members: u64 },
}

/// Some of a claim's addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AddressGroup {
    keys: [ShortKey; Self::MOST],
    len: usize,
}

impl AddressGroup {
    const MOST: usize = 16;

    pub fn split(keys: &[SlotKey]) -> impl Iterator<Item = Self> {
        keys.chunks(Self::MOST).map(|chunk| Self {
            keys: std::array::from_fn(|at| chunk.get(at).map_or([0; 5], |it| it.short())),
            len: chunk.len(),
        })
    }

    pub fn keys(&self) -> impl Iterator<Item = SlotKey> {
        (self.keys[..self.len].iter().copied()).map(SlotKey::from_short)
    }

    fn read(bytes: &[u8]) -> Option<Self> {
        let (found, mut keys) = (bytes.as_chunks().0, [[0; 5]; Self::MOST]);
        keys.get_mut(..found.len())?.copy_from_slice(found);
        let len = found.len();
        Some(Self { keys, len })
    }
}

/// The packet holds every change after `from`, up to `to`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// That of the latest [`Record::Follow`].
    pub nonce: u64,
    pub from: u64,
    pub to: u64,
    pub more: bool,
}

/// A verdict, less the reason for a doubt, which is the doubter's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Alive,
    Suspect,
    Dead(Cause),
}

const MEMBER: u8 = 1;
const CLAIM: u8 = 2;
const GOODBYE: u8 = 3;
const YIELD: u8 = 4;
const STOP: u8 = 5;
const STAND: u8 = 6;
const SWITCHOVER: u8 = 7;
const FOLLOW: u8 = 8;
const SPAN: u8 = 9;
const GOSSIP: u8 = 10;
const EPOCH_ASK: u8 = 11;
const EPOCH_TELL: u8 = 12;
const FLOOR_ASK: u8 = 13;
const FLOOR_TELL: u8 = 14;
const STAGE: u8 = 32;
const ADDRESSES: u8 = 15;
const STOPPING: u8 = 16;
const SUMMONS: u8 = 17;
const APPEAL: u8 = 18;

/// The flags of a stand.
const PREEMPTS: u8 = 1;
const PROMOTING: u8 = 2;
const CUT_OFF: u8 = 4;
const MAY_PREEMPT: u8 = 8;
/// The bits above those are its reason for resting.
const REST_SHIFT: u8 = 4;

impl Record {
    pub(super) fn encode(&self, buffer: &mut [u8]) -> Option<usize> {
        let (frame, body) = buffer.split_at_mut_checked(2)?;
        let mut out = Writer::new(body);
        let (kind, name) = match self {
            Self::Member {
                id,
                age_millis,
                name,
            } => {
                out.put_all(&[&id.0.to_le_bytes(), &age_millis.to_le_bytes()])?;
                (MEMBER, Some(name))
            }
            Self::Claim { id, claim } => {
                let holding = [u8::from(claim.holding)];
                out.put_all(&[&id.0.to_le_bytes(), &claim.id.0.to_le_bytes(), &holding])?;
                (CLAIM, Some(&claim.role))
            }
            Self::Addresses(group) => {
                out.put_all(&[group.keys[..group.len].as_flattened()])?;
                (ADDRESSES, None)
            }
            Self::Goodbye { id, cause, name } => {
                out.put_all(&[&id.0.to_le_bytes(), &[*cause as u8]])?;
                (GOODBYE, Some(name))
            }
            Self::Yield { claim } => {
                out.put_all(&[&claim.0.to_le_bytes()])?;
                (YIELD, None)
            }
            Self::Stop { id, cause } => {
                out.put_all(&[&id.0.to_le_bytes(), &[*cause as u8]])?;
                (STOP, None)
            }
            Self::Stand { id, stand } => {
                let words = [id.0, stand.epoch, stand.successor];
                let flags = u8::from(stand.preempts) * PREEMPTS
                    + u8::from(stand.promoting) * PROMOTING
                    + u8::from(stand.cut_off) * CUT_OFF
                    + u8::from(stand.may_preempt) * MAY_PREEMPT
                    + ((stand.rest as u8) << REST_SHIFT);
                let bytes = [stand.priority, stand.stance as u8, flags];
                put(&mut out, &words, &stand.version.to_le_bytes())?;
                out.put_all(&[&bytes])?;
                (STAND, Some(&stand.role))
            }
            Self::Summons { id, nonce } => {
                put(&mut out, &[id.0, *nonce], &[])?;
                (SUMMONS, None)
            }
            Self::Appeal { id, nonce } => {
                put(&mut out, &[id.0, *nonce], &[])?;
                (APPEAL, None)
            }
            Self::Switchover { id, to } => {
                put(&mut out, &[id.0, *to], &[])?;
                (SWITCHOVER, None)
            }
            Self::Follow {
                nonce,
                session,
                cursor,
            } => {
                put(&mut out, &[*nonce, *session, *cursor], &[])?;
                (FOLLOW, None)
            }
            Self::Span(span) => {
                put(
                    &mut out,
                    &[span.nonce, span.from, span.to],
                    &[span.more.into()],
                )?;
                (SPAN, None)
            }
            Self::Gossip {
                id,
                host,
                standing,
                name,
            } => {
                let standing = match standing {
                    Standing::Suspect => [0, 0],
                    Standing::Alive => [1, 0],
                    Standing::Dead(cause) => [2, *cause as u8],
                };
                put(&mut out, &[id.0, *host], &standing)?;
                (GOSSIP, Some(name))
            }
            Self::EpochAsk { nonce, epoch, role } => {
                put(&mut out, &[*nonce, epoch.number, epoch.owner.0], &[])?;
                (EPOCH_ASK, Some(role))
            }
            Self::EpochTell { nonce, epoch, role } => {
                put(&mut out, &[*nonce, epoch.number, epoch.owner.0], &[])?;
                (EPOCH_TELL, Some(role))
            }
            Self::Stopping { members } => {
                put(&mut out, &[*members], &[])?;
                (STOPPING, None)
            }
            Self::Stage { nonce, asks, stage } => {
                put(&mut out, &[*nonce], &[])?;
                stage.encode(*asks, &mut out)?;
                (STAGE, None)
            }
            Self::FloorAsk { nonce } => {
                put(&mut out, &[*nonce], &[])?;
                (FLOOR_ASK, None)
            }
            Self::FloorTell {
                nonce,
                highest,
                trust,
            } => {
                put(&mut out, &[*nonce, *highest], &[*trust as u8])?;
                (FLOOR_TELL, None)
            }
        };
        if let Some(name) = name.map(Name::as_bytes) {
            out.put_all(&[&[name.len() as u8], name])?;
        }
        if let Self::Stand { stand, .. } = self
            && stand.addresses != 0
        {
            out.put_all(&[&stand.addresses.to_le_bytes()])?;
        }
        if let Self::Claim { claim, .. } = self
            && claim.term != 0
        {
            out.put_all(&[&claim.term.to_le_bytes()])?;
        }
        frame.copy_from_slice(&[kind, out.len as u8]);
        Some(out.len + 2)
    }

    /// Bytes after the known fields are ignored, so that a later version can add some.
    pub(super) fn decode(kind: u8, mut body: Reader<'_>) -> Option<Self> {
        if kind == ADDRESSES {
            return AddressGroup::read(body.0).map(Self::Addresses);
        }
        let first = body.u64()?;
        let (id, nonce) = (Incarnation(first), first);
        Some(match kind {
            MEMBER => Self::Member {
                id,
                age_millis: body.u64()?,
                name: read_name(&mut body)?,
            },
            CLAIM => {
                let claim = Claim {
                    id: ClaimId(body.u64()?),
                    holding: body.u8()? != 0,
                    role: read_name(&mut body)?,
                    term: body.u32().unwrap_or(0),
                };
                Self::Claim { id, claim }
            }
            GOODBYE => Self::Goodbye {
                id,
                cause: Cause::from_code(body.u8()?),
                name: read_name(&mut body)?,
            },
            YIELD => Self::Yield {
                claim: ClaimId(first),
            },
            STOP => Self::Stop {
                id,
                cause: Cause::from_code(body.u8()?),
            },
            STAND => {
                let (epoch, successor, version) = (body.u64()?, body.u64()?, body.u32()?);
                let [priority, stance, flags] = body.array()?;
                let stand = Stand {
                    epoch,
                    successor,
                    version,
                    priority,
                    stance: match stance {
                        1 => Stance::Deferring,
                        2 => Stance::Ready,
                        3 => Stance::Holding,
                        _ => Stance::Resting,
                    },
                    preempts: flags & PREEMPTS != 0,
                    promoting: flags & PROMOTING != 0,
                    cut_off: flags & CUT_OFF != 0,
                    may_preempt: flags & MAY_PREEMPT != 0,
                    rest: (Rest::ALL.get(usize::from(flags >> REST_SHIFT)).copied())
                        .unwrap_or_default(),
                    role: read_name(&mut body)?,
                    addresses: body.array().map_or(0, u16::from_le_bytes),
                };
                Self::Stand { id, stand }
            }
            SUMMONS => Self::Summons {
                id,
                nonce: body.u64()?,
            },
            APPEAL => Self::Appeal {
                id,
                nonce: body.u64()?,
            },
            SWITCHOVER => Self::Switchover {
                id,
                to: body.u64()?,
            },
            FOLLOW => Self::Follow {
                nonce,
                session: body.u64()?,
                cursor: body.u64()?,
            },
            SPAN => Self::Span(Span {
                nonce,
                from: body.u64()?,
                to: body.u64()?,
                more: body.u8()? != 0,
            }),
            GOSSIP => Self::Gossip {
                id,
                host: body.u64()?,
                standing: match body.array()? {
                    [1, _] => Standing::Alive,
                    [2, cause] => Standing::Dead(Cause::from_code(cause)),
                    _ => Standing::Suspect,
                },
                name: read_name(&mut body)?,
            },
            EPOCH_ASK => Self::EpochAsk {
                nonce,
                epoch: read_epoch(&mut body)?,
                role: read_name(&mut body)?,
            },
            EPOCH_TELL => Self::EpochTell {
                nonce,
                epoch: read_epoch(&mut body)?,
                role: read_name(&mut body)?,
            },
            STOPPING => Self::Stopping { members: first },
            STAGE => {
                let (asks, stage) = Stage::decode(&mut body)?;
                Self::Stage { nonce, asks, stage }
            }
            FLOOR_ASK => Self::FloorAsk { nonce },
            FLOOR_TELL => Self::FloorTell {
                nonce,
                highest: body.u64()?,
                trust: match body.u8()? {
                    0 => Trust::Blank,
                    1 => Trust::Whole,
                    2 => Trust::FoundedWithYou,
                    _ => return None,
                },
            },
            _ => return None,
        })
    }
}

fn put(out: &mut Writer<'_>, words: &[u64], bytes: &[u8]) -> Option<()> {
    for word in words {
        out.put_all(&[&word.to_le_bytes()])?;
    }
    out.put_all(&[bytes])
}

fn read_epoch(body: &mut Reader<'_>) -> Option<Epoch> {
    let (number, owner) = (body.u64()?, Incarnation(body.u64()?));
    Some(Epoch { number, owner })
}

fn read_name(body: &mut Reader<'_>) -> Option<Name> {
    let len = body.u8()?;
    Name::from_bytes(body.take(usize::from(len))?).ok()
}
