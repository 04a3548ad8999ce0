//! A member's cell: a fresh cgroup with a gate on it, and the record that lets a later agent find
//! both.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use nix::unistd::Pid;
use safetimer_kernel::cgroup::{Cgroup, Hierarchy};
use safetimer_kernel::fence::late;
use safetimer_kernel::gate::Gate;
use safetimer_kernel::lineage::Lineage;
use safetimer_kernel::sockets;
use safetimer_member::Confinement;
use safetimer_protocol::{Death, Name};

use crate::inbox::Inbox;
use crate::late_packets;
use crate::mailbox::Waker;
use crate::store::{GateRecord, Store};

/// What it takes to build and destroy cells.
pub struct Cells {
    pub hierarchy: Hierarchy,
    /// A host that cannot load it can still be a watcher, but has no members.
    pub lineage: Result<Arc<Lineage>>,
    pub store: Arc<Store>,
    pub gates_shut: Arc<Waker>,
    pub engine: Inbox,
}

pub struct Cell {
    token: u64,
    map_id: u32,
    cgroup_id: u64,
    /// `None` if an earlier agent's cgroup has been removed. Its sockets may not have been.
    cgroup: Option<Arc<Cgroup>>,
    /// `None` for an earlier agent's member that has ended.
    confinement: Option<Arc<Confinement>>,
}

fn confine(cells: &Cells, cgroup: &Arc<Cgroup>) -> Result<Arc<Confinement>> {
    let lineage = (cells.lineage.as_ref())
        .map_err(|why| anyhow!("this host cannot keep a member behind its gate: {why:#}"))?;
    Confinement::begin(lineage, cgroup).map(Arc::new)
}

impl Cell {
    /// Builds an empty cell under the cgroup of `caller`, with its gate closed.
    pub fn build(cells: &Cells, caller: Pid, name: Name) -> Result<(Self, Gate)> {
        let token = getrandom::u64()?;
        let label = format!("safetimer-{name}-{token:016x}");
        let cgroup = Arc::new(cells.hierarchy.create(caller, &label)?);
        let built = Gate::attach(cgroup.as_fd(), token).and_then(|gate| {
            let confinement = confine(cells, &cgroup)?;
            cells
                .store
                .save_gate(&GateRecord::of(name, &gate, &cgroup))?;
            Ok((gate, confinement))
        });
        let (gate, confinement) = built.inspect_err(|_| drop(cgroup.remove()))?;
        late_packets::warn_of(&cells.engine, late::enrol(cgroup.id(), &gate));
        let cell = Self {
            token,
            map_id: gate.map_id(),
            cgroup_id: cgroup.id(),
            cgroup: Some(Arc::clone(&cgroup)),
            confinement: Some(confinement),
        };
        Ok((cell, gate))
    }

    /// Opens a cell that an earlier agent is handing over, and changes nothing.
    pub fn reopen(cells: &Cells, record: &GateRecord) -> Result<(Self, Gate)> {
        let gate = Gate::find(record.map_id, record.token)?.context("its gate has gone")?;
        let cgroup = cells.hierarchy.reopen(&record.cgroup, record.cgroup_id);
        let cgroup = Arc::new(cgroup.context("its cgroup cannot be found")?);
        let cell = Self {
            token: record.token,
            map_id: record.map_id,
            cgroup_id: record.cgroup_id,
            cgroup: Some(Arc::clone(&cgroup)),
            confinement: Some(confine(cells, &cgroup)?),
        };
        Ok((cell, gate))
    }

    /// Shuts an earlier agent's gate. Also returns the incarnation that it has thereby ended.
    pub fn seize(cells: &Cells, record: &GateRecord) -> Result<(Self, Option<Death>)> {
        let gate = Gate::find(record.map_id, record.token)?;
        let ended = gate.as_ref().and_then(Death::by_shutting);
        let cgroup = cells.hierarchy.reopen(&record.cgroup, record.cgroup_id);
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
    pub fn demolish(&self, cells: &Cells) {
        // That of a member who was refused has never been shut.
        if let Ok(Some(gate)) = Gate::find(self.map_id, self.token) {
            gate.shut();
        }
        cells.gates_shut.wake();
        if let Err(error) = self.try_demolish(cells) {
            log::warn!("{error:#}; what is left of the member stays muted");
        }
    }

    fn try_demolish(&self, cells: &Cells) -> Result<()> {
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
        let _already_gone = cells.store.remove_gate(self.token);
        if self.cgroup_id != 0 {
            sockets::destroy_in_cgroups(&ids).context("cannot destroy its sockets")?;
        }
        Ok(())
    }
}
