//! An address while a member holds it: kept on its link, with a route to its subnet.

use anyhow::{Context, Result, ensure};
use safetimer_kernel::fence::{Configured, Holding, addresses, subnet};
use safetimer_kernel::routing::Link;

use super::announcements::Schedule;

pub struct Held {
    /// The token of the member's gate.
    pub holder: u64,
    pub holding: Holding,
    pub schedule: Schedule,
    pub link: Link,
}

impl Held {
    pub fn new(holder: u64, holding: Holding, link: Link) -> Result<Self> {
        ensure!(link.running, "{} is down", link.name);
        let schedule = Schedule::default();
        Ok(Self {
            holder,
            holding,
            schedule,
            link,
        })
    }

    pub fn add(&self, others: &[Configured]) -> Result<()> {
        (addresses::add(self.holding, others))
            .with_context(|| format!("cannot add {} to {}", self.holding.cidr, self.link.name))
    }

    /// `link` is as it is now. Routes are looked at only if they `may_have_changed`.
    pub fn keep(
        &mut self,
        link: Link,
        (all, others): (&[Configured], &[Configured]),
        may_have_changed: bool,
    ) -> Result<()> {
        let cidr = self.holding.cidr;
        let before = std::mem::replace(&mut self.link, link);
        if (before.mac, before.carrier_changes) != (self.link.mac, self.link.carrier_changes) {
            self.schedule = Schedule::default();
        }
        let found =
            (all.iter()).find(|it| it.link == self.link.index && it.cidr.addr() == cidr.addr());
        // The kernel promotes it when the host's own address is deleted, and then sends from it.
        let is_sound =
            |it: &&Configured| cidr.addr().is_ipv6() || it.cidr.prefix_len() == 32 || it.secondary;
        let Some(present) = found.filter(is_sound) else {
            log::warn!("putting {cidr} back on {}", self.link.name);
            if found.is_some() {
                addresses::remove(self.holding, all)?;
            }
            self.schedule = Schedule::default();
            return self.add(others);
        };
        if !may_have_changed {
            return Ok(());
        }
        let (is_bare, wide) = (present.cidr != cidr, subnet::widened(self.holding, others));
        let (cidr, is_lost) = (wide.cidr, !subnet::is_routed(wide, all));
        if is_lost {
            log::warn!(
                "putting the route to {} back on {}",
                cidr.trunc(),
                self.link.name
            );
        }
        // The route of one that has no subnet of the kernel's names a source, which may have changed.
        if is_lost || is_bare {
            subnet::route(wide, others)
                .with_context(|| format!("cannot route {} to {}", cidr.trunc(), self.link.name))?;
        }
        Ok(())
    }
}
