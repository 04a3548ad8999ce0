//! One member's share in the gate on the links, from before its birth until it is cleared away.

use std::sync::Arc;

use anyhow::{Context, Result};
use nix::unistd::Pid;
use safetimer_kernel::fence::Tables;
use safetimer_kernel::process::Process;
use safetimer_protocol::Cause;

use super::preview::preview;
use super::{Plan, host};
use crate::engine::Message;
use crate::heartbeat::Lease;
use crate::log;
use crate::start::Shared;

pub struct Claim {
    shared: Arc<Shared>,
    member: u64,
    plan: Plan,
    tables: Arc<Tables>,
    supervisor: Option<Arc<Process>>,
    lease: Option<Arc<Lease>>,
    /// For the operator.
    pub notes: Vec<String>,
}

impl Claim {
    /// `supervisor` is the process that may join again once this member has ended.
    pub fn stake(shared: &Arc<Shared>, plan: Plan, supervisor: Pid) -> Result<Self> {
        let mut notes = Vec::new();
        let (member, tables) = shared.fences.change(|state| {
            let admitted = state.admit(plan.clone());
            let shortcoming = state.fence().and_then(|fence| fence.shortcoming());
            notes.extend(shortcoming.map(|it| format!("warning: {it}")));
            admitted
        })?;
        if let Some(exemptions) = &plan.host_scope {
            let agent = (shared.addresses[shared.cluster.me.0], shared.port);
            notes.push(preview(exemptions, agent.into()));
        }
        for note in &notes {
            log!("{note}");
        }
        Ok(Self {
            shared: Arc::clone(shared),
            member,
            plan,
            tables,
            supervisor: Process::open(supervisor).ok().map(Arc::new),
            lease: None,
            notes,
        })
    }

    /// The claim of a member that [`Fences::inherit`](super::Fences::inherit) was given, if any.
    pub fn resume(shared: &Arc<Shared>, lease: &Arc<Lease>, supervisor: Pid) -> Option<Self> {
        let (member, plan, tables) = shared.fences.with(|state| {
            let (key, member) = state.member_with(lease)?;
            Some((key, member.plan.clone(), state.tables()?))
        })?;
        Some(Self {
            shared: Arc::clone(shared),
            member,
            plan,
            tables,
            supervisor: Process::open(supervisor).ok().map(Arc::new),
            lease: Some(Arc::clone(lease)),
            notes: Vec::new(),
        })
    }

    /// Call it before the birth: it is slow, and the gate must still be closed.
    pub fn bind(&mut self, lease: &Arc<Lease>) -> Result<()> {
        self.lease = Some(Arc::clone(lease));
        self.tables.enrol(&lease.gate)?;
        self.shared.fences.with(|state| {
            let member = state.members.get_mut(&self.member);
            member.context("the agent is stopping")?.lease = Some(Arc::clone(lease));
            match self.plan.role {
                Some(_) => Ok(()),
                None => state.engage(self.member, &lease.gate),
            }
        })
    }

    /// The member has been granted its role. A failover waits for this.
    pub fn take(&self) -> Result<()> {
        let gate = &self.lease.as_ref().context("the member has no gate")?.gate;
        (self.shared.fences).change(|state| state.engage(self.member, gate))?;
        for cidr in &self.plan.addresses {
            log!("added the address {cidr}");
        }
        Ok(())
    }

    /// `cause` is the one that the supervisor was told, if it was there to be told.
    pub fn release(&self, cause: Option<Cause>) {
        let fences = &self.shared.fences;
        // A supervisor that was killed may be started again. One that exits by itself is done.
        let supervisor = self.supervisor.as_ref().filter(|_| cause.is_some());
        let fenced = fences.change(|state| {
            let Some(member) = state.members.remove(&self.member) else {
                return false;
            };
            for address in member.holdings.iter().map(|it| it.cidr.address) {
                match cause {
                    Some(Cause::Left) => state.services.stop_lingering(|it| it == address),
                    _ => state.services.linger(address, supervisor.cloned()),
                }
            }
            state.release(&member)
        });
        if let Some(supervisor) = supervisor {
            fences.alarms.ring_on_exit(supervisor);
        }
        if fenced {
            log!("warning: {}", host::FENCED);
            self.shared.engine.post(Message::EndAll(Cause::HostFenced));
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        // This does something only for a member that was never born.
        self.release(Some(Cause::Unknown));
        if let Some(lease) = &self.lease {
            self.tables.dismiss(lease.gate.token());
        }
    }
}
