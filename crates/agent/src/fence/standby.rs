//! Tells the gate what a standby may send from an address all the same: replies to this host's own
//! containers, and to the clients that a direct-routing holder passes on.

use std::sync::{Arc, Mutex, Weak};

use anyhow::{Context, Result};
use safetimer_kernel::fence::{Configured, Holding, Standby, addresses};
use safetimer_kernel::topology;

use super::fences::Fences;
use crate::threads::lock;

#[derive(Default)]
pub struct Exceptions {
    /// The gate that was last told, and the links of the addresses then.
    told: (Weak<Mutex<Standby>>, Vec<u32>),
    /// The host's addresses that are on loopback or the like.
    on_dead_ends: Vec<Configured>,
}

impl Exceptions {
    /// It asks the kernel only if links or addresses `may_have_changed`.
    pub fn update(&mut self, fences: &Fences, may_have_changed: bool) -> Result<()> {
        let Some((standby, mut outer, idle, own)) = fences.with(|state| {
            let standby = Arc::clone(&state.fence()?.standby);
            let idle = Vec::from_iter(state.services.standing_by());
            Some((
                standby,
                state.services.links(),
                idle,
                state.owner.addresses.clone(),
            ))
        }) else {
            return Ok(());
        };
        let told = std::mem::replace(&mut self.told, (Arc::downgrade(&standby), outer.clone()));
        if may_have_changed || !told.0.ptr_eq(&self.told.0) || told.1 != outer {
            let all = addresses::configured().context("cannot list this host's addresses")?;
            outer.extend(
                all.iter()
                    .filter(|it| own.contains(&it.cidr.addr()))
                    .map(|it| it.link),
            );
            let links =
                topology::Survey::take(&outer).context("cannot list this host's interfaces")?;
            self.on_dead_ends = all
                .into_iter()
                .filter(|it| links.dead_ends.contains(&it.link))
                .collect();
            lock(&standby).set_inner_links(&links.inner)?;
        }
        let is_direct = |holding: &Holding| {
            (self.on_dead_ends.iter())
                .any(|it| it.scoped() == holding.scoped() && it.link != holding.link)
        };
        let directors = lock(&fences.directors).clone();
        let direct = idle.into_iter().filter(|(_, it)| is_direct(it));
        let direct = direct.map(|(role, it)| (it, directors.get(&(role, it.link)).copied()));
        lock(&standby).set_direct(&Vec::from_iter(direct))
    }
}
