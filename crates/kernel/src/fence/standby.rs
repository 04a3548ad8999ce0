//! Keeps the maps of `bpf/gate/standby.h`, which say what a standby may send from an address.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use libbpf_rs::ProgramHandle;

use super::holding::Holding;
use super::tables::Tables;
use crate::bpf;
use crate::routing::Mac;
use crate::skeleton::fence::types;
use crate::tc::{Attached, Hook};

pub struct Standby {
    tables: Arc<Tables>,
    program: ProgramHandle,
    /// By link.
    attached: BTreeMap<u32, Attached>,
}

impl Standby {
    pub(super) fn new(tables: Arc<Tables>, program: ProgramHandle) -> Self {
        Self {
            tables,
            program,
            attached: BTreeMap::new(),
        }
    }

    /// Replies that NAT has given a service address may leave by these links.
    pub fn set_inner_links(&self, links: &[u32]) -> Result<()> {
        let map = self.tables.inner.as_ref().context("the gate lacks a map")?;
        let (old, new) = (
            BTreeSet::from_iter(bpf::keys::<u32>(map)),
            BTreeSet::from_iter(links.iter().copied()),
        );
        old.difference(&new).for_each(|it| bpf::remove(map, *it));
        new.difference(&old)
            .try_for_each(|it| bpf::write(map, *it, 1u8))
    }

    /// These addresses are on loopback too. Each may answer once the host that has this MAC address,
    /// its holder, has passed a client on.
    pub fn set_direct(&mut self, addresses: &[(Holding, Option<Mac>)]) -> Result<()> {
        let map = self
            .tables
            .direct
            .as_ref()
            .context("the gate lacks a map")?;
        for key in bpf::keys::<[u8; 16]>(map) {
            if addresses.iter().all(|(it, _)| it.scoped().key() != key) {
                bpf::remove(map, key);
            }
        }
        self.attached
            .retain(|link, _| addresses.iter().any(|(it, _)| it.link == *link));
        for (holding, mac) in addresses {
            let [a, b, c, d, e, f] = mac.unwrap_or_default();
            let (key, director) = (
                holding.scoped().key(),
                u64::from_le_bytes([a, b, c, d, e, f, 0, 0]),
            );
            let old = bpf::read::<types::direct>(map, key)?;
            if old.is_none_or(|it| it.director != director) {
                let passed = old.map_or(0, |it| it.passed);
                bpf::write(map, key, types::direct { director, passed })?;
            }
            if !self.attached.contains_key(&holding.link) {
                // A filter that a killed agent has left has the same handle.
                let attached = Hook::Ingress(holding.link).hold(self.tables.id()?, &self.program);
                self.attached.insert(
                    holding.link,
                    attached.context("cannot watch for direct routing")?,
                );
            }
        }
        Ok(())
    }
}
