//! Under `sent`, a partition can prove a running OSD dead, and an order would allow a stale read.

use anyhow::Result;
use safetimer_ceph_suite::{Cluster, Options, PATIENCE, says};

use crate::USUAL;

#[test]
#[ignore = "make test-ceph"]
fn no_bridge_runs_under_the_sent_rule() -> Result<()> {
    let rule = "sent";
    let cluster = Cluster::start(Options { rule, ..USUAL })?;
    let bridge = cluster.spawn_bridge("a", |run| run)?;
    says(&bridge, "the bridge needs `quorum`")?;
    assert_eq!(bridge.wait(PATIENCE)?.code(), Some(1));
    Ok(())
}
