//! The gate on the links during a takeover. It stays where it is, and nothing here changes it.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use safetimer_kernel::fence::{Fence, Holding};

use super::host::Host;
use super::state::{Member, State};
use super::{Fences, Plan};
use crate::heartbeat::Lease;

/// A member that comes with addresses or host scope.
pub struct Heirloom {
    pub plan: Plan,
    /// The link of each of its addresses.
    pub links: Vec<u32>,
    pub lease: Arc<Lease>,
    pub granted: bool,
}

impl Fences {
    /// Tells the present gate's maps from any others.
    pub fn id(&self) -> Result<Option<u32>> {
        self.with(|state| match &state.obstacle {
            Some(obstacle) => Err(anyhow::anyhow!("{obstacle}")),
            None => state.id(),
        })
    }

    pub fn links_of(&self, lease: &Arc<Lease>) -> Vec<u32> {
        self.with(|state| {
            let holdings = state
                .member_with(lease)
                .into_iter()
                .flat_map(|(_, it)| &it.holdings);
            holdings.map(|it| it.link).collect()
        })
    }

    /// Loads this version's programs over the running agent's maps, which is slow.
    pub fn share(&self) -> Result<()> {
        self.with(State::share)
    }

    /// `id` is that of the agent which is handing over.
    pub fn inherit(&self, id: Option<u32>, members: Vec<Heirloom>) -> Result<()> {
        self.with(|state| state.inherit(id, members))
    }
}

impl State {
    pub(super) fn member_with(&self, lease: &Arc<Lease>) -> Option<(u64, &Member)> {
        let has = |it: &Member| it.lease.as_ref().is_some_and(|it| Arc::ptr_eq(it, lease));
        let (key, member) = self.members.iter().find(|(_, it)| has(it))?;
        Some((*key, member))
    }

    fn id(&self) -> Result<Option<u32>> {
        self.fence().map(|fence| fence.tables.id()).transpose()
    }

    fn share(&mut self) -> Result<()> {
        (self.fence, self.shared) = (Fence::share(&self.owner)?, true);
        Ok(())
    }

    fn inherit(&mut self, id: Option<u32>, members: Vec<Heirloom>) -> Result<()> {
        if id.is_none() {
            ensure!(members.is_empty(), "the gate on the links is missing");
            self.fence = None;
            return Ok(());
        }
        // The gate has been made since this agent looked for it.
        if id != self.id()? {
            self.share()?;
            ensure!(id == self.id()?, "cannot find the gate on the links");
        }
        let tables = self.tables().context("the gate has been removed")?;
        self.services.inherit(&tables)?;
        let lives = |token| members.iter().any(|it| it.lease.gate.token() == token);
        self.host = match tables.host()? {
            None => Host::Free,
            Some(token) if lives(token) => Host::Engaged(token),
            Some(_) => Host::Fenced,
        };
        for Heirloom {
            plan,
            links,
            lease,
            granted,
        } in members
        {
            ensure!(
                links.len() == plan.addresses.len(),
                "an address has no link"
            );
            let places = plan.addresses.iter().zip(links);
            let holdings = Vec::from_iter(places.map(|(&cidr, link)| Holding { cidr, link }));
            for holding in holdings.iter().filter(|_| granted) {
                self.services.resume(lease.gate.token(), *holding)?;
            }
            self.last_member += 1;
            let lease = Some(lease);
            self.members.insert(
                self.last_member,
                Member {
                    plan,
                    holdings,
                    lease,
                },
            );
        }
        Ok(())
    }
}
