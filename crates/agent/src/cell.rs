//! A member's cell: a fresh cgroup with a gate on it, and the record that lets a later agent find
//! both.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use nix::unistd::Pid;
use safetimer_kernel::cgroup::Cgroup;
use safetimer_kernel::fence::late;
use safetimer_kernel::gate::Gate;
use safetimer_kernel::sockets;
use safetimer_member::Confinement;
use safetimer_protocol::{Death, Name};

use crate::start::Shared;
use crate::store::GateRecord;
use crate::{late_packets, log};

pub struct Cell {
    token: u64,
    map_id: u32,
    cgroup_id: u64,
    /// `None` if an earlier agent's cgroup has been removed. Its sockets may not have been.
    cgroup: Option<Arc<Cgroup>>,
    /// `None` for an earlier agent's member that has ended.
    confinement: Option<Arc<Confinement>>,
}

fn confine(shared: &Shared, cgroup: &Arc<Cgroup>) -> Result<Arc<Confinement>> {
    let lineage = (shared.lineage.as_ref())
        .map_err(|why| anyhow!("this host cannot keep a member behind its gate: {why:#}"))?;
    Confinement::begin(lineage, cgroup).map(Arc::new)
}

impl Cell {
    /// Builds an empty cell under the cgroup of `caller`, with its gate closed.
    pub fn build(shared: &Shared, caller: Pid, name: Name) -> Result<(Self, Arc<Cgroup>, Gate)> {
        let token = getrandom::u64()?;
        let label = format!("safetimer-{name}-{token:016x}");
        let cgroup = Arc::new(shared.hierarchy.create(caller, &label)?);
        let built = Gate::attach(cgroup.as_fd(), token).and_then(|gate| {
            let confinement = confine(shared, &cgroup)?;
            shared
                .store
                .save_gate(&GateRecord::of(name, &gate, &cgroup))?;
            Ok((gate, confinement))
        });
        let (gate, confinement) = built.inspect_err(|_| drop(cgroup.remove()))?;
        late_packets::warn_of(shared, late::enrol(cgroup.id(), &gate));
        let cell = Self {
            token,
            map_id: gate.map_id(),
            cgroup_id: cgroup.id(),
            cgroup: Some(Arc::clone(&cgroup)),
            confinement: Some(confinement),
        };
        Ok((cell, cgroup, gate))
    }

    /// Opens a cell that an earlier agent is handing over, and changes nothing.
    pub fn reopen(shared: &Shared, record: &GateRecord) -> Result<(Self, Arc<Cgroup>, Gate)> {
        let gate = Gate::find(record.map_id, record.token)?.context("its gate has gone")?;
        let cgroup = shared.hierarchy.reopen(&record.cgroup, record.cgroup_id);
        let cgroup = Arc::new(cgroup.context("its cgroup cannot be found")?);
        let cell = Self {
            token: record.token,
            map_id: record.map_id,
            cgroup_id: record.cgroup_id,
            cgroup: Some(Arc::clone(&cgroup)),
            confinement: Some(confine(shared, &cgroup)?),
        };
        Ok((cell, cgroup, gate))
    }

    /// Shuts an earlier agent's gate. Also returns the incarnation that it has thereby ended.
    pub fn seize(shared: &Shared, record: &GateRecord) -> Result<(Self, Option<Death>)> {
        let gate = Gate::find(record.map_id, record.token)?;
        let ended = gate.as_ref().and_then(Death::by_shutting);
        let cgroup = shared.hierarchy.reopen(&record.cgroup, record.cgroup_id);
        // With no gate left there is no socket left, and after a reboot the id is another cgroup's.
        let cgroup_id = gate.map_or(0, |_| record.cgroup_id);
        let cell = Self {
            token: record.token,
            map_id: record.map_id,
            cgroup_id,
            cgroup: cgroup.map(Arc::new),
            confinement: None,
        };
        Ok((cell, ended))
    }

    /// Only for one that was built or reopened.
    pub fn confinement(&self) -> Arc<Confinement> {
        (self.confinement.clone()).expect("a member that lives is confined")
    }

    /// Kills what is inside and clears it away. This may take for ever; the gate does not care.
    pub fn demolish(&self, shared: &Shared) {
        // That of a member who was refused has never been shut.
        if let Ok(Some(gate)) = Gate::find(self.map_id, self.token) {
            gate.shut();
        }
        shared.gates_shut.ring();
        if let Err(error) = self.try_demolish(shared) {
            log!("warning: {error:#}; what is left of the member stays muted");
        }
    }

    fn try_demolish(&self, shared: &Shared) -> Result<()> {
        let mut ids = vec![self.cgroup_id];
        if let Some(cgroup) = &self.cgroup {
            ids = cgroup.ids();
            let shown = cgroup.path().display();
            let mut pause = Duration::from_micros(200);
            while cgroup.occupancy().populated {
                (cgroup.kill()).with_context(|| format!("cannot kill the cgroup {shown}"))?;
                std::thread::sleep(pause);
                pause = (pause * 2).min(Duration::from_secs(1));
            }
            (cgroup.remove()).with_context(|| format!("cannot remove the cgroup {shown}"))?;
        }
        let _already_gone = shared.store.remove_gate(self.token);
        if self.cgroup_id != 0 {
            sockets::destroy_in_cgroups(&ids).context("cannot destroy its sockets")?;
        }
        Ok(())
    }
}
