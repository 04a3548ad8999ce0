//! A member's fresh cgroup and the gate on it, from their creation until nothing is left of them.

use std::fs::File;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::unistd::Pid;
use safetimer_kernel::cgroup::{self, Cgroup, Freezer, Hierarchy};
use safetimer_kernel::gate::Gate;
use safetimer_kernel::lineage::Lineage;
use safetimer_kernel::{clock, sockets};
use safetimer_protocol::{Instant, Name};

use crate::confinement::Confinement;
use crate::records::{GateRecord, GateRecords};
use crate::slice;

/// Where a gated cgroup is made.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    /// Under the cgroup of this process.
    Beside(Pid),
    /// As the [slice] with this path.
    Slice(&'a Path),
}

/// Dropping it leaves everything in place.
pub struct GatedCgroup {
    pub gate: Arc<Gate>,
    pub cgroup: Arc<Cgroup>,
    pub confinement: Arc<Confinement>,
    record: GateRecord,
    records: Arc<GateRecords>,
    _lock: Option<File>,
}

impl GatedCgroup {
    /// Makes an empty one with its gate closed. `token` is random.
    pub fn create(
        hierarchy: &Hierarchy,
        lineage: &Arc<Lineage>,
        records: &Arc<GateRecords>,
        place: Place<'_>,
        name: Name,
        token: u64,
    ) -> Result<Self> {
        let cgroup = Arc::new(match place {
            Place::Beside(pid) => {
                let name = format!("safetimer-{name}-{token:016x}");
                hierarchy.create(cgroup::path_of(pid)?.join(name))?
            }
            Place::Slice(path) => slice::renew(hierarchy, path)?,
        });
        let created = Gate::attach(cgroup.as_fd(), token).and_then(|gate| {
            let record = GateRecord::of(name, &gate, &cgroup);
            Ok(Self {
                gate: Arc::new(gate),
                cgroup: Arc::clone(&cgroup),
                confinement: Arc::new(Confinement::begin(lineage, &cgroup)?),
                _lock: Some(records.save(&record)?),
                record,
                records: Arc::clone(records),
            })
        });
        created.inspect_err(|_| drop(cgroup.remove()))
    }

    /// Moves the member's first process in.
    pub fn admit(&self, pid: Pid) -> std::io::Result<()> {
        match slice::is_slice(self.cgroup.path()) {
            true => (self.cgroup).add_below(&slice::leaf(self.record.token), pid),
            false => self.cgroup.add(pid),
        }
    }

    /// For one that has been [given its first process](Self::admit).
    pub fn freezer(&self) -> std::io::Result<Freezer> {
        if !slice::is_slice(self.cgroup.path()) {
            return self.cgroup.freezer();
        }
        let leaf = self.cgroup.freezer_below(&slice::leaf(self.record.token))?;
        Ok(leaf.with_signals(Arc::clone(&self.cgroup)))
    }

    /// Opens one that an earlier agent passes on in an upgrade, and changes nothing.
    pub fn reopen(
        hierarchy: &Hierarchy,
        lineage: &Arc<Lineage>,
        records: &Arc<GateRecords>,
        record: &GateRecord,
    ) -> Result<Self> {
        let gate = Gate::find(record.map_id, record.token)?.context("its gate has gone")?;
        let cgroup = hierarchy.reopen(&record.cgroup, record.cgroup_id);
        let cgroup = Arc::new(cgroup.context("its cgroup cannot be found")?);
        Ok(Self {
            gate: Arc::new(gate),
            confinement: Arc::new(Confinement::begin(lineage, &cgroup)?),
            cgroup,
            record: record.clone(),
            records: Arc::clone(records),
            _lock: None,
        })
    }

    /// Shuts the gate, kills what is behind it, and removes every trace. What has not died by
    /// `give_up` stays muted, and on record for a later attempt.
    pub fn destroy(&self, give_up: Instant) -> Result<()> {
        self.gate.shut();
        let record = (&*self.records, &self.record);
        clear(Some(&self.cgroup), self.cgroup.ids(), record, give_up)
    }
}

/// A gated cgroup that has been taken from its owner, with its gate shut.
pub struct Seized {
    /// `None` if the kernel has dropped it.
    pub gate: Option<Gate>,
    pub record: GateRecord,
}

impl Seized {
    pub fn shut(record: GateRecord) -> Result<Self> {
        let gate = Gate::find(record.map_id, record.token)?;
        gate.iter().for_each(Gate::shut);
        Ok(Self { gate, record })
    }

    /// As [`GatedCgroup::destroy`].
    pub fn destroy(
        self,
        hierarchy: &Hierarchy,
        records: &GateRecords,
        give_up: Instant,
    ) -> Result<()> {
        // Its sockets can outlast its cgroup.
        let cgroup = hierarchy.reopen(&self.record.cgroup, self.record.cgroup_id);
        let ids = match (&self.gate, &cgroup) {
            // With no gate there is no socket left, and after a reboot the id is another cgroup's.
            (None, _) => Vec::new(),
            (Some(_), Some(cgroup)) => cgroup.ids(),
            (Some(_), None) => vec![self.record.cgroup_id],
        };
        clear(cgroup.as_ref(), ids, (records, &self.record), give_up)
    }
}

/// `ids` are those of the cgroups whose sockets go.
fn clear(
    cgroup: Option<&Cgroup>,
    ids: Vec<u64>,
    (records, record): (&GateRecords, &GateRecord),
    give_up: Instant,
) -> Result<()> {
    let is_slice = slice::is_slice(&record.cgroup);
    match cgroup {
        Some(cgroup) if is_slice => slice::vacate(cgroup, record.token, give_up)?,
        Some(cgroup) => empty(cgroup, give_up)?,
        None => {}
    }
    // A kernel that cannot destroy sockets must not be left with the cgroup and the record as well.
    let destroyed = match ids.is_empty() {
        true => Ok(()),
        false => sockets::destroy_in_cgroups(&ids).map(drop),
    };
    if let Some(cgroup) = cgroup.filter(|_| !is_slice) {
        let shown = cgroup.path().display();
        (cgroup.remove()).with_context(|| format!("cannot remove the cgroup {shown}"))?;
    }
    records.remove(record)?;
    destroyed.context("cannot destroy the member's sockets")
}

fn empty(cgroup: &Cgroup, give_up: Instant) -> Result<()> {
    let (shown, mut pause) = (cgroup.path().display(), Duration::from_micros(200));
    while cgroup.occupancy().populated {
        (cgroup.kill()).with_context(|| format!("cannot kill the cgroup {shown}"))?;
        let left = give_up.since(clock::now());
        ensure!(!left.is_zero(), "the processes in {shown} do not die");
        std::thread::sleep(pause.min(left));
        pause = (pause * 2).min(Duration::from_secs(1));
    }
    Ok(())
}
