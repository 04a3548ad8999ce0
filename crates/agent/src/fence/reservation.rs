//! One member's share in the gate on the links, from before its birth until it is cleared away.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use nix::unistd::Pid;
use safetimer_kernel::fence::{Holding, Tables};
use safetimer_kernel::process::Process;
use safetimer_protocol::Cause;

use super::fences::Fences;
use super::host;
use super::plan::Plan;
use super::preview::preview;
use super::state::State;
use crate::lease::Lease;

pub struct Reservation {
    fences: Arc<Fences>,
    key: u64,
    tables: Arc<Tables>,
    /// The process that may join again once this member has ended.
    supervisor: Option<Arc<Process>>,
    lease: Option<Arc<Lease>>,
    /// For the operator.
    pub notes: Vec<String>,
}

impl Reservation {
    /// `agent` is this agent's address and port.
    pub fn new(
        fences: &Arc<Fences>,
        plan: Plan,
        supervisor: Pid,
        agent: SocketAddr,
    ) -> Result<Self> {
        let host_scope = plan.host_scope.clone();
        let (key, tables, egress, shortcoming) = fences.change(|state| {
            let key = state.admit(plan)?;
            let fence = state.fence().context("the gate has been removed")?;
            let shortcoming = fence.shortcoming().map(|it| format!("warning: {it}"));
            anyhow::Ok((
                key,
                Arc::clone(&fence.tables),
                Arc::clone(&fence.egress),
                shortcoming,
            ))
        })?;
        let mut reservation = Self {
            fences: Arc::clone(fences),
            key,
            tables,
            supervisor: Process::open(supervisor).ok().map(Arc::new),
            lease: None,
            notes: Vec::from_iter(shortcoming),
        };
        fences.cover(&egress)?;
        (reservation.notes).extend(host_scope.map(|exemptions| preview(&exemptions, agent)));
        for note in &reservation.notes {
            log::info!("{note}");
        }
        Ok(reservation)
    }

    /// Where its addresses go.
    pub fn holdings(&self) -> Vec<Holding> {
        let holdings =
            |state: &mut State| state.members.get(&self.key).map(|it| it.holdings.clone());
        self.fences.with(holdings).unwrap_or_default()
    }

    /// That of a member that [`Fences::restore`] was given, if any.
    pub fn resume(fences: &Arc<Fences>, lease: &Arc<Lease>, supervisor: Pid) -> Option<Self> {
        let (key, tables) =
            fences.with(|state| Some((state.member_with(lease)?.0, state.tables()?)))?;
        Some(Self {
            fences: Arc::clone(fences),
            key,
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
        self.fences.with(|state| {
            let member = (state.members.get_mut(&self.key)).context("the agent is stopping")?;
            member.lease = Some(Arc::clone(lease));
            // With no role it has no address, and no grant to wait for.
            match member.plan.role {
                Some(_) => Ok(()),
                None => state.engage(lease),
            }
        })
    }

    /// `cause` is the one that the supervisor was told, if it was there to be told. Returns whether
    /// this has fenced the host, whose other members must then be ended.
    pub fn release(&self, cause: Option<Cause>) -> bool {
        let fences = &self.fences;
        // A supervisor that was killed may be started again. One that exits by itself is done.
        let supervisor = self.supervisor.as_ref().filter(|_| cause.is_some());
        let fenced = fences.change(|state| {
            let Some(member) = state.members.remove(&self.key) else {
                return false;
            };
            for address in member.holdings.iter().map(Holding::scoped) {
                match cause {
                    Some(Cause::Left) => state.services.stop_lingering(|it| it == address),
                    _ => state.services.linger(address, supervisor.cloned()),
                }
            }
            state.release(&member)
        });
        if let Some(supervisor) = supervisor {
            fences.wake_on_exit(supervisor);
        }
        if fenced {
            log::warn!("{}", host::FENCED);
        }
        fenced
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // This does something only for a member that was never born, which cannot fence the host.
        self.release(Some(Cause::Unknown));
        if let Some(lease) = &self.lease {
            self.tables.dismiss(lease.gate.token());
        }
    }
}
