//! What the gates are muting now, read from the kernel alone, so that no agent has to answer.

use std::collections::HashMap;
use std::fs;
use std::net::IpAddr;
use std::os::unix::fs::DirEntryExt;
use std::path::Path;

use anyhow::Result;
use libbpf_rs::query::MapInfoIter;

use crate::cgroup::Hierarchy;
use crate::fence;
use crate::gate::Gate;

#[derive(Debug, Default)]
pub struct Muted {
    /// Each cgroup behind a closed gate, with the member's name.
    pub cgroups: HashMap<u64, String>,
    /// In the calling thread's network namespace, as is `host`.
    pub addresses: Vec<IpAddr>,
    pub host: bool,
}

impl Muted {
    /// It needs the agent's privileges.
    pub fn find() -> Result<Self> {
        let mut muted = Self::default();
        let leases = MapInfoIter::default().filter(|map| map.name == "safetimer_lease");
        let leases = Vec::from_iter(leases.map(|map| map.id));
        if let Some(hierarchy) = Hierarchy::find().ok().filter(|_| !leases.is_empty()) {
            muted.walk(hierarchy.top(), None, &leases);
        }
        for tables in fence::installed()? {
            let gates = tables.enrolled()?;
            let record = |token| gates.iter().find(|gate| gate.token() == token);
            for (address, _) in tables.addresses()? {
                if !record(tables.holder(address)?).is_some_and(Gate::is_open) {
                    muted.addresses.push(address.ip);
                }
            }
            let fenced =
                |token| record(token).is_none_or(|gate| gate.has_opened() && !gate.is_open());
            muted.host |= tables.host()?.is_some_and(fenced);
        }
        Ok(muted)
    }

    fn walk(&mut self, directory: &Path, above: Option<&str>, leases: &[u32]) {
        let entries = fs::read_dir(directory).into_iter().flatten().flatten();
        for entry in entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())) {
            let label = entry.file_name();
            let member = label
                .to_str()
                .and_then(|it| closed_member(it, leases))
                .or(above);
            self.cgroups
                .extend(member.map(|name| (entry.ino(), name.into())));
            self.walk(&entry.path(), member, leases);
        }
    }
}

/// A member's cgroup is named `safetimer-NAME-TOKEN`.
fn closed_member<'a>(label: &'a str, leases: &[u32]) -> Option<&'a str> {
    let (name, token) = label.strip_prefix("safetimer-")?.rsplit_once('-')?;
    let token = u64::from_str_radix(token, 16).ok()?;
    let gate = leases.iter().find_map(|id| Gate::find(*id, token).ok()?)?;
    (!gate.is_open()).then_some(name)
}
