//! A cold standby runs nothing, and so would learn only in a failover that its unit has been masked,
//! removed or made unfit. It looks again whenever systemd has read its files anew.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use safetimer_protocol::Instant;

use super::description::Description;

/// systemd touches it after each reload.
const STAMP: &str = "/run/systemd/systemd-units-load";
const GAP: Duration = Duration::from_millis(500);

pub struct Vigil {
    unit: String,
    stamp: Option<SystemTime>,
    pub next_look: Instant,
}

impl Vigil {
    pub fn new(unit: &str) -> Self {
        Self {
            unit: unit.into(),
            stamp: None,
            next_look: Instant::ZERO,
        }
    }

    /// Fails with what is wrong with the unit. A systemd that does not answer is asked again.
    pub fn look(&mut self, now: Instant) -> Result<()> {
        if now < self.next_look {
            return Ok(());
        }
        self.next_look = now + GAP;
        let stamp = std::fs::metadata(STAMP).and_then(|it| it.modified()).ok();
        if stamp != self.stamp
            && let Ok(description) = Description::read(&self.unit)
        {
            self.stamp = stamp;
            description.unit()?;
        }
        Ok(())
    }
}
