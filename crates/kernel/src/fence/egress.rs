//! Keeps the gate first on every link. A program ahead of it could send a packet on its way.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use libbpf_rs::ProgramHandle;

use super::late;
use super::tables::Tables;
use crate::tc::{Entry, Hook, for_each_egress};

/// Its work grows with the host's links, so it has a lock of its own, for which no failover waits.
pub struct Egress(Mutex<Option<Twins>>);

struct Twins {
    programs: [ProgramHandle; 2],
    /// Their [`Tables::id`].
    tables: u32,
    /// The [`Tables::id_of`] each program that the present sweep has met.
    known: BTreeMap<u32, Option<u32>>,
}

impl Egress {
    pub(super) fn new(programs: [ProgramHandle; 2], tables: u32) -> Self {
        Self(Mutex::new(Some(Twins {
            programs,
            tables,
            known: BTreeMap::new(),
        })))
    }

    /// Puts the gate first on every link where it is not, unless it has been removed. A failure on
    /// one does not skip the rest. `between` is called before each.
    pub fn cover(&self, between: impl Fn()) -> Result<()> {
        let mut twins = self.twins();
        let Some(twins) = twins.as_mut() else {
            return Ok(());
        };
        twins.known.clear();
        for_each_egress("gate", |hook| {
            between();
            twins.cover(hook)
        })
    }

    pub(super) fn uncover(&self) -> Result<()> {
        let Some(mut twins) = self.twins().take() else {
            return Ok(());
        };
        for_each_egress("ungate", |hook| twins.detach_all_but(hook, None))
    }

    fn twins(&self) -> MutexGuard<'_, Option<Twins>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Twins {
    fn cover(&mut self, hook: Hook) -> Result<()> {
        let attached = hook.list()?;
        let ids = self.programs.each_ref().map(ProgramHandle::id);
        let leader = self.leader(&attached)?;
        if let Some(leader) = leader.filter(|it| ids.contains(&it.program)) {
            let mut others = attached.iter().filter(|it| it.program != leader.program);
            return others.try_for_each(|it| self.detach_if_ours(hook, *it));
        }
        let is_attached = |id| attached.iter().any(|it| it.program == id);
        let spare = usize::from(is_attached(ids[0]));
        if is_attached(ids[spare]) {
            self.detach_all_but(hook, Some(ids[0]))?;
            hook.attach(&self.programs[spare])?;
        } else if let Some(earlier) = leader {
            hook.replace(earlier, &self.programs[spare])?;
        } else {
            hook.attach(&self.programs[spare])?;
        }
        self.detach_all_but(hook, Some(ids[spare]))
    }

    /// The program with our maps that runs first. Other agents' gates and the one for late packets
    /// send no packet on its way, so they may be ahead of it, but nothing else may.
    fn leader(&mut self, attached: &[Entry]) -> Result<Option<Entry>> {
        for entry in attached {
            match self.tables_of(entry.program)? {
                Some(tables) if tables == self.tables => return Ok(Some(*entry)),
                Some(_) => {}
                None if late::is_program(entry.program) => {}
                None => break,
            }
        }
        Ok(None)
    }

    fn detach_all_but(&mut self, hook: Hook, kept: Option<u32>) -> Result<()> {
        let mut others = hook
            .list()?
            .into_iter()
            .filter(|it| Some(it.program) != kept);
        others.try_for_each(|it| self.detach_if_ours(hook, it))
    }

    /// This includes an earlier agent's programs, which have the same maps.
    fn detach_if_ours(&mut self, hook: Hook, entry: Entry) -> Result<()> {
        if self.tables_of(entry.program)? == Some(self.tables) {
            hook.detach(entry)?;
        }
        Ok(())
    }

    fn tables_of(&mut self, program: u32) -> Result<Option<u32>> {
        if let Some(known) = self.known.get(&program) {
            return Ok(*known);
        }
        Ok(*self.known.entry(program).or_insert(Tables::id_of(program)?))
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
