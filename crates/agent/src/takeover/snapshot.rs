//! What one agent hands to the next. Later versions read this, so a field keeps its name and its
//! meaning, and a new one needs a default. One that an earlier version must not ignore also
//! needs an entry in `needs`. Times are nanoseconds of `CLOCK_BOOTTIME`.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use safetimer_client::Terms;
use safetimer_member::GateRecord;
use safetimer_protocol::{
    self as protocol, Addresses, Bequest, Birth, Cause, Claim, ClaimId, Cluster, Doubt, Epoch,
    Incarnation, Instant, Ledger, Name, Resident, Stance, Verdict,
};
use serde::{Deserialize, Serialize};

use super::offer::Needs;
use crate::control::Memoir;

#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    /// The voter's.
    pub lost_at: u64,
    /// The id of the maps of the gate on the links.
    pub fence: Option<u32>,
    pub knowledge: Knowledge,
    pub members: Vec<Member>,
    /// In the order of the descriptors that follow the baton's.
    pub connections: Vec<Connection>,
    #[serde(default)]
    pub needs: Needs,
}

/// Its lease is not here. The successor reads that from the gate, once it has the baton.
#[derive(Serialize, Deserialize)]
pub struct Member {
    pub gate: GateRecord,
    pub pid: i32,
    /// These two are as in its `join`.
    pub role: Option<String>,
    pub terms: Terms,
    /// The link of each of its addresses.
    pub links: Vec<u32>,
    /// That of its last `beat`, with the cause.
    pub deadline: (u64, String),
    /// That of its last `extend`.
    pub limit: u64,
    pub seat: Memoir,
    pub life: Life,
}

#[derive(Serialize, Deserialize)]
pub struct Life {
    incarnation: u64,
    born: u64,
    candidacy: Option<Candidacy>,
    /// The claim by which it holds its role.
    claim: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct Candidacy {
    role: String,
    priority: u8,
    preempt_ms: Option<u64>,
    ready: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Connection {
    pub kind: Kind,
    pub unread: Vec<u8>,
}

/// The numbers are incarnations.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Asking,
    Watch,
    Member(u64),
    Role(u64),
}

#[derive(Serialize, Deserialize)]
pub struct Knowledge {
    maintenance: bool,
    known: Vec<Known>,
    /// These three are the ledger.
    whole: bool,
    floor: u64,
    epochs: BTreeMap<String, (u64, u64)>,
}

#[derive(Serialize, Deserialize)]
struct Known {
    member: String,
    host: Option<(String, IpAddr)>,
    incarnation: u64,
    alive: bool,
    /// The cause.
    dead: Option<String>,
    stand: Option<Stand>,
}

/// As in the record of that name.
#[derive(Serialize, Deserialize)]
struct Stand {
    role: String,
    version: u32,
    priority: u8,
    stance: u8,
    preempts: bool,
    epoch: u64,
    successor: u64,
}

impl From<&Resident> for Life {
    fn from(resident: &Resident) -> Self {
        Self {
            incarnation: resident.birth.id.0,
            born: resident.birth.born.as_nanos(),
            candidacy: resident.candidacy.map(|it| Candidacy {
                role: it.role.to_string(),
                priority: it.priority,
                preempt_ms: it.preempt_after.map(|it| it.as_millis() as u64),
                ready: it.ready,
            }),
            claim: resident.claim.map(|claim| claim.id.0),
        }
    }
}

impl Life {
    pub fn read(&self, name: Name, addresses: Addresses) -> Result<Resident> {
        let candidacy = self.candidacy.as_ref().map(|it| {
            anyhow::Ok(protocol::Candidacy {
                role: it.role.parse()?,
                priority: it.priority,
                preempt_after: it.preempt_ms.map(Duration::from_millis),
                ready: it.ready,
                addresses,
            })
        });
        let candidacy = candidacy.transpose()?;
        let claim = self.claim.map(|id| {
            let role = candidacy.context("it has a claim but no role")?.role;
            anyhow::Ok(Claim {
                role,
                id: ClaimId(id),
                holding: true,
            })
        });
        let (id, born) = (
            Incarnation(self.incarnation),
            Instant::from_nanos(self.born),
        );
        Ok(Resident {
            birth: Birth {
                id,
                name,
                born,
                addresses,
            },
            candidacy,
            claim: claim.transpose()?,
        })
    }
}

impl Knowledge {
    pub fn of(cluster: &Cluster, addresses: &[IpAddr], bequest: &Bequest) -> Self {
        let known = |(member, stand): &(protocol::Member, Option<protocol::Stand>)| Known {
            member: member.name.to_string(),
            host: member
                .host
                .map(|host| (cluster.name(host).to_string(), addresses[host.0])),
            incarnation: member.id.0,
            alive: member.verdict == Verdict::Alive,
            dead: match member.verdict {
                Verdict::Dead(cause) => Some(cause.key().into()),
                _ => None,
            },
            stand: stand.map(Stand::of),
        };
        let epoch = |(role, it): (&Name, &Epoch)| (role.to_string(), (it.number, it.owner.0));
        Self {
            maintenance: bequest.maintenance,
            known: bequest.known.iter().map(known).collect(),
            whole: bequest.ledger.whole,
            floor: bequest.ledger.floor,
            epochs: bequest.ledger.roles.iter().map(epoch).collect(),
        }
    }

