//! The terms on which a member joins, as the protocol takes them.

use std::time::Duration;

use anyhow::Result;
use safetimer_protocol::{Candidacy, Cluster};

use crate::member::Join;
use crate::{fence, reach};

/// `None` for a member with no role.
pub fn candidacy(join: &Join, cluster: &Cluster) -> Result<Option<Candidacy>> {
    let terms = &join.terms;
    let addresses = fence::claimed_addresses(terms)?;
    // It would otherwise preempt before it knew that it is cut off.
    let settling = reach::settling_time(&cluster.timing) * u32::from(!addresses.is_empty());
    Ok(join.role.map(Candidacy::new).map(|usual| Candidacy {
        priority: terms.priority.unwrap_or(usual.priority),
        preempt_after: (terms.preempt_ms).map(|it| Duration::from_millis(it).max(settling)),
        promoting: terms.reports_promotion || terms.reports_start,
        ready: !terms.unready,
        addresses,
        ..usual
    }))
}
