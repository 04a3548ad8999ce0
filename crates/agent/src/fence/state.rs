//! The members that need more than a process gate, and the gate on the links that they share.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use safetimer_kernel::fence::{Fence, Holding, Owner, Scoped, Tables, late};
use safetimer_kernel::gate::Gate;
use safetimer_kernel::{clock, topology};
use safetimer_protocol::{Incarnation, Instant};

use super::host::{self, Host};
use super::links::Links;
use super::plan::{Plan, Temporary};
use super::services::Services;
use crate::lease::Lease;
use crate::resets::{Order, Resets};

pub struct Member {
    pub plan: Plan,
    pub holdings: Vec<Holding>,
    /// `None` until its gated cgroup is built.
    pub lease: Option<Arc<Lease>>,
    /// When the link of one of its addresses was found down together with the agent's own.
    cut_off: Option<Instant>,
}

impl Member {
    fn declares(&self, address: Scoped) -> bool {
        self.holdings.iter().any(|it| it.scoped() == address)
    }

    /// Has its connections listed from now on.
    fn begin_listing(&self, resets: &Resets, tables: &Arc<Tables>, restored: bool) {
        let is_wanted = self.plan.resets && !self.holdings.is_empty();
        if let (Some(lease), Some(role), true) = (&self.lease, self.plan.role, is_wanted) {
            resets.order(Order::Begin {
                token: lease.gate.token(),
                role,
                holdings: self.holdings.clone(),
                tables: Arc::clone(tables),
                restored,
            });
        }
    }
}

/// A member that an old agent passes on with its addresses or host scope.
pub struct Restored {
    pub plan: Plan,
    /// The link of each of its addresses.
    pub links: Vec<u32>,
    pub lease: Arc<Lease>,
    pub granted: bool,
}

pub struct State {
    pub owner: Owner,
    resets: Arc<Resets>,
    /// On the links only while something needs it.
    fence: Option<Fence>,
    /// Whether the gate comes from an upgrade, and has yet to be settled.
    shared: bool,
    /// Why an earlier agent's gate could not be taken over. It still mutes what it did.
    obstacle: Option<String>,
    pub members: BTreeMap<u64, Member>,
    last_member: u64,
    pub services: Services,
    pub host: Host,
    /// When the gate is to go, if nothing needs it by then.
    removal: Option<Instant>,
    last_warning: String,
}

impl State {
    pub fn new(owner: Owner, resets: Arc<Resets>) -> Result<Self> {
        Ok(Self {
            owner,
            resets,
            fence: None,
            shared: false,
            obstacle: None,
            members: BTreeMap::new(),
            last_member: 0,
            services: Services::new()?,
            host: Host::Free,
            removal: None,
            last_warning: String::new(),
        })
    }

    pub fn status(&self) -> safetimer_client::Fences {
        let scoped = self
            .members
            .values()
            .find(|it| it.plan.host_scope.is_some());
        safetimer_client::Fences {
            addresses: self.services.held().map(|it| it.cidr.to_string()).collect(),
            host_scope: scoped.map(|it| it.plan.name.to_string()),
            host_fenced: self.host == Host::Fenced,
            ..Default::default()
        }
    }

    pub fn fence(&self) -> Option<&Fence> {
        self.fence.as_ref()
    }

    pub fn tables(&self) -> Option<Arc<Tables>> {
        self.fence.as_ref().map(|fence| Arc::clone(&fence.tables))
    }

    /// The agent can still be a watcher, so a failure here does not stop it.
    pub fn recover(&mut self) {
        if let Err(error) = self.adopt() {
            log::warn!("{error:#}");
            self.obstacle = Some(format!("{error:#}"));
        }
        if self.host == Host::Fenced {
            log::warn!("{}", host::FENCED);
        }
        self.drain();
    }

    fn adopt(&mut self) -> Result<()> {
        let Some(fence) = Fence::adopt(&self.owner)? else {
            return Ok(());
        };
        // The run directory, through which the other gates were found, may have been cleared.
        let gates = fence.tables.enrolled()?;
        gates.iter().for_each(Gate::shut);
        self.host = Host::adopt(&fence.tables, &gates)?;
        self.services.adopt(&fence.tables)?;
        for gate in gates {
            fence.tables.dismiss(gate.token());
        }
        self.fence = Some(fence);
        Ok(())
    }

    pub fn member_with(&self, lease: &Arc<Lease>) -> Option<(u64, &Member)> {
        let has = |it: &Member| it.lease.as_ref().is_some_and(|it| Arc::ptr_eq(it, lease));
        let (key, member) = self.members.iter().find(|(_, it)| has(it))?;
        Some((*key, member))
    }

