//! Makes and destroys the gated cgroups of this agent's members.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use safetimer_kernel::cgroup::Hierarchy;
use safetimer_kernel::fence::late;
use safetimer_kernel::lineage::Lineage;
use safetimer_member::{GateRecord, GateRecords, GatedCgroup, Place, Seized};
use safetimer_protocol::{Instant, Name};

use crate::inbox::Inbox;
use crate::late_packets;
use crate::mailbox::Waker;
use crate::threads::spawn;

pub struct Cgroups {
    pub hierarchy: Hierarchy,
    /// A host that cannot load it can still be a watcher, but has no members.
    pub lineage: Result<Arc<Lineage>>,
    pub records: Arc<GateRecords>,
    pub gates_shut: Arc<Waker>,
    pub engine: Inbox,
}

impl Cgroups {
    pub fn create(&self, place: Place<'_>, name: Name) -> Result<GatedCgroup> {
        let (lineage, token) = (self.lineage()?, getrandom::u64()?);
        let gated =
            GatedCgroup::create(&self.hierarchy, lineage, &self.records, place, name, token)?;
        late_packets::warn_of(&self.engine, late::enrol(gated.cgroup.id(), &gated.gate));
        Ok(gated)
    }

    pub fn reopen(&self, record: &GateRecord) -> Result<GatedCgroup> {
        GatedCgroup::reopen(&self.hierarchy, self.lineage()?, &self.records, record)
    }

    pub fn on_record(&self) -> Result<Vec<GateRecord>> {
        self.records.list(|error| log::warn!("{error:#}"))
    }

    /// This may take for ever; the gate does not care.
    pub fn destroy(&self, gated: &GatedCgroup) {
        // That of a member who was refused has never been shut.
        gated.gate.shut();
        self.gates_shut.wake();
        warn_of(gated.destroy(Instant::NEVER));
    }

    /// Leaves an earlier agent's to a thread of its own.
    pub fn destroy_seized(self: &Arc<Self>, seized: Seized) -> std::io::Result<()> {
        self.gates_shut.wake();
        let this = Arc::clone(self);
        spawn("destroy", move || {
            warn_of(seized.destroy(&this.hierarchy, &this.records, Instant::NEVER))
        })
    }

    fn lineage(&self) -> Result<&Arc<Lineage>> {
        (self.lineage.as_ref())
            .map_err(|why| anyhow!("this host cannot keep a member behind its gate: {why:#}"))
    }
}

fn warn_of(destroyed: Result<()>) {
    if let Err(error) = destroyed {
        log::warn!("{error:#}; what is left of the member stays muted");
    }
}
