//! Keeps the gate first on every link. A program ahead of it could send a packet on its way.

use std::collections::BTreeSet;

use anyhow::Result;
use libbpf_rs::ProgramHandle;

use super::tables::Tables;
use crate::tc::{Entry, Hook, for_each_egress};

pub struct Egress {
    pub twins: [ProgramHandle; 2],
    /// Their [`Tables::id`].
    pub tables: u32,
}

impl Egress {
    pub fn cover(&self) -> Result<()> {
        for_each_egress("gate", |hook| self.cover_link(hook))
    }

    pub fn uncover(&self) -> Result<()> {
        for_each_egress("ungate", |hook| self.detach_all_but(hook, None))
    }

    fn cover_link(&self, hook: Hook) -> Result<()> {
        let attached = hook.list()?;
        if let Some(leader) = self.leader(&attached)? {
            if attached.len() > 1 {
                self.detach_all_but(hook, Some(leader))?;
            }
            return Ok(());
        }
        let is_attached = |twin: &ProgramHandle| attached.iter().any(|it| it.program == twin.id());
        let [first, second] = &self.twins;
        let spare = if is_attached(first) { second } else { first };
        if is_attached(spare) {
            self.detach_all_but(hook, Some(first.id()))?;
        }
        hook.attach(spare)?;
        self.detach_all_but(hook, Some(spare.id()))
    }

    /// The twin that runs first. Other agents' gates pass a packet on, so they may be ahead of it.
    fn leader(&self, attached: &[Entry]) -> Result<Option<u32>> {
        for Entry { program, .. } in attached {
            if self.twins.iter().any(|twin| twin.id() == *program) {
                return Ok(Some(*program));
            }
            if Tables::id_of(*program)?.is_none() {
                break;
            }
        }
        Ok(None)
    }

    /// This includes an earlier agent's programs, which have the same maps.
    fn detach_all_but(&self, hook: Hook, kept: Option<u32>) -> Result<()> {
        for attached in hook.list()? {
            let program = attached.program;
            if Some(program) != kept && Tables::id_of(program)? == Some(self.tables) {
                hook.detach(attached)?;
            }
        }
        Ok(())
    }
}

/// Every program that is on some link's hook.
pub fn programs() -> Result<BTreeSet<u32>> {
    let mut programs = BTreeSet::new();
    for_each_egress("inspect", |hook| {
        programs.extend(hook.list()?.iter().map(|it| it.program));
        Ok(())
    })?;
    Ok(programs)
}