    pub fn id(&self) -> Result<Option<u32>> {
        self.check_usable()?;
        self.fence().map(|fence| fence.tables.id()).transpose()
    }

    pub fn share(&mut self) -> Result<()> {
        (self.fence, self.shared) = (Fence::share(&self.owner)?, true);
        Ok(())
    }

    pub fn restore(&mut self, id: Option<u32>, members: Vec<Restored>) -> Result<()> {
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
        self.services.adopt(&tables)?;
        let lives = |token| members.iter().any(|it| it.lease.gate.token() == token);
        self.host = match tables.host()? {
            None => Host::Free,
            Some(token) if lives(token) => Host::Engaged(token),
            Some(_) => Host::Fenced,
        };
        for Restored {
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
            let holdings = Vec::from_iter(places.map(|(it, link)| Holding {
                cidr: it.cidr,
                link,
            }));
            for holding in holdings.iter().filter(|_| granted) {
                self.services.resume(lease.gate.token(), *holding)?;
            }
            let key = self.add(&tables, plan, holdings, Some(lease))?;
            if granted {
                self.members[&key].begin_listing(&self.resets, &tables, true);
            }
        }
        Ok(())
    }

    /// Makes a gate that was shared with the last agent this one's alone.
    pub fn settle(&mut self) {
        if std::mem::take(&mut self.shared) {
            self.pin();
        }
    }

    pub fn pin(&mut self) {
        self.fence.iter_mut().for_each(Fence::settle);
    }

    /// Mutes the member's addresses until it holds them. The caller then has to gate every link.
    pub fn admit(&mut self, plan: Plan) -> Result<u64> {
        self.check_usable()?;
        ensure!(self.host != Host::Fenced, host::FENCED);
        let holdings = self.find_room(&plan)?;
        let fence = match &mut self.fence {
            Some(fence) => fence,
            none => none.insert(Fence::create(&self.owner)?),
        };
        let tables = Arc::clone(&fence.tables);
        // A holder that cannot use its address would keep the role from one that can.
        if !holdings.is_empty() {
            (self.services.drain(&tables)).map_err(|error| Temporary(format!("{error:#}")))?;
        }
        self.add(&tables, plan, holdings, None)
    }

    fn add(
        &mut self,
        tables: &Tables,
        plan: Plan,
        holdings: Vec<Holding>,
        lease: Option<Arc<Lease>>,
    ) -> Result<u64> {
        for (role, holding) in plan.role.into_iter().cycle().zip(&holdings) {
            self.services.declare(tables, role, *holding)?;
        }
        self.last_member += 1;
        let member = Member {
            plan,
            holdings,
            lease,
            cut_off: None,
        };
        self.members.insert(self.last_member, member);
        Ok(self.last_member)
    }

    fn find_room(&mut self, plan: &Plan) -> Result<Vec<Holding>> {
        if let (Some(_), Some(rival)) = (&plan.host_scope, self.status().host_scope) {
            bail!(Temporary(format!(
                "{rival} has host scope already, and a host has only one such member"
            )));
        }
        let holdings = plan.place(&self.services.others()?, &self.owner.addresses)?;
        for (address, rival) in holdings
            .iter()
            .flat_map(|it| self.members.values().map(|rival| (it.scoped(), rival)))
        {
            let is_elsewhere = rival.holdings.iter().any(|it| it.cidr.addr() == address.ip);
            match rival.plan.role {
                Some(role) if rival.declares(address) => ensure!(
                    plan.role == Some(role),
                    "the address {address} belongs to the role {role} on this host"
                ),
                Some(role) if is_elsewhere => ensure!(
                    plan.role != Some(role),
                    "the role {role} has {address} on another interface here, and only one would serve; \
                     give each link a --role of its own, or one `run` both addresses"
                ),
                _ => {}
            }
        }
        Ok(holdings)
    }

    /// Points the member's addresses, and the host if that is its scope, at its record.
    pub fn engage(&mut self, lease: &Arc<Lease>) -> Result<()> {
        let tables = self.tables().context("the gate has been removed")?;
        let (key, _) = self.member_with(lease).context("the agent is stopping")?;
        let member = &self.members[&key];
        if let Some(exemptions) = &member.plan.host_scope {
            self.host.engage(&tables, &lease.gate, exemptions)?;
        }
        member.begin_listing(&self.resets, &tables, false);
        self.services.take(&tables, &member.holdings, &lease.gate)?;
        self.resets.order(Order::Reset(lease.gate.token()));
        for Holding { cidr, .. } in &member.holdings {
            log::info!("added the address {cidr}");
        }
        Ok(())
    }