    /// The bequest has no residents yet.
    pub fn read(self, cluster: &Cluster, addresses: &[IpAddr]) -> Result<Bequest> {
        // A host that has moved may still send from its old address, where only a member of no known
        // host would count its rejected packets as possible losses.
        let hosts = cluster
            .hosts
            .iter()
            .map(Name::to_string)
            .zip(addresses.iter().copied());
        let hosts = BTreeMap::from_iter(hosts.zip((0..).map(protocol::HostIndex)));
        let known = |known: Known| {
            let member = protocol::Member {
                id: Incarnation(known.incarnation),
                name: known.member.parse()?,
                host: known.host.and_then(|host| hosts.get(&host).copied()),
                verdict: match known.dead {
                    Some(cause) => Verdict::Dead(Cause::from_key(&cause)),
                    None if known.alive => Verdict::Alive,
                    None => Verdict::Suspect(Doubt::Unheard),
                },
                heard: Instant::ZERO,
            };
            Ok((member, known.stand.map(Stand::read).transpose()?))
        };
        let epoch = |(role, (number, owner)): (String, _)| {
            Ok((
                role.parse()?,
                Epoch {
                    number,
                    owner: Incarnation(owner),
                },
            ))
        };
        Ok(Bequest {
            known: self.known.into_iter().map(known).collect::<Result<_>>()?,
            residents: Vec::new(),
            ledger: Ledger {
                whole: self.whole,
                floor: self.floor,
                roles: self.epochs.into_iter().map(epoch).collect::<Result<_>>()?,
            },
            maintenance: self.maintenance,
        })
    }
}

impl Stand {
    fn of(stand: protocol::Stand) -> Self {
        Self {
            role: stand.role.to_string(),
            version: stand.version,
            priority: stand.priority,
            stance: stand.stance as u8,
            preempts: stand.preempts,
            epoch: stand.epoch,
            successor: stand.successor,
        }
    }

    fn read(self) -> Result<protocol::Stand> {
        use Stance::*;
        let stance = [Resting, Deferring, Ready, Holding]
            .into_iter()
            .find(|it| *it as u8 == self.stance);
        Ok(protocol::Stand {
            role: self.role.parse()?,
            version: self.version,
            priority: self.priority,
            stance: stance.context("a stance is unknown")?,
            preempts: self.preempts,
            epoch: self.epoch,
            successor: self.successor,
        })
    }
}

#[cfg(test)]
mod tests;
