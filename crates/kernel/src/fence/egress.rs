//! Keeps the gate first on every link. A program ahead of it could send a packet on its way.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use libbpf_rs::ProgramHandle;
use nix::net::if_::{if_indextoname, if_nameindex};

use super::Tables;
use super::hook::Hook;
use crate::clsact::Attached;

pub struct Egress {
    hook: Hook,
    twins: [ProgramHandle; 2],
    tables: u32,
}

impl Egress {
    pub fn new(hook: Hook, twins: [ProgramHandle; 2], tables: u32) -> Self {
        Self {
            hook,
            twins,
            tables,
        }
    }

    pub fn cover(&self) -> Result<()> {
        for_each_link("gate", |link| self.cover_link(link))
    }

    pub fn uncover(&self) -> Result<()> {
        for_each_link("ungate", |link| self.detach_all_but(link, None))
    }

    fn cover_link(&self, link: u32) -> Result<()> {
        let attached = self.hook.list(link)?;
        if let Some(leader) = self.leader(&attached)? {
            if attached.len() > 1 {
                self.detach_all_but(link, Some(leader))?;
            }
            return Ok(());
        }
        let is_attached = |twin: &ProgramHandle| attached.iter().any(|it| it.program == twin.id());
        let [first, second] = &self.twins;
        let spare = if is_attached(first) { second } else { first };
        if is_attached(spare) {
            self.detach_all_but(link, Some(first.id()))?;
        }
        self.hook.attach_first(link, spare)?;
        self.detach_all_but(link, Some(spare.id()))
    }

    /// The twin that runs first. Other agents' gates pass a packet on, so they may be ahead of it.
    fn leader(&self, attached: &[Attached]) -> Result<Option<u32>> {
        for Attached { program, .. } in attached {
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
    fn detach_all_but(&self, link: u32, kept: Option<u32>) -> Result<()> {
        for attached in self.hook.list(link)? {
            let program = attached.program;
            if Some(program) != kept && Tables::id_of(program)? == Some(self.tables) {
                self.hook.detach(link, attached)?;
            }
        }
        Ok(())
    }
}

/// Every program that is on some link's hook.
pub fn programs(hook: Hook) -> Result<BTreeSet<u32>> {
    let mut programs = BTreeSet::new();
    for_each_link("inspect", |link| {
        programs.extend(hook.list(link)?.iter().map(|it| it.program));
        Ok(())
    })?;
    Ok(programs)
}

pub fn for_each_link(verb: &str, mut work: impl FnMut(u32) -> Result<()>) -> Result<()> {
    let mut outcome = Ok(());
    for link in &if_nameindex().context("cannot list this host's interfaces")? {
        // A link can go, or have its hook changed, in the middle of the work.
        let done = work(link.index()).or_else(|_| work(link.index()));
        let has_gone = || if_indextoname(link.index()) == Err(nix::errno::Errno::ENXIO);
        if done.is_err() && !has_gone() {
            let name = link.name().to_string_lossy();
            outcome = done.with_context(|| format!("cannot {verb} the interface {name}"));
        }
    }
    outcome
}
