//! What one agent passes to the next. Later versions read this, so a field keeps its name and its
//! meaning, here and in the types that it holds, and a new one needs a default. Any other change,
//! or a field that an earlier version must not ignore, needs a new version of the channel.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::{Result, ensure};
use safetimer_member::GateRecord;
use safetimer_protocol::{HostIndex, Incarnation, Instant, Name, NodeSnapshot, Tokens};
use serde::{Deserialize, Serialize};

use crate::engine::Deadlines;
use crate::fence::claimed_addresses;
use crate::member::{Join, State};

#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    /// The voter's.
    pub lost_at: Instant,
    /// The id of the maps of the gate on the links.
    pub fence: Option<u32>,
    /// What the old agent means by each [`HostIndex`].
    pub hosts: Vec<(Name, IpAddr)>,
    pub node: NodeSnapshot,
    /// In the order of the node's own.
    pub members: Vec<Member>,
    /// Each with its unread bytes, in the order of the descriptors that follow the commit token's.
    pub connections: Vec<(Kind, Vec<u8>)>,
}

/// A local member's record, and how to find what it has open. Its lease is not here: the new agent
/// reads that from the gate, once it has the commit token.
#[derive(Serialize, Deserialize)]
pub struct Member {
    pub join: Join,
    pub state: State,
    pub deadlines: Deadlines,
    pub tokens: Vec<Tokens>,
    pub pid: i32,
    pub gate: GateRecord,
    /// The link of each of its addresses.
    pub links: Vec<u32>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Asking,
    Watch,
    Member(Incarnation),
    Role(Incarnation),
}

impl Snapshot {
    /// Puts the node's part in the terms of an agent that has these hosts.
    pub fn adapt(&mut self, hosts: Vec<(Name, IpAddr)>) -> Result<()> {
        // A host that has moved may still send from its old address, where only a member of no known
        // host would count its rejected packets as possible losses.
        let places = BTreeMap::from_iter(hosts.into_iter().zip((0..).map(HostIndex)));
        for (member, _) in &mut self.node.known {
            let host = member.host.and_then(|host| self.hosts.get(host.0));
            member.host = host.and_then(|host| places.get(host).copied());
        }
        let old_places = Vec::from_iter(self.hosts.iter().map(|it| places.get(it).copied()));
        for tokens in self.members.iter_mut().flat_map(|it| &mut it.tokens) {
            let old = std::mem::take(tokens);
            for (token, place) in old.into_iter().zip(&old_places) {
                if let Some(new) = place.and_then(|it| tokens.get_mut(it.0)) {
                    *new = token;
                }
            }
        }
        let locals = &mut self.node.locals;
        ensure!(locals.len() == self.members.len(), "a member is missing");
        for (local, member) in locals.iter_mut().zip(&self.members) {
            local.birth.addresses = claimed_addresses(&member.join.terms)?;
            if let Some(candidacy) = &mut local.candidacy {
                candidacy.addresses = local.birth.addresses;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
