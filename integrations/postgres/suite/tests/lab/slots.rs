//! Replication slots do not follow the role.

use anyhow::{Result, ensure};

use crate::cluster::{Cluster, RELAXED};
use crate::eventually;
use crate::faults::Fault;
use crate::host::Layout;

#[test]
#[ignore = "make test-postgres"]
fn status_warns_of_a_slot_and_the_old_primary_does_not_keep_it() -> Result<()> {
    Cluster::play(Layout::Plain, RELAXED, |cluster, _| {
        let a = cluster.on("a");
        a.sql("select pg_create_physical_replication_slot('backup', true)")?;
        eventually("status names it", || {
            Ok(a.order("status")?
                .contains("loses its replication slots (backup)"))
        })?;
        cluster.inflict(Fault::Switchover, "a")?;
        cluster.protects("b")?;
        ensure!(!a.path("data/pg_replslot/backup").exists());
        Ok(())
    })
}