    /// Shuts the member's gate, and takes its addresses away. Returns whether that fenced the host.
    pub fn release(&mut self, member: &Member) -> bool {
        let (Some(lease), Some(tables)) = (&member.lease, self.tables()) else {
            return false;
        };
        lease.gate.shut();
        self.resets.order(Order::End(lease.gate.token()));
        self.services.give_up(lease.gate.token());
        self.drain();
        self.host.release(&tables, &lease.gate)
    }

    fn drain(&mut self) {
        if let Some(Err(error)) = self.tables().map(|it| self.services.drain(&it)) {
            self.warn(format!("{error:#}; the address stays muted"));
        }
    }

    /// Repairs what can be repaired, and returns the members whose addresses cannot be kept. `hole` is
    /// why some link could not be gated.
    pub fn inspect(
        &mut self,
        hole: Option<String>,
        may_have_changed: bool,
    ) -> Vec<(Incarnation, String)> {
        if let Some(hole) = &hole {
            // A member with host scope lives on: its death would be the one that is not fenced.
            self.warn(format!("{hole}; what leaves by it cannot be muted"));
        }
        self.drain();
        let (mut lost, mut links) = (Vec::new(), Links::default());
        let has_no_link = LazyCell::new(|| {
            let own = self
                .owner
                .addresses
                .iter()
                .map(|it| topology::device_of(*it));
            let own = Vec::from_iter(own.flatten());
            !own.is_empty() && own.iter().all(|it| !it.running)
        });
        for member in self
            .members
            .values_mut()
            .filter(|it| !it.holdings.is_empty())
        {
            let gate = member.lease.as_ref().map(|lease| &lease.gate);
            let Some(gate) = gate.filter(|gate| !gate.is_shut()) else {
                continue;
            };
            let (linked, now) = (
                member
                    .holdings
                    .iter()
                    .try_for_each(|it| check_link(&mut links, *it)),
                clock::now(),
            );
            // With no way to say goodbye, ending would move the address no sooner than the lapse
            // does, and the switch may be down for everyone. Heartbeats could have another way out.
            let is_cut_off = linked.is_err() && *has_no_link;
            member.cut_off = is_cut_off.then(|| member.cut_off.unwrap_or(now));
            if let (Some(since), Some(lease), None) =
                (member.cut_off, member.plan.resumable_lease, &hole)
                && (now <= since + lease || !gate.is_open())
            {
                continue;
            }
            let kept = linked.and_then(|()| {
                self.services
                    .keep(gate.token(), &mut links, may_have_changed)
            });
            let trouble = hole
                .clone()
                .or(kept.err().map(|error| format!("{error:#}")));
            lost.extend(gate.incarnation().zip(trouble));
        }
        lost
    }

    /// Lets go of what nothing needs, and at last of the gate itself.
    pub fn prune(&mut self) {
        let Some(tables) = self.tables() else {
            return;
        };
        let is_declared = |address| self.members.values().any(|it| it.declares(address));
        self.services.prune(&tables, is_declared);
        if let Err(error) = tables.summarise() {
            self.warn(format!("{error:#}; the gate on the links is slower for it"));
        }
        let idle = self.members.is_empty() && self.services.is_empty() && self.host == Host::Free;
        // A member that is being restarted would have to wait for the removal.
        let put_off = || clock::now() + late::cost_of_removal();
        self.removal = idle.then(|| self.removal.unwrap_or_else(put_off));
        let is_due = self.removal.take_if(|it| *it <= clock::now()).is_some();
        if let Some(Err(error)) = self.fence.take_if(|_| is_due).map(Fence::remove) {
            self.warn(format!(
                "{error:#}; the gate that stays there mutes nothing"
            ));
        }
    }

    /// Leaves only a host fence behind, or an address that could still speak.
    pub fn wind_up(&mut self) {
        self.obstacle = Some("the agent is stopping".into());
        for member in std::mem::take(&mut self.members).values() {
            self.release(member);
        }
        self.services.stop_lingering(|_| true);
        self.removal = Some(Instant::ZERO);
        self.prune();
    }

    pub fn unfence(&mut self) -> Result<String> {
        self.check_usable()?;
        match self.tables().filter(|_| self.host == Host::Fenced) {
            Some(tables) => self.host.unfence(&tables),
            None => Ok("this host is not fenced".into()),
        }
    }

    fn check_usable(&self) -> Result<()> {
        (self.obstacle.as_ref()).map_or(Ok(()), |obstacle| bail!("{obstacle}"))
    }

    fn warn(&mut self, warning: String) {
        if warning != self.last_warning {
            log::warn!("{warning}");
            self.last_warning = warning;
        }
    }
}

fn check_link(links: &mut Links, holding: Holding) -> Result<()> {
    let (cidr, link) = (holding.cidr, links.of(holding)?);
    ensure!(
        link.running,
        "{}, the interface for {cidr}, is down",
        link.name
    );
    Ok(())
}
