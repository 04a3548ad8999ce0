//! An address while a member holds it: kept on its link, and announced there.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use safetimer_kernel::clock;
use safetimer_kernel::fence::addresses::{self, Configured};
use safetimer_kernel::fence::{Announcer, Holding};
use safetimer_kernel::routing::{self, Link};
use safetimer_protocol::Instant;

/// The pauses between announcements, in milliseconds. The last repeats.
const PAUSES: [u64; 5] = [20, 80, 400, 500, 2000];

pub struct Held {
    /// The token of the member's gate.
    pub holder: u64,
    pub holding: Holding,
    /// When it is next announced.
    pub due: Instant,
    announced: usize,
    link: Link,
}

impl Held {
    pub fn new(holder: u64, holding: Holding) -> Result<Self> {
        let link = routing::link(holding.link).context("an address's interface has gone")?;
        ensure!(link.running, "{} is down", link.name);
        Ok(Self {
            holder,
            holding,
            link,
            announced: 0,
            due: Instant::ZERO,
        })
    }

    pub fn add(&self, others: &[Configured]) -> Result<()> {
        (addresses::add(self.holding, others))
            .with_context(|| format!("cannot add {} to {}", self.holding.cidr, self.link.name))
    }

    pub fn keep(&mut self, configured: &[Configured], others: &[Configured]) -> Result<()> {
        let Holding { cidr, link } = self.holding;
        let before = std::mem::replace(&mut self.link, routing::link(link)?);
        let mut moved =
            (before.mac, before.carrier_changes) != (self.link.mac, self.link.carrier_changes);
        let found = (configured.iter()).find(|it| it.link == link && it.cidr.addr() == cidr.addr());
        // The kernel promotes it when the host's own address is deleted, and then sends from it.
        let promoted =
            |it: &Configured| cidr.addr().is_ipv4() && it.cidr.prefix_len() < 32 && !it.secondary;
        if found.is_none_or(promoted) {
            log::warn!("putting {cidr} back on {}", self.link.name);
            if found.is_some() {
                addresses::remove(self.holding)?;
            }
            self.add(others)?;
            moved = true;
        }
        if moved {
            self.begin_anew();
        }
        Ok(())
    }

    pub fn begin_anew(&mut self) {
        (self.announced, self.due) = (0, Instant::ZERO);
    }

    pub fn announce(&mut self, announcer: &Announcer) {
        let _repeated_soon = announcer.announce(self.holding.cidr.addr(), &self.link);
        let pause = PAUSES[self.announced];
        self.announced = (self.announced + 1).min(PAUSES.len() - 1);
        self.due = clock::now() + Duration::from_millis(pause);
    }
}
