//! How the engine reaches the `reach` thread. Nothing here waits.

use std::time::Duration;

use anyhow::Result;
use safetimer_protocol::wire::Header;
use safetimer_protocol::{HostIndex, MAX_MEMBERS, Timing};

use crate::asides::{LinkName, Report};
use crate::candidates::Candidate;
use crate::mailbox::{Latest, Mailbox};

const MAX_REPORTS: usize = 1024;

/// The time between beacons. Routers are in no hurry to answer ARP, so it has a floor.
pub(super) fn round(timing: &Timing) -> Duration {
    (timing.timeout / 4).max(Duration::from_millis(50))
}

/// A new member knows by then whether it is cut off.
pub fn settling_time(timing: &Timing) -> Duration {
    round(timing) * 16
}

pub struct Reach {
    pub candidates: Latest<Vec<Candidate>>,
    pub(super) reports: Mailbox<(HostIndex, Header, LinkName, Report)>,
    /// The tokens of the holders that have begun to give way.
    pub(super) leaving: Mailbox<u64>,
}

impl Reach {
    pub fn new() -> Result<Self> {
        Ok(Self {
            candidates: Latest::new()?,
            reports: Mailbox::new(MAX_REPORTS)?,
            leaving: Mailbox::new(MAX_MEMBERS)?,
        })
    }

    pub fn deliver(&self, (from, header): (HostIndex, Header), link: LinkName, report: Report) {
        self.reports.try_post((from, header, link, report));
    }

    pub fn note_giving_way(&self, token: u64) {
        self.leaving.try_post(token);
    }
}
